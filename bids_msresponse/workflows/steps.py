"""The two steps of a patient's job: each visit alone, then all visits together."""

from collections.abc import Collection, Container
from functools import partial
from pathlib import Path

import numpy as np

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.contrasts import T1W
from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.fingerprint import disconnect_visits, fingerprint
from bids_msresponse.imaging.lesions import find_lesions
from bids_msresponse.imaging.parcellation import Atlas
from bids_msresponse.imaging.patient import (
    ExaminedVisit,
    FittedVisit,
    Patient,
    fit_patient,
    place_sound_visits,
)
from bids_msresponse.imaging.quality import Quality, screen_visit
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import Pretrained, Template
from bids_msresponse.imaging.visit import Visit, prepare_visit, restore_visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import atlases, resources
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.derivatives import write_atlas_files
from bids_msresponse.io.examinations import read_examination, write_examination
from bids_msresponse.io.images import drawn_on, read_grid, read_volume
from bids_msresponse.io.names import suffix
from bids_msresponse.io.spaces import load_space
from bids_msresponse.io.tractograms import load_tractograms
from bids_msresponse.parallel import together
from bids_msresponse.reports.patient_page.pictures import unfitted_pictures, visit_pictures
from bids_msresponse.reports.patient_page.views import Pictures, VisitView
from bids_msresponse.workflows.export import export_lesion_table, export_visit, standard_regions
from bids_msresponse.workflows.job import Job
from bids_msresponse.workflows.summary import write_summary

Outcome = ExaminedVisit | str  # Or why the visit failed.
MIN_MASK_IN_BRAIN = 0.5  # A mask that lies mostly outside the brain is misplaced.


def _as_mask(values: np.ndarray) -> np.ndarray:
    """A probability map is cut at a half. An image with one value besides 0 is a mask already.

    Examples
    --------
    >>> _as_mask(np.array([0, 0.1, 0.2])).any(), _as_mask(np.array([0, 0.2, 0.2])).sum()
    (np.False_, np.int64(2))
    """
    marked = values > 0
    return marked if len(np.unique(values[marked])) == 1 else values >= 0.5


def _own_lesions(files: VisitFiles, path: Path, visit: Visit, template: Template) -> Volume:
    """A user's mask in the visit's space. It is in the world of the scan whose grid it has.

    The best contrast for lesions is tried first, and is taken if no grid fits.
    """
    mask = read_volume(path)
    mask = mask.with_data(_as_mask(mask.data))
    contrasts = sorted(visit.scans, key=lambda contrast: contrast != visit.lesion_contrast)
    fits = ((contrast, drawn_on(path, files.scans[contrast])) for contrast in contrasts)
    contrast, to_scan = next((fit for fit in fits if fit[1] is not None), (contrasts[0], np.eye(4)))
    mask = mask.moved(np.linalg.inv(visit.to_file(contrast)) @ to_scan)
    brain = resample(template.brain.moved(visit.template_to_visit), mask.grid).data
    if mask.data.any() and brain[mask.data].mean() < MIN_MASK_IN_BRAIN:
        raise ScanError(
            f"{path.name} lies outside the brain. Give it on the grid of one of the visit's scans."
        )
    return mask


def _read_scans(files: VisitFiles) -> dict[str, Volume]:
    """By contrast. A spare scan that cannot be read is left out."""
    scans = {}
    for contrast, path in files.scans.items():
        try:
            scans[contrast] = read_volume(path)
        except ScanError:
            if path not in files.spare:
                raise
    return scans


def _examine_afresh(files: VisitFiles, pretrained: Pretrained) -> ExaminedVisit:
    visit = prepare_visit(_read_scans(files), pretrained.template)
    visit, quality = screen_visit(visit, pretrained)
    if files.lesions:
        own = _own_lesions(files, files.lesions, visit, pretrained.template)
        return ExaminedVisit(visit, quality, own)
    if not visit.lesion_contrast or quality.faults():
        return ExaminedVisit(visit, quality, None)
    return ExaminedVisit(visit, quality, find_lesions(visit, pretrained))


def examine_visit(files: VisitFiles, work_file: Path, threads: int) -> Outcome:
    """Align and standardise one visit's scans, rate their quality, and find its lesions.

    What is found is kept in `work_file`, and taken from there if an earlier run left it.
    """
    pretrained = resources.pretrained(threads)
    try:
        if known := read_examination(work_file):
            visit = restore_visit(_read_scans(files), known.placement, pretrained.template)
            return ExaminedVisit(visit, known.quality, known.lesions)
        examined = _examine_afresh(files, pretrained)
    except ScanError as error:
        return str(error)
    write_examination(examined, work_file)
    return examined


def _geometry(files: VisitFiles, visit: Visit) -> dict[str, float]:
    """The columns for each scan's voxel volume and slice thickness, as its file has them."""
    columns: dict[str, float] = {}
    for contrast in visit.scans:
        grid = read_grid(files.scans[contrast])
        columns |= {
            f"{contrast}_voxel_mm3": 1000 * grid.voxel_ml,
            f"{contrast}_slice_mm": grid.spacing.max(),
        }
    return {name: round(float(value), 3) for name, value in columns.items()}


