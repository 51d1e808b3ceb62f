"""A synthetic BIDS dataset whose patients lose tissue and gain lesions at known rates."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume, resample, smooth
from bids_msresponse.io import resources
from bids_msresponse.io.files import write_json
from bids_msresponse.io.images import write_volume
from bids_msresponse.io.names import visit_stem
from bids_msresponse.io.tables import write_table
from bids_msresponse.simulate.acquisition import random_field
from bids_msresponse.simulate.scans import Phantom, lesion_balls, shrinking

YEARLY_LOSS, DEEP_YEARLY_LOSS = 0.01, 0.025
FIRST_LESIONS, NEW_LESIONS_PER_YEAR = 5, 1.5
PADDING = 8


@dataclass(frozen=True)
class Course:
    """One patient's visits, and the share of further damage that treatment stops."""

    years: tuple[float, ...]
    voxels_mm: tuple[tuple[float, float, float], ...]
    effect: float


def padded(volume: Volume) -> Volume:
    """With room around the brain for a skull."""
    affine = volume.affine.copy()
    affine[:3, 3] -= PADDING * affine[:3, :3].sum(axis=1)
    return Volume(np.pad(volume.data, PADDING), affine)


def template_phantom() -> Phantom:
    tissue = padded(Volume(resources.template_tissue(), GRID.affine))
    return Phantom.of(resample(resources.template_t1w(), tissue.grid), tissue)


def _write_patient(
    root: Path, name: str, phantom: Phantom, course: Course, rng: np.random.Generator
) -> list[dict]:
    coarse = resample(phantom.tissue, phantom.tissue.grid.respaced(2.0), nearest=True)
    rates = np.full(len(Tissue), YEARLY_LOSS, np.float32)
    rates[[Tissue.OUTSIDE, Tissue.VENTRICLE]] = 0, -3 * YEARLY_LOSS
    rates[Tissue.THALAMUS : Tissue.HIPPOCAMPUS + 1] = DEEP_YEARLY_LOSS
    yearly = shrinking(smooth(coarse.with_data(rates[coarse.data] * rng.uniform(0.8, 1.2)), 1)).data
    shape = smooth(random_field(coarse.grid, 40, rng, 3), 6).data
    years = np.array(course.years)
    exposure = years - course.effect * np.maximum(years, 0) - years[0]
    counts = FIRST_LESIONS + (NEW_LESIONS_PER_YEAR * exposure + rng.random()).astype(int)
    balls, truth = lesion_balls(phantom.white, rng.uniform(3, 5, counts[-1]), rng), []
    for k, voxel_mm in enumerate(course.voxels_mm):
        warp = coarse.with_data(shape + np.float32(exposure[k]) * yearly)
        *scans, mask = phantom.scanned(
            warp, np.any(balls[: counts[k]], axis=0), np.array(voxel_mm), rng
        )
        stem = visit_stem(name, f"ses-{k + 1}")
        for scan, suffix in zip(scans, ("T1w", "FLAIR"), strict=True):
            write_volume(
                scan.with_data((500 * scan.data).astype(np.int16)), root / f"{stem}_{suffix}.nii.gz"
            )
        write_volume(mask, root / "derivatives" / "truth" / f"{stem}_label-L_mask.nii.gz")
        truth.append(
            {"participant_id": name, "session_id": f"ses-{k + 1}", "years_from_treatment": years[k]}
            | {
                "untreated_years": exposure[k],
                "lesion_ml": mask.data.sum() * mask.grid.voxel_ml,
                "lesion_count": counts[k],
            }
        )
    write_table(
        pd.DataFrame(truth)[["session_id", "years_from_treatment"]],
        root / name / f"{name}_sessions.tsv",
    )
    return truth


def write_dataset(
    root: Path, patients: Iterable[tuple[Phantom, Course]], seed: int = 0
) -> pd.DataFrame:
    """Returns the truth, which is also written to `derivatives/truth`."""
    about = {
        "Name": "Synthetic scans: no real patient",
        "BIDSVersion": "1.11.0",
        "Keywords": ["synthetic"],
    }
    write_json(about, root / "dataset_description.json")
    truth = pd.DataFrame(
        row
        for number, (phantom, course) in enumerate(patients, 1)
        for row in _write_patient(
            root, f"sub-{number:02d}", phantom, course, np.random.default_rng([seed, number])
        )
    )
    write_table(truth[["participant_id"]].drop_duplicates(), root / "participants.tsv")
    write_table(truth.round(3), root / "derivatives" / "truth" / "truth.tsv")
    return truth
