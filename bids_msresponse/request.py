"""What the command line or the Python API asks of each level."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from bids_msresponse import limits
from bids_msresponse.analysis_plan import follow_plan
from bids_msresponse.flags import Settings, flag
from bids_msresponse.settings import Analysis, Processing

if TYPE_CHECKING:
    import pandas as pd

PathOrTable: TypeAlias = "Path | pd.DataFrame"


@dataclass(frozen=True, kw_only=True)
class Request(Settings):
    """What both levels take."""

    participant_label: tuple[str, ...] = flag(
        str, "only these patients, with or without sub-", default=(), metavar="LABEL", count="+"
    )
    n_cpus: int = flag(
        int,
        "cores for the whole run (default: what the container or job allows)",
        default=limits.allowed_cpus,
        low=1,
    )
    mem_mb: int = flag(
        int,
        "memory for the whole run (default: what the container or job allows)",
        default=limits.allowed_memory_mb,
        low=500,
    )
    dry_run: bool = flag(
        bool, "show what was found and what would run, and write nothing", default=False
    )
    skip_bids_validator: bool = flag(
        bool, "do not show what the BIDS validator says", default=False
    )
    verbose: bool = flag(bool, "show tracebacks and every step", default=False, short="-v")


@dataclass(frozen=True, kw_only=True)
class ParticipantRequest(Request):
    """Measure the scans of the BIDS dataset `source`, into the folder `out`."""

    source: Path
    out: Path
    session_label: tuple[str, ...] = flag(
        str,
        "these sessions, fitted together with any that were processed before",
        default=(),
        metavar="LABEL",
        count="+",
    )
    bids_filter_file: Path | None = flag(
        Path, "a JSON file of entities that t1w, flair, t2w and pdw scans must have"
    )
    lesion_masks: Path | None = flag(
        Path, "a derivatives folder whose label-L_mask files replace the network's", metavar="DIR"
    )
    processing: Processing = field(default_factory=Processing)
    work_dir: Path | None = flag(
        Path,
        "keep each visit's small work file here, and not in the output folder",
        metavar="DIR",
        short="-w",
    )
    executor: str = flag(
        str,
        "run patients here (default) or as SLURM jobs",
        default="local",
        choices=("local", "slurm"),
    )
    max_jobs: int = flag(
        int, "the most SLURM jobs that run at once (default {default})", default=100, low=1
    )
    sbatch_args: str = flag(
        str,
        "more options for sbatch, as in --sbatch-args='--partition=short'",
        default="",
        metavar="TEXT",
    )


@dataclass(frozen=True, kw_only=True)
class GroupRequest(Request):
    """Analyse `source`: a BIDS dataset, an output folder or a cohort table."""

    source: PathOrTable
    out: Path | None = None
    """None for the Python API, which writes nothing."""
    pool: tuple[PathOrTable, ...] = flag(
        Path,
        "more output folders or cohort tables, from other sites",
        default=(),
        metavar="SOURCE",
        count="+",
        table=True,
    )
    measures: tuple[Path, ...] = flag(
        Path,
        "volumes from FreeSurfer, SAMSEG or SynthSeg, or per cent brain volume change, for the "
        "visits of SOURCE",
        default=(),
        metavar="PATH",
        count="+",
    )
    treatments: "PathOrTable | None" = flag(
        Path,
        "a table with a row for each course of treatment (default: the dataset's "
        "phenotype/treatments.tsv)",
        table=True,
    )
    events: "PathOrTable | None" = flag(
        Path,
        "a table of relapses, steroids and EDSS (default: the dataset's phenotype/events.tsv)",
        table=True,
    )
    exclude: "PathOrTable | None" = flag(
        Path, "a table of patients or visits to leave out", table=True
    )
    plan: Path | None = flag(
        Path, "a TOML file of these settings, written before the data were seen"
    )
    plan_digest: str | None = None
    """The SHA-256 of that file."""
    analysis: Analysis = field(default_factory=Analysis)
    model: Path | None = flag(Path, "score patients with this model.json, and train nothing")

    @classmethod
    def of(cls, given: Mapping[str, Any], **others: Any) -> Self:
        """As `Settings.of`, with the settings of any `plan`."""
        if plan := super().of({"plan": given.get("plan")}, **others).plan:
            given, others["plan_digest"] = follow_plan(plan, given, cls.flags())
        return super().of(given, **others)
