"""The two steps of a patient's graph: each visit alone, then all visits together."""

from pathlib import Path

import numpy as np

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.fingerprint import disconnect_visits, fingerprint
from bids_msresponse.imaging.lesions import find_lesions
from bids_msresponse.imaging.patient import ExaminedVisit, fit_patient, place_sound_visits
from bids_msresponse.imaging.quality import Quality, scan_quality
from bids_msresponse.imaging.template import Template
from bids_msresponse.imaging.visit import Visit, prepare_visit
from bids_msresponse.imaging.volume import Volume, resample
from bids_msresponse.io import atlases, resources
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.derivatives import write_atlas_files
from bids_msresponse.io.images import drawn_on, read_grid, read_volume
from bids_msresponse.io.spaces import load_space
from bids_msresponse.io.tractograms import load_tractograms
from bids_msresponse.reports.participant import VisitView, unfitted_pictures, visit_pictures
from bids_msresponse.workflows.export import export_visit
from bids_msresponse.workflows.plan import Job
from bids_msresponse.workflows.summary import write_summary

Outcome = ExaminedVisit | str  # Or why the visit failed.
MIN_MASK_IN_BRAIN = (
    0.5  # Lesions lie within the brain, so a mask that mostly does not is misplaced.
)


def _own_lesions(files: VisitFiles, path: Path, visit: Visit, template: Template) -> Volume:
    """A user's mask in the visit's space. It is in the FLAIR's world unless on the T1w's grid."""
    mask = read_volume(path)
    # A probability map is cut at a half, and a mask whose values are all lower at its maximum.
    mask = mask.with_data(mask.data >= min(0.5, max(np.nanmax(mask.data), 1e-6)))
    to_t1w, to_flair = (drawn_on(path, scan) if scan else None for scan in (files.t1w, files.flair))
    if to_t1w is not None and to_flair is None:
        mask = mask.moved(to_t1w)
    else:
        mask = mask if to_flair is None else mask.moved(to_flair)
        mask = mask.moved(np.linalg.inv(visit.visit_to_flair))
    brain = resample(template.brain.moved(visit.template_to_visit), mask.grid).data
    if mask.data.any() and brain[mask.data].mean() < MIN_MASK_IN_BRAIN:
        raise ScanError(
            f"{path.name} lies outside the brain. Give it on the FLAIR's or the T1w's grid."
        )
    return mask


def examine_visit(files: VisitFiles, threads: int) -> Outcome:
    """Align and standardise one visit's scans, rate their quality, and find its lesions."""
    pretrained = resources.pretrained(threads)
    try:
        t1w, flair = (read_volume(path) if path else None for path in (files.t1w, files.flair))
        visit = prepare_visit(t1w, flair, pretrained.template)
        quality = scan_quality(visit, pretrained)
        if files.lesions:
            own = _own_lesions(files, files.lesions, visit, pretrained.template)
            return ExaminedVisit(visit, quality, own)
    except ScanError as error:
        return str(error)
    if not visit.flair or quality.faults():
        return ExaminedVisit(visit, quality, None)
    lesions = find_lesions(visit, pretrained.priors, pretrained.lesion_networks)
    return ExaminedVisit(visit, quality, lesions)


def _geometry(files: VisitFiles) -> dict[str, float]:
    columns: dict[str, float] = {}
    for kind, path in files.scans.items():
        grid = read_grid(path)
        columns |= {
            f"{kind}_voxel_mm3": 1000 * grid.voxel_ml,
            f"{kind}_slice_mm": grid.spacing.max(),
        }
    return {name: round(float(value), 3) for name, value in columns.items()}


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
    """Fit a patient's visits together, and write all of the outputs under `staged`.

    Parameters
    ----------
    outcomes
        What `examine_visit` gave for each of `job.visits`, in that order.

    Returns
    -------
    The reason for each visit that failed, by the visit's name.
    """
    pretrained, atlas = resources.pretrained(job.threads), atlases.load_atlas(job.atlas)
    files = {visit.name: visit for visit in job.visits}
    examined = {n: o for n, o in zip(files, outcomes, strict=True) if isinstance(o, ExaminedVisit)}
    placed, qualities = place_sound_visits(examined, pretrained.template)
    fingerprints, pictures = {}, {}
    if placed:
        patient = fit_patient(placed, {n for n in placed if files[n].lesions}, atlas, pretrained)
        streamlines = load_tractograms(job.settings.tractogram)
        disconnections = disconnect_visits(patient, streamlines, atlas, job.settings.disconnection)
        space = load_space(job.settings.output_space)
        for name, fitted in patient.visits.items():
            disconnection = disconnections.get(name)
            qualities[name] = fitted.quality
            fingerprints[name] = fingerprint(fitted, patient.parcellation, disconnection)
            export_visit(job, staged, files[name], patient, disconnection, atlas, space)
            pictures[name] = visit_pictures(patient, name, disconnection, pretrained.template)
    for name in examined.keys() - placed:
        pictures[name] = unfitted_pictures(examined[name].visit, pretrained.template)

    rows, views = [], []
    for (name, own), outcome in zip(files.items(), outcomes, strict=True):
        failure = _failure(outcome, qualities.get(name))
        row = _row(job, own, qualities.get(name), failure)
        rows.append(row if failure else row | fingerprints[name].columns(atlas.regions))
        views.append(VisitView(name, [p.name for p in own.inputs], failure, pictures.get(name, {})))
    write_summary(job, staged, rows, views)
    write_atlas_files(job.out, atlas)
    return {view.name: view.failure for view in views if view.failure}
