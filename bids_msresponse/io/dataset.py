"""Finding a BIDS dataset's visits, and choosing their scans."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bids.layout import BIDSLayout, BIDSLayoutIndexer, Query

from bids_msresponse.errors import InputError, ScanError
from bids_msresponse.io.images import read_grid
from bids_msresponse.io.names import entities, natural, visit_stem

SUFFIXES = {"t1w": "T1w", "flair": "FLAIR"}
EXTENSIONS = [".nii", ".nii.gz"]
LOCALISER = re.compile(r"^loc$|locali[sz]er|scout|survey", re.I)
NATIVE_SPACES = (None, "orig", "T1w", "FLAIR", "native", "individual", "anat")


@dataclass(frozen=True)
class VisitFiles:
    participant: str
    session: str | None
    """Both with their prefix, as `sub-01` and `ses-1`."""
    t1w: Path | None
    flair: Path | None
    lesions: Path | None = None

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.participant, self.session)))

    @property
    def stem(self) -> str:
        return visit_stem(self.participant, self.session)

    @property
    def scans(self) -> dict[str, Path]:
        return {kind: path for kind, path in (("t1w", self.t1w), ("flair", self.flair)) if path}

    @property
    def inputs(self) -> list[Path]:
        return [path for path in (self.t1w, self.flair, self.lesions) if path]


def _filters(path: Path | None) -> dict[str, dict]:
    """fMRIPrep's format: null means that an entity is absent, and "*" that it is present."""
    if path is None:
        return {}
    try:
        return {
            kind.lower(): {
                k: Query.NONE if v is None else Query.ANY if v == "*" else v
                for k, v in wanted.items()
            }
            for kind, wanted in json.loads(path.read_bytes()).items()
        }
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(
            f'{path} is not a filter file ({error}). Write {{"t1w": {{...}}, "flair": {{...}}}}.'
        ) from None


def _index(root: Path, participants: list[str]) -> BIDSLayout:
    """Of these patients' anatomical scans only: indexing all of a large dataset takes minutes."""
    wanted = "|".join(map(re.escape, participants))
    others = re.compile(
        rf"^/(?!({wanted})(/ses-[^/]+)?(/anat(/sub-[^/]+_(T1w|FLAIR)\.nii(\.gz)?)?)?$)."
    )
    indexer = BIDSLayoutIndexer(validate=False, ignore=[others], index_metadata=False)
    return BIDSLayout(root, validate=False, indexer=indexer, config="bids")


def _voxel_ml(path: Path) -> float:
    try:
        return read_grid(path).voxel_ml
    except ScanError:
        return np.inf


def _choose(candidates: dict[str | None, list[Path]]) -> dict[str | None, Path]:
    """One scan per session: the kind that most visits have, unenhanced, finest, the last run."""

    def kind(path: Path) -> tuple:
        return tuple((k, v) for k, v in entities(path).items() if k not in ("sub", "ses", "run"))

    visits_with = Counter(k for paths in candidates.values() for k in set(map(kind, paths)))
    finest: dict[tuple, float] = defaultdict(lambda: np.inf)
    if any(len(paths) > 1 for paths in candidates.values()):
        for path in (path for paths in candidates.values() for path in paths):
            finest[kind(path)] = min(finest[kind(path)], _voxel_ml(path))

    def merit(path: Path) -> tuple:
        k, usable = kind(path), np.isfinite(_voxel_ml(path))
        return usable, visits_with[k], "ce" not in dict(k), -finest[k], k, natural(path.name)

    return {
        s: max(paths, key=merit) if len(paths) > 1 else paths[0] for s, paths in candidates.items()
    }


def _lesion_mask(folder: Path, stem: str) -> Path | None:
    found = {
        path.name.removesuffix(".gz"): path
        for path in sorted((folder / stem).parent.glob(f"{Path(stem).name}_*mask.nii*"))
        if entities(path).get("label") == "L" and entities(path).get("space") in NATIVE_SPACES
    }
    if len(found) > 1:
        raise InputError(
            f"{folder} has several lesion masks for one visit: {', '.join(found)}. Keep one."
        )
    return next(iter(found.values()), None)


def find_visits(
    root: Path, participants: list[str], filter_file: Path | None = None, masks: Path | None = None
) -> dict[str, list[VisitFiles]]:
    """Each patient's visits, in the natural order of their labels."""
    layout, filters = _index(root, participants), _filters(filter_file)
    found: dict = defaultdict(lambda: {kind: defaultdict(list) for kind in SUFFIXES})
    for kind, suffix in SUFFIXES.items():
        query = {"suffix": suffix, "extension": EXTENSIONS} | filters.get(kind, {})
        try:
            paths = map(Path, layout.get(return_type="filename", **query))
        except ValueError as error:
            raise InputError(f"{filter_file} cannot be applied: {error}") from None
        for path in paths:
            named = entities(path)
            if named.get("part", "mag") == "mag" and not LOCALISER.search(named.get("acq", "")):
                participant, folder, *_ = path.relative_to(root).parts
                found[participant][kind][folder if folder != "anat" else None].append(path)
    visits = {}
    for participant in participants:
        t1w, flair = (_choose(found[participant][kind]) for kind in SUFFIXES)
        visits[participant] = [
            VisitFiles(
                participant,
                s,
                t1w.get(s),
                flair.get(s),
                masks and _lesion_mask(masks, visit_stem(participant, s)),
            )
            for s in sorted(t1w | flair, key=lambda session: natural(session or ""))
        ]
    return visits