def _skull_stripped(stripped: Collection[bool]) -> str:
    if all(stripped):
        return "yes"
    return "partly" if any(stripped) else "no"


def _origins(files: VisitFiles, fitted: FittedVisit) -> dict[str, str | None]:
    """The columns that say which scans a visit's measures come from."""

    def named(contrasts: Container[str | None]) -> str:
        return "+".join(suffix(path) for name, path in files.scans.items() if name in contrasts)

    lesion_source = lesion_contrasts = None
    if files.lesions:
        lesion_source = "user"
    elif fitted.lesions:
        lesion_source, lesion_contrasts = "network", named((T1W, fitted.visit.lesion_contrast))
    return {
        "volume_contrasts": named(fitted.stripped),
        "skull_stripped": _skull_stripped(fitted.stripped.values()),
        "lesion_contrasts": lesion_contrasts,
        "lesion_source": lesion_source,
    }


def _row(job: Job, files: VisitFiles, failure: str | None) -> dict:
    """What every visit has in its row of the cohort table."""
    return {
        "participant_id": files.participant,
        "session_id": files.session,
        "lesion_source": None,
        "qc_status": "fail" if failure else "pass",
        "qc_reason": failure,
        "brain_ml": np.nan,
        **job.provenance,
    }


def _file_names(files: VisitFiles, outcome: Outcome) -> list[str]:
    """For the patient's page, which also tells which spare scans were unfit."""
    kept = files.scans if isinstance(outcome, str) else outcome.visit.scans
    unfit = [path for contrast, path in files.scans.items() if contrast not in kept]
    return [f"{p.name} (unfit, so not used)" if p in unfit else p.name for p in files.inputs]


def _failure(outcome: Outcome, quality: Quality | None) -> str | None:
    if isinstance(outcome, str):
        return outcome
    faults = quality.faults() if quality else []
    return f"Failed quality control: {'; '.join(faults)}." if faults else None


def _fit_and_export(
    job: Job, staged: Path, placed: dict[str, FittedVisit], atlas: Atlas
) -> tuple[Patient, dict[str, dict], dict[str, Pictures]]:
    """Fit the visits and write their images. Also give each one's measures and pictures."""
    pretrained, files = resources.pretrained(job.threads), {v.name: v for v in job.visits}
    user_masks = {name for name in placed if files[name].lesions}
    patient = fit_patient(placed, user_masks, atlas, pretrained, job.ordered)
    space = load_space(job.settings.output_space)

    def disconnections_and_measures() -> tuple[dict[str, Disconnection], dict[str, dict]]:
        tractograms = load_tractograms(job.settings.tractogram, atlas.labels)
        cut = disconnect_visits(patient, tractograms, job.settings.disconnection)
        return cut, {
            name: fingerprint(patient, name, cut.get(name)).columns(atlas.regions)
            | _origins(files[name], fitted)
            for name, fitted in patient.visits.items()
        }

    def export_patient() -> Volume:
        export_lesion_table(job, staged, patient)
        return standard_regions(patient, space)

    measured, regions = together(disconnections_and_measures, export_patient, job.threads)
    disconnections, measures = measured
    pictures = {}
    for name in placed:
        own = disconnections.get(name)
        _, pictures[name] = together(
            partial(export_visit, job, staged, files[name], patient, own, atlas, space, regions),
            partial(visit_pictures, patient, name, own, pretrained.template),
            job.threads,
        )
    return patient, measures, pictures


def measure_patient(job: Job, staged: Path, outcomes: list[Outcome]) -> dict[str, str]:
    """Fit a patient's visits together, and write all of the outputs under `staged`.

    Parameters
    ----------
    outcomes
        What `examine_visit` gave for each of `job.visits`, in that order.

    Returns
    -------
    The reason for each visit that failed, by the visit's name.
    """
    template, atlas = resources.template(), atlases.load_atlas(job.atlas)
    files = {visit.name: visit for visit in job.visits}
    examined = {n: o for n, o in zip(files, outcomes, strict=True) if isinstance(o, ExaminedVisit)}
    placed, qualities = place_sound_visits(examined, template)
    measures: dict[str, dict] = {}
    pictures: dict[str, Pictures] = {}
    if placed:
        patient, measures, pictures = _fit_and_export(job, staged, placed, atlas)
        qualities |= {name: fitted.quality for name, fitted in patient.visits.items()}
    for name in examined.keys() - placed:
        pictures[name] = unfitted_pictures(examined[name].visit, template)

    rows, views = [], []
    for (name, own), outcome in zip(files.items(), outcomes, strict=True):
        failure = _failure(outcome, qualities.get(name))
        row = _row(job, own, failure)
        if name in examined:
            row |= _geometry(own, examined[name].visit) | qualities[name].columns()
        rows.append(row if failure else row | measures[name])
        views.append(
            VisitView(name, _file_names(own, outcome), failure, pictures.get(name, Pictures()))
        )
    write_summary(job, staged, rows, views)
    write_atlas_files(job.out, atlas)
    return {view.name: view.failure for view in views if view.failure}
