"""Replacing a set of outputs as a whole, so that a killed or failed run loses and mixes nothing.

New files are written to a staging folder and then renamed into place. A record lists what each
owner (a patient, or the group level) wrote: only listed files are ever deleted.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.settings import PRIVATE

ABSENT = "absent"


@dataclass(frozen=True)
class Record:
    key: str = ""
    """A digest of all that the files depend on; empty while they are being replaced."""
    files: list[str] = field(default_factory=list)
    digests: dict[str, list] = field(default_factory=dict)
    """Each input's `file_digest`, so that an untouched file is not read again."""
    scans: dict[str, list[str]] = field(default_factory=dict)
    """By session, relative to the dataset."""
    failures: dict[str, str] = field(default_factory=dict)
    clinical: str = ""
    """A digest of the timing and covariates that the table and the page show."""

    def predates(self, scan: Path) -> bool:
        """Whether the scan was since changed or removed."""
        known = self.digests[scan.name]
        return file_digest(scan, known)[-1] != known[-1]


def files_under(folder: Path) -> list[str]:
    """The paths of all files in a folder and its subfolders, relative to it."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path, known: list | None = None) -> list:
    """Link target, size, modification time and content digest; `known` stands if the rest agree.

    It also stands for an unchanged link whose content was dropped, as by DataLad.
    """
    target = path.readlink().name if path.is_symlink() else ""
    if not path.exists():
        return known if target and known and known[0] == target else [target, 0, 0, ABSENT]
    stamp = [target, path.stat().st_size, path.stat().st_mtime_ns]
    if known and known[:-1] == stamp:
        return known
    with path.open("rb") as file:
        return [*stamp, hashlib.file_digest(file, "sha256").hexdigest()]


@dataclass(frozen=True)
class Store:
    out: Path
    owner: str

    def _private(self, kind: str) -> Path:
        return self.out / PRIVATE / kind / self.owner

    @property
    def work(self) -> Path:
        return self._private("work")

    def record(self) -> Record:
        path = self._private("records").with_name(f"{self.owner}.json")
        return Record(**json.loads(path.read_bytes())) if path.exists() else Record()

    def save(self, record: Record) -> None:
        write_json(asdict(record), self._private("records").with_name(f"{self.owner}.json"))

    def holds(self, key: str) -> bool:
        record = self.record()
        return record.key == key and all((self.out / name).exists() for name in record.files)

    def refuse_to_replace(self, inputs: list[Path], outputs: list[str]) -> None:
        """Raise `InputError` if an input is, by any name or link, one of these output files."""
        for output in filter(Path.exists, (self.out / name for name in outputs)):
            if any(map(output.samefile, inputs)):
                raise InputError(
                    f"This run reads {output}, and would replace it. Give another output folder."
                )

    def lock(self) -> FileLock:
        """Held while an owner's files change. The system frees it if its process dies."""
        self._private("locks").parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._private("locks"))

    @contextmanager
    def staging(self) -> Iterator[Path]:
        folder = self._private("staging")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, staged: Path, record: Record, seal: str) -> None:
        """Move `staged` into place. `seal` goes first and comes last: with it, all is whole."""
        new = files_under(staged)
        old = self.record()
        self.save(replace(old, key="", files=sorted({*old.files, *new})))
        for name in (seal, *set(old.files) - set(new)):
            (self.out / name).unlink(missing_ok=True)
            with suppress(OSError):  # Only empty folders go, and never the output folder itself.
                for parent in Path(name).parents[:-1]:
                    (self.out / parent).rmdir()
        for name in sorted(new, key=lambda name: name == seal):
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(self.out / name)
        self.save(replace(record, files=new))
