"""Turning the participant level's request into one job per patient, with every problem found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from bids_msresponse.cohort.fingerprints import (
    apply_noted_timing,
    measured_patients,
    read_fingerprints,
)
from bids_msresponse.errors import InputError, noting
from bids_msresponse.io.archive import AtlasFiles, template_files
from bids_msresponse.io.dataset import SkippedVisit, VisitFiles, find_visits, skipped_visits
from bids_msresponse.io.folders import is_synthetic
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.names import NO_SCAN, chosen_patients, list_participants, select_labels
from bids_msresponse.io.shipped import PACKAGE, TEMPLATE_FILE
from bids_msresponse.io.store import Store, digest_of, file_digest, files_under
from bids_msresponse.request import ParticipantRequest
from bids_msresponse.settings import DEFAULT_ATLAS, DEFAULT_SPACE, FORMAT_VERSION, Processing
from bids_msresponse.workflows.job import Job, are_timed
from bids_msresponse.workflows.timing import join_sessions, read_timing

NOT_FOR_PATIENTS = ("stats", "simulate", "__pycache__")
"""The only folders of the package that cannot shape a patient's outputs."""


@dataclass
class Plan:
    """What a participant run will do, and what stands in its way."""

    jobs: list[Job] = field(default_factory=list)
    fatal: list[str] = field(default_factory=list)
    """Nothing can run until these are fixed."""
    problems: list[str] = field(default_factory=list)
    """These cost a visit, a patient or the timing; the rest can run."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why, for each patient who is known to fail already."""
    skipped: list[SkippedVisit] = field(default_factory=list)
    """The visits that have no scan to measure."""
    removed: list[str] = field(default_factory=list)
    """The patients who have outputs, and whom the dataset no longer has."""


def _content(paths: Iterable[Path]) -> list[str]:
    return [file_digest(path).sha256 for path in paths]


@cache
def code_digest() -> str:
    """A digest of every file of the package that can shape a patient's outputs."""
    names = (n for n in files_under(PACKAGE) if not set(Path(n).parts) & set(NOT_FOR_PATIENTS))
    return digest_of(_content(PACKAGE / name for name in names if Path(name).name[0] != "."))


@cache
def networks_digest() -> str:
    """The `networks` column: a short digest of the networks' weights."""
    # The letter keeps a spreadsheet from reading digits such as 0279e806 as a number.
    return "n" + digest_of(*_content(sorted(PACKAGE.glob("resources/*.onnx"))))[:8]


def _provenance(settings: Processing, atlas: AtlasFiles | None) -> dict[str, str]:
    """What must agree for tables to be pooled. A user's files are named by their content."""

    def tag(paths: list[Path]) -> str:
        return "-" + digest_of(sorted(_content(paths)))[:8] if paths else ""

    return {
        "format_version": str(FORMAT_VERSION),
        "atlas": atlas.title + tag([atlas.image, atlas.table]) if atlas else DEFAULT_ATLAS,
        "disconnection": settings.disconnection + tag(list(settings.tractogram)),
        "networks": networks_digest(),
    }


def _other_spaces(settings: Processing, atlas: AtlasFiles | None) -> list[str]:
    """The templates of the outputs and of the atlas, where those are not the default."""
    spaces = {settings.output_space, atlas.space if atlas else DEFAULT_SPACE}
    return sorted(spaces - {DEFAULT_SPACE})


def _recipe(settings: Processing, atlas: AtlasFiles | None, provenance: dict[str, str]) -> str:
    """As `Job.recipe`."""
    others = (path for space in _other_spaces(settings, atlas) for path in template_files(space))
    templates = _content([TEMPLATE_FILE, *others])
    return digest_of(code_digest(), provenance, settings.output_space, templates)


def _wanted_visits(request: ParticipantRequest) -> dict[str, list[VisitFiles]]:
    """The visits to measure, by patient."""
    patients = chosen_patients(request.source, request.participant_label)
    found = find_visits(request.source, patients, request.bids_filter_file, request.lesion_masks)
    if not request.session_label:
        return found
    sessions = {v.session: None for visits in found.values() for v in visits if v.session}
    asked = select_labels(request.session_label, sessions, "ses", request.source)

    def wanted(name: str) -> set[str]:
        """Visits are fitted together, so those that were processed before are fitted again."""
        scans = Store(request.out, name).record().scans.values()
        before = {Path(scan).parts[1] for own in scans for scan in own}
        return {*asked, *(before or (path.name for path in (request.out / name).glob("ses-*")))}

    return {
        name: [v for v in visits if v.session in wanted(name)]
        for name, visits in found.items()
        if any(v.session in asked for v in visits)
    }


