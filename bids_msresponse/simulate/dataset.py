"""A synthetic BIDS dataset whose patients lose tissue and gain lesions at known rates."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.files import write_json
from bids_msresponse.io.images import write_volume
from bids_msresponse.io.names import visit_stem
from bids_msresponse.io.tables import write_table
from bids_msresponse.simulate.acquisition import random_field
from bids_msresponse.simulate.scans import Phantom, lesion_balls, shrinking

# An active disease, so that a few patients show it. None of these is measured from data.
YEARLY_LOSS, DEEP_YEARLY_LOSS = 0.01, 0.025  # Shares of volume: of the brain, and of deep nuclei.
VENTRICLE_YEARLY_GROWTH = 3 * YEARLY_LOSS
PACE = (0.8, 1.2)  # The range of a patient's own factor on those rates.
FIRST_LESIONS, NEW_LESIONS_PER_YEAR, LESION_RADII_MM = 5, 1.5, (3, 5)
# Of the random warp that makes each patient's head their own.
SHAPE_SCALE_MM, SHAPE_BLUR_MM = 40, 6
STORED_WHITE_MATTER = 500  # In the files' 16-bit integers.
PADDING = 8  # Voxels.


@dataclass(frozen=True)
class Course:
    """One patient's visits, and the share of further damage that treatment stops."""

    years: tuple[float, ...]
    """Of each visit, from the start of treatment."""
    voxels_mm: tuple[tuple[float, float, float], ...]
    """Of each visit's scans."""
    effect: float
    drift: float = 0.0
    """The share by which the scanner shortens each axis, for each year after the start."""

    @property
    def untreated_years(self) -> np.ndarray:
        """(visit,): the damage since the first visit, in years of the untreated course."""
        years = np.array(self.years)
        return years - self.effect * np.maximum(years, 0) - years[0]


@dataclass(frozen=True)
class _TrueVisit:
    """A row of the table of truth."""

    participant_id: str
    session_id: str
    years_from_treatment: float
    untreated_years: float
    lesion_ml: float
    lesion_count: int


def padded(volume: Volume) -> Volume:
    """With room around the brain for a skull."""
    affine = volume.affine.copy()
    affine[:3, 3] -= PADDING * affine[:3, :3].sum(axis=1)
    return Volume(np.pad(volume.data, PADDING), affine)


def template_phantom() -> Phantom:
    """The template's brain as a synthetic head."""
    tissue = padded(Volume(resources.template_tissue(), GRID.affine))
    return Phantom.of(resample(resources.template_t1w(), tissue.grid), tissue)


def _yearly_atrophy(tissue: Volume, rng: np.random.Generator) -> np.ndarray:
    """The (x, y, z, 3) warp of one untreated year, on the grid of the `tissue` classes."""
    rates = np.full(len(Tissue), YEARLY_LOSS, np.float32)
    rates[[Tissue.OUTSIDE, Tissue.VENTRICLE]] = 0, -VENTRICLE_YEARLY_GROWTH
    rates[Tissue.THALAMUS : Tissue.HIPPOCAMPUS + 1] = DEEP_YEARLY_LOSS
    return shrinking(smooth(tissue.with_data(rates[tissue.data] * rng.uniform(*PACE)), 1)).data


def _write_patient(
    root: Path, name: str, phantom: Phantom, course: Course, rng: np.random.Generator
) -> list[_TrueVisit]:
    coarse = resample(phantom.tissue, phantom.tissue.grid.respaced(2.0), nearest=True)
    yearly = _yearly_atrophy(coarse, rng)
    shape = smooth(random_field(coarse.grid, SHAPE_SCALE_MM, rng, 3), SHAPE_BLUR_MM).data
    points = coarse.grid.points()
    offsets = (points - points.mean(axis=0)).astype(np.float32).reshape(shape.shape)
    exposure = course.untreated_years
    counts = FIRST_LESIONS + (NEW_LESIONS_PER_YEAR * exposure + rng.random()).astype(int)
    balls = lesion_balls(phantom.white, rng.uniform(*LESION_RADII_MM, counts[-1]), rng)
    truth = []
    for k, voxel_mm in enumerate(course.voxels_mm):
        shortening = np.float32(course.drift * max(course.years[k], 0))
        warp = coarse.with_data(shape + shortening * offsets)
        atrophy = np.float32(exposure[k]) * yearly
        lesions, session = np.any(balls[: counts[k]], axis=0), f"ses-{k + 1}"
        *scans, mask = phantom.scanned(warp, atrophy, lesions, np.array(voxel_mm), rng)
        stem = visit_stem(name, session)
        for scan, suffix in zip(scans, ("T1w", "FLAIR"), strict=True):
            stored = scan.with_data((STORED_WHITE_MATTER * scan.data).astype(np.int16))
            write_volume(stored, root / f"{stem}_{suffix}.nii.gz")
        write_volume(mask, root / "derivatives" / "truth" / f"{stem}_label-L_mask.nii.gz")
        lesion_ml = mask.data.sum() * mask.grid.voxel_ml
        truth.append(_TrueVisit(name, session, course.years[k], exposure[k], lesion_ml, counts[k]))
    sessions = pd.DataFrame(truth)[["session_id", "years_from_treatment"]]
    write_table(sessions, root / name / f"{name}_sessions.tsv")
    return truth


def write_dataset(
    root: Path, patients: Iterable[tuple[Phantom, Course]], seed: int = 0
) -> pd.DataFrame:
    """Write T1w and FLAIR scans and their timing, for patients numbered from `sub-01`.

    Returns
    -------
    The truth, with a row for each visit. It is also written to `derivatives/truth`, with the lesion
    masks.
    """
    about = {
        "Name": "Synthetic scans: no real patient",
        "BIDSVersion": "1.11.0",
        "Keywords": ["synthetic"],
    }
    write_json(about, root / "dataset_description.json")
    rows = []
    for number, (phantom, course) in enumerate(patients, 1):
        rng = np.random.default_rng([seed, number])
        rows += _write_patient(root, f"sub-{number:02d}", phantom, course, rng)
    truth = pd.DataFrame(rows)
    write_table(truth[["participant_id"]].drop_duplicates(), root / "participants.tsv")
    write_table(truth.round(3), root / "derivatives" / "truth" / "truth.tsv")
    return truth
