"""The two steps of a patient's graph: each visit alone, then all visits together."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.lesions import lesion_probability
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
from bids_msresponse.io import atlases, cohort, resources
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.derivatives import write_atlas_files
from bids_msresponse.io.files import write_json, write_text
from bids_msresponse.io.folders import fingerprints_name, is_synthetic
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.tables import write_table
from bids_msresponse.reports.participant import (
    VisitView,
    participant_page,
    unfitted_pictures,
    visit_pictures,
)
from bids_msresponse.workflows.export import export_visit
from bids_msresponse.workflows.plan import Job

Outcome = Examined | str  # Or why the visit failed.
MIN_MASK_IN_BRAIN = 0.5


def _own_lesions(files: VisitFiles, path: Path, visit: Visit, models: Models) -> Volume:
    """A user's mask, which lies in the FLAIR's world unless it has the T1w's own grid."""
    mask, grid = read_volume(path), read_grid(path)
    mask = mask.holding(mask.data >= min(0.5, max(np.nanmax(mask.data), 1e-6)))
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
    probability = lesion_probability(visit, models.priors, models.lesions)
    return Examined(visit, quality, probability.holding(probability.data > 0.5))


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


def measure_patient(job: Job, staged: Path, *outcomes: Outcome) -> dict[str, str]:
    """Write all of a patient's outputs under `staged`, and return the failures by visit."""
    models, atlas = resources.models(job.threads), atlases.load_atlas(job.atlas)
    files = {visit.name: visit for visit in job.visits}
    examined = {n: o for n, o in zip(files, outcomes, strict=True) if isinstance(o, Examined)}
    qualities = {name: e.quality for name, e in examined.items()}
    measures: dict[str, dict] = {}
    pictures = {name: unfitted_pictures(e.visit, models.template) for name, e in examined.items()}
    if placed := _sound_visits(examined, qualities, models):
        patient = fit_patient(
            placed, {name for name in placed if files[name].lesions}, atlas, models
        )
        streamlines = atlases.tractograms(job.settings.tractograms)
        cuts = disconnect_visits(patient, streamlines, atlas, job.settings.disconnection)
        space = atlases.load_space(job.settings.output_space)
        for name, visit in patient.visits.items():
            qualities[name] = visit.quality
            measures[name] = fingerprint(patient, name, cuts.get(name), atlas)
            export_visit(job, staged, files[name], patient, cuts.get(name), atlas, space)
            pictures[name] = visit_pictures(patient, name, cuts.get(name), resources.template())
    failures = {n: o for n, o in zip(files, outcomes, strict=True) if isinstance(o, str)}
    failures |= {
        n: f"Failed quality control: {'; '.join(q.faults())}."
        for n, q in qualities.items()
        if q.faults()
    }

    rows = [
        {"participant_id": visit.participant, "session_id": visit.session}
        | {"qc_status": "fail" if name in failures else "pass", "qc_reason": failures.get(name)}
        | {"lesion_source": "user" if visit.lesions else "network" if visit.flair else None}
        | job.provenance
        | (_geometry(visit) | qualities[name].columns() if name in qualities else {})
        | ({"brain_ml": np.nan} if name in failures else measures[name])
        for name, visit in files.items()
    ]
    table = pd.DataFrame(rows).join(job.clinical.dropna(axis=1, how="all")).round(6)
    known = [
        c for c in (*cohort.TEXT, *cohort.NUMBERS) if c in table or c == "years_from_treatment"
    ]
    table = table.reindex(columns=[*known, *table.columns.difference(known, sort=False)])
    path = staged / fingerprints_name(job.participant)
    write_table(table, path)
    write_json(cohort.column_dictionary(list(table.columns)), path.with_suffix(".json"))
    write_atlas_files(job.out, atlas)

    views = [
        VisitView(
            name,
            [p.name for p in (*v.scans.values(), v.lesions) if p],
            failures.get(name),
            pictures.get(name, {}),
        )
        for name, v in files.items()
    ]
    write_text(
        participant_page(job.participant, views, table, is_synthetic(job.dataset)),
        staged / f"{job.participant}.html",
    )
    return failures
