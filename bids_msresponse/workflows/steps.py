"""The two steps of a patient's graph: each visit alone, then all visits together."""

from pathlib import Path

import numpy as np

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.lesions import find_lesions
from bids_msresponse.imaging.patient import (
    Examined,
    Measured,
    disconnect_visits,
    fingerprint,
    fit_patient,
    place_visits,
)
from bids_msresponse.imaging.quality import Quality, scan_quality
from bids_msresponse.imaging.template import Models
from bids_msresponse.imaging.visit import Visit, prepare_visit
from bids_msresponse.imaging.volume import Volume, resample
from bids_msresponse.io import atlases, resources
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.derivatives import write_atlas_files
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.spaces import load_space
from bids_msresponse.io.tractograms import load_tractograms
from bids_msresponse.reports.participant import (
    VisitView,
    unfitted_pictures,
    visit_pictures,
)
from bids_msresponse.workflows.export import export_visit
from bids_msresponse.workflows.plan import Job
from bids_msresponse.workflows.summary import write_summary

Outcome = Examined | str  # Or why the visit failed.
MIN_MASK_IN_BRAIN = 0.5


def _own_lesions(files: VisitFiles, path: Path, visit: Visit, models: Models) -> Volume:
    """A user's mask, which lies in the FLAIR's world unless it has the T1w's own grid."""
    mask, grid = read_volume(path), read_grid(path)
    mask = mask.with_data(mask.data >= min(0.5, max(np.nanmax(mask.data), 1e-6)))
    shared = [
        k
        for k, scan in files.scans.items()
        if np.allclose(read_grid(scan).affine, grid.affine, atol=0.01)
    ]
    if shared != ["t1w"]:
        mask = mask.moved(np.linalg.inv(visit.visit_to_flair))
    brain = resample(models.template.brain.moved(visit.template_to_visit), mask.grid).data
    if mask.data.any() and brain[mask.data].mean() < MIN_MASK_IN_BRAIN:
        raise ScanError(
            f"{path.name} lies outside the brain. Give it on the FLAIR's or the T1w's grid."
        )
    return mask


def examine_visit(files: VisitFiles, threads: int) -> Outcome:
    models = resources.models(threads)
    try:
        t1w, flair = (read_volume(path) if path else None for path in (files.t1w, files.flair))
        visit = prepare_visit(t1w, flair, models.template)
        quality = scan_quality(visit, models)
        if files.lesions:
            return Examined(visit, quality, _own_lesions(files, files.lesions, visit, models))
    except ScanError as error:
        return str(error)
    if not visit.flair or quality.faults():
        return Examined(visit, quality, None)
    return Examined(visit, quality, find_lesions(visit, models.priors, models.lesions))


def _geometry(files: VisitFiles) -> dict[str, float]:
    columns: dict[str, float] = {}
    for kind, path in files.scans.items():
        grid = read_grid(path)
        columns |= {
            f"{kind}_voxel_mm3": 1000 * grid.voxel_ml,
            f"{kind}_slice_mm": grid.spacing.max(),
        }
    return {name: round(float(value), 3) for name, value in columns.items()}


def _sound_visits(
    examined: dict[str, Examined], qualities: dict[str, Quality], models: Models
) -> dict[str, Measured]:
    """Those that pass alone and match each other, placed without the rest. Fills in `qualities`."""
    while sound := {name: e for name, e in examined.items() if not qualities[name].faults()}:
        placed = place_visits(sound, models)
        qualities |= {name: m.quality for name, m in placed.items()}
        if not any(m.quality.faults() for m in placed.values()):
            return placed
    return {}


def _row(job: Job, files: VisitFiles, quality: Quality | None, failure: str | None) -> dict:
    """A visit's row of the cohort table, short of its measures and its clinical columns."""
    return (
        {"participant_id": files.participant, "session_id": files.session}
        | {"qc_status": "fail" if failure else "pass", "qc_reason": failure, "brain_ml": np.nan}
        | {"lesion_source": "user" if files.lesions else "network" if files.flair else None}
        | job.provenance
        | (_geometry(files) | quality.columns() if quality else {})
    )


def _failure(outcome: Outcome, quality: Quality | None) -> str | None:
    if isinstance(outcome, str):
        return outcome
    faults = quality.faults() if quality else []
    return f"Failed quality control: {'; '.join(faults)}." if faults else None


def measure_patient(job: Job, staged: Path, *outcomes: Outcome) -> dict[str, str]:
    """Write all of a patient's outputs under `staged`, and return the failures by visit."""
    models, atlas = resources.models(job.threads), atlases.load_atlas(job.atlas)
    files = {visit.name: visit for visit in job.visits}
    examined = {n: o for n, o in zip(files, outcomes, strict=True) if isinstance(o, Examined)}
    qualities = {name: e.quality for name, e in examined.items()}
    measures, pictures = {}, {}
    if placed := _sound_visits(examined, qualities, models):
        patient = fit_patient(placed, {n for n in placed if files[n].lesions}, atlas, models)
        streamlines = load_tractograms(job.settings.tractogram)
        cuts = disconnect_visits(patient, streamlines, atlas, job.settings.disconnection)
        space = load_space(job.settings.output_space)
        for name, visit in patient.visits.items():
            qualities[name] = visit.quality
            measures[name] = fingerprint(patient, name, cuts.get(name), atlas)
            export_visit(job, staged, files[name], patient, cuts.get(name), atlas, space)
            pictures[name] = visit_pictures(patient, name, cuts.get(name), models.template)
    for name in examined.keys() - placed:
        pictures[name] = unfitted_pictures(examined[name].visit, models.template)

    rows, views = [], []
    for (name, own), outcome in zip(files.items(), outcomes, strict=True):
        failure = _failure(outcome, qualities.get(name))
        row = _row(job, own, qualities.get(name), failure)
        rows.append(row if failure else row | measures[name])
        views.append(VisitView(name, [p.name for p in own.inputs], failure, pictures.get(name, {})))
    write_summary(job, staged, rows, views)
    write_atlas_files(job.out, atlas)
    return {view.name: view.failure for view in views if view.failure}