def _check_resources(
    request: ParticipantRequest, settings: Processing, fatal: list[str]
) -> AtlasFiles | None:
    """The user's atlas, if any. What is wrong with it, or with their other files, joins `fatal`."""
    atlas = None
    if settings.atlas.casefold() != DEFAULT_ATLAS or settings.tractogram:
        # These load the imaging libraries, which a run with nothing to measure can do without.
        from bids_msresponse.io import atlases, tractograms

        with noting(fatal):
            atlas = atlases.atlas_files(settings.atlas)
        for path in settings.tractogram:
            with noting(fatal):
                tractograms.read_tractogram(path, lazily=True)
    for space in _other_spaces(settings, atlas):
        with noting(fatal):
            for path in template_files(space):
                read_volume(path)  # A download that was cut short has a sound header.
    if (masks := request.lesion_masks) and not any(masks.glob("sub-*/**/*_label-L_*mask.nii*")):
        fatal.append(f"{masks} has no sub-*/[ses-*/]anat/*_label-L_mask.nii.gz. Check the folder.")
    return atlas


def _would_lose_timing(job: Job) -> bool:
    """Whether the folder has times for the patient, and the dataset now gives none."""
    if job.timed.any():
        return False
    try:
        table = read_fingerprints(job.out, [job.participant])
        noted, _ = apply_noted_timing(job.out, table)
    except (InputError, FileNotFoundError, NotADirectoryError):
        return False
    return any(are_timed(own).any() for own in (table, noted))


def _admit(job: Job, readable: bool, plan: Plan) -> None:
    """Add a job to the plan, unless it would replace a table with one that has lost its timing."""
    name, table = job.participant, job.table
    if not readable:
        why = "Its timing and covariates cannot be read: see above."
        if table.exists():
            plan.failures[name] = f"{why} Its earlier results are kept."
            return
        plan.failures[name] = f"{why} It is measured without them."
    elif _would_lose_timing(job):
        plan.problems.append(
            f"participants.tsv and {name}_sessions.tsv no longer give {name} any time from "
            f"treatment. Check their headers and cells; if that is meant, delete {table}."
        )
        plan.failures[name] = "It has lost its timing: see above. Its earlier results are kept."
        return
    plan.jobs.append(job)


def _removed(request: ParticipantRequest, jobs: list[Job]) -> list[str]:
    """The measured patients whom the dataset lacks, if it is the whole of the folder's dataset.

    A job for some labels may see only their part of it, and a wrong mount shares no scan with it.
    """
    if request.participant_label:
        return []
    lacking = set(measured_patients(request.out)).difference(list_participants(request.source))
    return sorted(lacking) if lacking and any(job.was_measured() for job in jobs) else []


def _is_another_dataset(jobs: list[Job]) -> bool:
    """Whether the folder has several of these labels, and each was measured from other scans."""
    namesakes = [job for job in jobs if job.table.exists()]
    return len(namesakes) > 1 and not any(job.was_measured() for job in namesakes)


def make_plan(request: ParticipantRequest) -> Plan:
    """Find the request's visits, timing and problems. Measures and writes nothing."""
    plan, settings, dataset = Plan(), request.processing, request.source
    atlas = _check_resources(request, settings, plan.fatal)
    found: dict[str, list[VisitFiles]] = {}
    with noting(plan.fatal):
        found = _wanted_visits(request)
    visits = [visit for own in found.values() for visit in own]
    for name, own in found.items():
        plan.skipped += skipped_visits(dataset, name, None if request.session_label else own)
        if not own:
            plan.failures[name] = "It has no scan to measure."
            plan.problems.append(f"{name}: {NO_SCAN}.")
    if found and not visits:
        plan.fatal.append(f"{dataset} has no scan to measure for these patients and filters.")
    for path in (path for visit in visits for path in visit.inputs if path not in visit.spare):
        with noting(plan.problems):
            read_grid(path)
    timing = read_timing(dataset, visits)
    if len(joined := join_sessions(visits, timing.rows)) < len(visits):
        visits, timing = joined, read_timing(dataset, joined)
    plan.problems += timing.problems
    if plan.fatal:
        return plan

    provenance = _provenance(settings, atlas)
    recipe, synthetic = _recipe(settings, atlas, provenance), is_synthetic(dataset)
    for _, rows in timing.rows.groupby(np.array([v.participant for v in visits]), sort=False):
        rows = rows.sort_values("clock", kind="stable")
        job = Job(
            dataset=dataset,
            out=request.out,
            work_dir=request.work_dir,
            settings=settings,
            atlas=atlas,
            provenance=provenance,
            recipe=recipe,
            synthetic=synthetic,
            visits=[visits[k] for k in rows.index],
            dated=bool(rows["clock"].notna().all()),
            clinical=rows.drop(columns="clock").reset_index(drop=True),
        )
        _admit(job, job.participant not in timing.unreadable, plan)
    if _is_another_dataset(plan.jobs):
        plan.fatal.append(
            f"The patients in {request.out} were measured from none of the scans in {dataset}. "
            "Check that it is the right dataset. If it is, delete their sub-* folders there first."
        )
    plan.removed = _removed(request, plan.jobs)
    return plan
