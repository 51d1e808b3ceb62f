"""Turning the participant level's arguments into one job per patient, with every problem found."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse import __version__
from bids_msresponse.errors import InputError, noting
from bids_msresponse.io import atlases
from bids_msresponse.io.dataset import VisitFiles, find_visits
from bids_msresponse.io.folders import fingerprints_name
from bids_msresponse.io.images import read_grid
from bids_msresponse.io.names import list_participants, select_labels
from bids_msresponse.io.spaces import AtlasFiles, template_files
from bids_msresponse.io.store import Store, digest_of, file_digest
from bids_msresponse.io.tractograms import read_tractogram
from bids_msresponse.request import ParticipantRequest
from bids_msresponse.settings import DEFAULT_ATLAS, DEFAULT_SPACE, FORMAT_VERSION, Processing
from bids_msresponse.workflows.timing import read_timing

UNREADABLE = "Its timing and covariates cannot be read: see the problems above."


@dataclass(frozen=True, eq=False)
class Job:
    """One patient's work. It travels to another process, or to another machine."""

    dataset: Path
    out: Path
    work_dir: Path | None
    settings: Processing
    atlas: AtlasFiles | None
    provenance: dict[str, str]
    visits: list[VisitFiles]
    """In the order of time where `dated`, else of their labels."""
    dated: bool
    clinical: pd.DataFrame
    """A row for each of `visits`."""
    threads: int = 1

    @property
    def participant(self) -> str:
        return self.visits[0].participant

    @property
    def store(self) -> Store:
        return Store(self.out, self.participant)

    def digests(self) -> dict[str, list]:
        known = self.store.record().digests
        paths = (path for visit in self.visits for path in visit.inputs)
        return {path.name: file_digest(path, known.get(path.name)) for path in paths}

    @property
    def clinical_digest(self) -> str:
        return digest_of(self.clinical.dropna(axis=1, how="all").to_csv())

    def is_current(self) -> bool:
        return bool(self.store.record().key) and self.store.holds(self.key(self.digests()))

    def key(self, digests: dict[str, list]) -> str:
        """Changes whenever this patient's images and measures would."""
        # Their order is that of the visits, on which new lesions depend.
        contents = {name: digest[-1] for name, digest in digests.items()}
        return digest_of(code_digest(), self.provenance, self.settings.output_space, contents)


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    fatal: list[str] = field(default_factory=list)
    """Nothing can run until these are fixed."""
    problems: list[str] = field(default_factory=list)
    """These cost a visit, a patient or the timing; the rest can run."""
    without_scans: list[str] = field(default_factory=list)
    untimed: dict[str, str] = field(default_factory=dict)
    """What becomes of each patient whose timing cannot be read."""


@cache
def code_digest() -> str:
    """Of the version, and of the code and resources that make the measures."""
    package = Path(__file__).parents[1]
    paths = sorted([*package.glob("imaging/*.py"), *package.glob("resources/*.*")])
    return digest_of(__version__, [file_digest(path)[-1] for path in paths])


def _provenance(settings: Processing, atlas: AtlasFiles | None) -> dict[str, str]:
    """What must agree for tables to be pooled. A user's files are named by their content."""

    def tag(paths: list[Path]) -> str:
        return "-" + digest_of(sorted(file_digest(path)[-1] for path in paths))[:8] if paths else ""

    return {
        "format_version": str(FORMAT_VERSION),
        "atlas": atlas.title + tag([atlas.image, atlas.table]) if atlas else DEFAULT_ATLAS,
        "disconnection": settings.disconnection + tag(list(settings.tractogram)),
    }


def _wanted_visits(request: ParticipantRequest) -> dict[str, list[VisitFiles]]:
    present = list_participants(request.source) if request.source.is_dir() else []
    if not present:
        raise InputError(f"{request.source} has no sub-* folders. Give the root of a BIDS dataset.")
    participants = select_labels(request.participant_label, present, "sub", request.source)
    found = find_visits(
        request.source, participants, request.bids_filter_file, request.lesion_masks
    )
    if not request.session_label:
        return found
    sessions = {v.session: None for visits in found.values() for v in visits if v.session}
    asked = select_labels(request.session_label, sessions, "ses", request.source)
    # Visits are fitted together, so those that were processed before are fitted again.
    return {
        name: [v for v in visits if v.session in (*asked, *Store(request.out, name).record().scans)]
        for name, visits in found.items()
        if any(v.session in asked for v in visits)
    }


def _check_resources(
    request: ParticipantRequest, settings: Processing, fatal: list[str]
) -> AtlasFiles | None:
    """The user's atlas, if any. What is wrong with it, or with their other files, joins `fatal`."""
    atlas = None
    with noting(fatal):
        atlas = atlases.atlas_files(settings.atlas)
    for space in {settings.output_space, atlas.space if atlas else DEFAULT_SPACE} - {DEFAULT_SPACE}:
        with noting(fatal):
            template_files(space)
    for path in settings.tractogram:
        with noting(fatal):
            read_tractogram(path, lazily=True)
    if (masks := request.lesion_masks) and not any(masks.glob("sub-*/**/*_label-L_*mask.nii*")):
        fatal.append(f"{masks} has no sub-*/[ses-*/]anat/*_label-L_mask.nii.gz. Check the folder.")
    return atlas


def make_plan(request: ParticipantRequest) -> Plan:
    plan = Plan()
    settings = request.processing
    atlas = _check_resources(request, settings, plan.fatal)
    found: dict[str, list[VisitFiles]] = {}
    with noting(plan.fatal):
        found = _wanted_visits(request)

    visits = [visit for own in found.values() for visit in own]
    plan.without_scans = [name for name, own in found.items() if not own]
    plan.problems += [f"{name} has no T1w or FLAIR scan." for name in plan.without_scans]
    if found and not visits:
        plan.fatal.append(
            f"{request.source} has no T1w or FLAIR scan for these patients and filters."
        )
    for path in (path for visit in visits for path in visit.inputs):
        with noting(plan.problems):
            read_grid(path)
    timing = read_timing(request.source, visits)
    plan.problems += timing.problems
    shared = (
        request.source,
        request.out,
        request.work_dir,
        settings,
        atlas,
        _provenance(settings, atlas),
    )
    for _, rows in timing.rows.groupby(np.array([v.participant for v in visits]), sort=False):
        rows = rows.sort_values("clock", kind="stable")
        own, dated = [visits[k] for k in rows.index], bool(rows["clock"].notna().all())
        job = Job(*shared, own, dated, rows.drop(columns="clock").reset_index(drop=True))
        if job.participant not in timing.unreadable:
            plan.jobs.append(job)
        elif (request.out / fingerprints_name(job.participant)).exists():
            plan.untimed[job.participant] = f"{UNREADABLE} Its earlier results are kept."
        else:
            plan.untimed[job.participant] = f"{UNREADABLE} It is measured without them."
            plan.jobs.append(job)
    return plan
