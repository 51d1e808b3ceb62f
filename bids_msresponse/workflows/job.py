"""One patient's work: its inputs, whether its outputs are up to date, and how it ended."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bids_msresponse.io.archive import AtlasFiles
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.folders import fingerprints_name
from bids_msresponse.io.names import are_numbered
from bids_msresponse.io.store import FileDigest, Store, digest_of, file_digest
from bids_msresponse.settings import Processing


def are_timed(visits: pd.DataFrame) -> pd.Series:
    """Whether each visit has a time from treatment, or a place in a history."""
    return visits.filter(["years_from_treatment", "days_from_first_visit"]).notna().any(axis=1)


@dataclass(frozen=True, eq=False)
class Job:
    """One patient's work. It travels to another process, or to another machine."""

    dataset: Path
    out: Path
    work_dir: Path | None
    settings: Processing
    atlas: AtlasFiles | None
    provenance: dict[str, str]
    """The cohort table's columns that say how the measures were made."""
    recipe: str
    """A digest of the code, the settings and the files that all patients share."""
    synthetic: bool
    visits: list[VisitFiles]
    """In the order of time where `dated`, else of their labels."""
    dated: bool
    clinical: pd.DataFrame
    """A row for each of `visits`."""
    threads: int = 1
    hashed: dict[str, FileDigest] = field(default_factory=dict)
    """The inputs' digests that this run has found, so that it reads no scan twice for them."""

    @property
    def participant(self) -> str:
        """The patient's label, with its prefix."""
        return self.visits[0].participant

    @property
    def ordered(self) -> bool:
        """Whether the order of `visits` is known to be that of time."""
        return self.dated or are_numbered([visit.session or "" for visit in self.visits])

    @property
    def inputs(self) -> list[Path]:
        """The scans and the user's masks, in the order of the visits."""
        return [path for visit in self.visits for path in visit.inputs]

    @property
    def store(self) -> Store:
        """The patient's share of the output folder."""
        return Store(self.out, self.participant)

    @property
    def table(self) -> Path:
        """Where the patient's fingerprints are, or will be."""
        return self.out / fingerprints_name(self.participant)

    @property
    def summary_files(self) -> tuple[str, str, str]:
        """The page, the table's dictionary and the table, which can be remade without the scans."""
        table = fingerprints_name(self.participant)
        return f"{self.participant}.html", table.removesuffix("tsv") + "json", table

    @property
    def timed(self) -> pd.Series:
        """`are_timed`, for each of `visits`."""
        return are_timed(self.clinical)

    @property
    def summary_digest(self) -> str:
        """Changes whenever `summary_files` would, the measures apart."""
        return digest_of(self.clinical.dropna(axis=1, how="all").to_csv(), self.synthetic)

    def table_digest(self, root: Path | None = None) -> str:
        """The SHA-256 of the patient's table, in the output folder or under `root`."""
        return file_digest((root or self.out) / fingerprints_name(self.participant)).sha256

    def digests(self) -> dict[str, FileDigest]:
        """Each input's digest by its name, in the order of the visits."""
        known = self.store.record().digests | self.hashed
        for path in self.inputs:
            self.hashed[path.name] = file_digest(path, known.get(path.name))
        return dict(self.hashed)

    def key(self) -> str:
        """Changes whenever this patient's images and measures would."""
        # Their order is that of the visits, on which new lesions depend.
        scans = {name: digest.sha256 for name, digest in self.digests().items()}
        visits = [(visit.session, len(visit.scans)) for visit in self.visits]
        return digest_of(self.recipe, scans, visits, self.ordered or len(visits) == 1)

    def is_current(self) -> bool:
        """Whether the images and measures are whole and up to date."""
        return bool(self.store.record().key) and self.store.holds(self.key(), self.summary_files)

    def was_measured(self) -> bool:
        """Whether the output folder has this very patient: one of these scans, if it can tell."""
        if not self.table.exists():
            return False
        earlier = {digest.sha256 for digest in self.store.record().digests.values()}
        return not earlier or any(digest.sha256 in earlier for digest in self.digests().values())


@dataclass(frozen=True)
class JobResult:
    """How a patient's job ended."""

    failures: dict[str, str] = field(default_factory=dict)
    """Why, by visit; or by patient, when the whole job broke down."""
    system_fault: bool = False
    """Whether a file could not be written."""
