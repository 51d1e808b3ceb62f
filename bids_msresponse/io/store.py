"""Replacing a set of outputs as a whole, so that a killed or failed run loses and mixes nothing.

New files are written to a staging folder and then renamed into place. A record lists what each
owner (a patient, or the group level) wrote: only the product's own files are ever deleted.
"""

import errno
import hashlib
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.settings import PRIVATE

ABSENT = "absent"
"""In place of the SHA-256 of a file that is not there."""


class FileDigest(NamedTuple):
    """A file's content, and the stamp that tells whether it has to be read again."""

    link_target: str
    size: int
    modified_ns: int
    sha256: str
    """`ABSENT` for a file that is not there."""


@dataclass(frozen=True)
class Record:
    """What an owner wrote, and from what. That of an owner who wrote nothing is empty."""

    key: str = ""
    """A digest of all that the files depend on; empty while they are being replaced."""
    files: list[str] = field(default_factory=list)
    """Relative to the output folder."""
    digests: dict[str, FileDigest] = field(default_factory=dict)
    """Each input's, by its name."""
    scans: dict[str, list[str]] = field(default_factory=dict)
    """By session, relative to the dataset."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why, by visit."""
    clinical: str = ""
    """A digest of the timing and covariates that the table and the page show."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Of `files`, in bytes, so that one that a copy cut short is noticed."""
    table: str = ""
    """The SHA-256 of a patient's table."""

    def predates(self, scan: Path) -> bool:
        """Whether the scan was since changed or removed."""
        known = self.digests[scan.name]
        return file_digest(scan, known).sha256 != known.sha256


_RECORD = TypeAdapter(Record)


def files_under(folder: Path) -> list[str]:
    """The paths of all files in a folder and its subfolders, relative to it."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def digest_of(*parts: object) -> str:
    """The SHA-256, in hexadecimal, of values whose `repr` is the same in every run."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path, known: FileDigest | None = None) -> FileDigest:
    """A file's digest. It is not read if its stamp is that of `known`.

    `known` also stands for an unchanged link whose content was dropped, as by DataLad.
    """
    target = path.readlink().name if path.is_symlink() else ""
    if not path.exists():
        if target and known and known.link_target == target:
            return known
        return FileDigest(target, 0, 0, ABSENT)
    stamp = target, path.stat().st_size, path.stat().st_mtime_ns
    if known and known[:-1] == stamp:
        return known
    with path.open("rb") as file:
        return FileDigest(*stamp, hashlib.file_digest(file, "sha256").hexdigest())


@dataclass(frozen=True)
class Store:
    """One owner's share of the output folder `out`: a patient's label, or `group`."""

    out: Path
    owner: str

    def _private(self, kind: str, extension: str = "") -> Path:
        return self.out / PRIVATE / kind / f"{self.owner}{extension}"

    @property
    def work(self) -> Path:
        """Where work files go by default."""
        return self._private("work")

    def record(self) -> Record:
        """The owner's record. One that is damaged is as good as none: the work is done again."""
        try:
            return _RECORD.validate_json(self._private("records", ".json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return Record()

    def save(self, record: Record) -> None:
        """Replace the owner's record."""
        write_json(asdict(record), self._private("records", ".json"))

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        """The sizes, in bytes, of those of these output files that exist."""
        return {n: path.stat().st_size for n in names if (path := self.out / n).exists()}

    def holds(self, key: str, but: Collection[str] = ()) -> bool:
        """Whether the outputs were made from `key`, and all are whole `but` for those named."""
        record = self.record()
        if record.key != key:
            return False
        found = self.sizes(record.files)
        return all(found.get(n) == size for n, size in record.sizes.items() if n not in but)

    def refuse_to_replace(self, inputs: Collection[Path], outputs: Iterable[str]) -> None:
        """Raise `InputError` if an input is, by any name or link, one of these output files."""
        for output in filter(Path.exists, (self.out / name for name in outputs)):
            if any(map(output.samefile, inputs)):
                raise InputError(
                    f"This run reads {output}, and would replace it. Give another output folder."
                )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while an owner's files change. The system frees it if its process dies.

        A marker file would outlive its process and hang the next run, so there is no fallback.
        """
        path = self._private("locks")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(path, fallback_to_soft=False).acquire()
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise InputError(
                f"The file system of {path.parent} has no locks (flock). Choose another output "
                "folder, or have it mounted with locks."
            ) from None
        with held:
            yield

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder in which to write the new outputs, on the same file system."""
        folder = self._private("staging")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(
        self,
        staged: Path,
        record: Record,
        seal: str,
        unrecorded: Collection[str] = (),
        keep: Collection[str] = (),
    ) -> None:
        """Move the files under `staged` into place, and delete the owner's other ones.

        Parameters
        ----------
        staged
            From `staging`.
        record
            What the files were made from.
        seal
            The file that is deleted first and comes last: with it, all is whole.
        unrecorded
            Earlier outputs that the record may lack.
        keep
            Earlier outputs that stay as they are.
        """
        new, old = files_under(staged), self.record()
        earlier, files = {*old.files, *unrecorded}, sorted({*new, *keep})
        self.save(replace(old, key="", files=sorted(earlier.union(files))))
        for name in (seal, *earlier.difference(files)):
            (self.out / name).unlink(missing_ok=True)
            with suppress(OSError):  # Only empty folders go, and never the output folder itself.
                for parent in Path(name).parents[:-1]:
                    (self.out / parent).rmdir()
        for name in sorted(new, key=lambda name: name == seal):
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(self.out / name)
        self.save(replace(record, files=files, sizes=self.sizes(files)))
