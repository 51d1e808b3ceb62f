"""Finding a BIDS dataset's visits, and choosing their scans."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bids.layout import BIDSLayout, BIDSLayoutIndexer, Query

from bids_msresponse.errors import InputError, ScanError
from bids_msresponse.imaging.contrasts import CONTRASTS, FLAIR, T1W, is_spare
from bids_msresponse.io.images import read_grid
from bids_msresponse.io.names import (
    EXTENSIONS,
    NO_SCAN,
    SUFFIXES,
    anatomical_images,
    entities,
    natural,
    scan_kind,
    suffix,
    visit_stem,
)
from bids_msresponse.io.scans import Scan
from bids_msresponse.io.sidecars import Sidecars

LOCALISER = re.compile(r"^loc$|locali[sz]er|scout|survey", re.I)
NATIVE_SPACES = (None, "orig", "T1w", "FLAIR", "native", "individual", "anat")
SAME_VOXEL = 1.05  # Two reconstructions of one scan differ by less, from rounding in the header.
WORST_TO_BEST_CORRECTION = ("no", "unknown", "2d", "yes", "3d")


@dataclass(frozen=True)
class Visit:
    """A patient's session, both labels with their prefix, as `sub-01` and `ses-1`."""

    participant: str
    session: str | None

    @property
    def name(self) -> str:
        """As messages give it: `sub-01 ses-1`."""
        return " ".join(filter(None, (self.participant, self.session)))


@dataclass(frozen=True)
class SkippedVisit(Visit):
    """A visit that has images, but none that is measured."""

    reason: str
    """Such as `the filter file rejects its scans`. It holds no label and no path."""


@dataclass(frozen=True)
class VisitFiles(Visit):
    """The scans chosen for a visit, at least one, and the user's lesion mask if any."""

    scans: dict[str, Path]
    """By contrast, in the order of `CONTRASTS`."""
    lesions: Path | None = None

    @property
    def stem(self) -> str:
        """The start of the paths of the visit's files, within a dataset."""
        return visit_stem(self.participant, self.session)

    @property
    def inputs(self) -> list[Path]:
        """Every image that its measures depend on."""
        return [*self.scans.values(), *filter(None, [self.lesions])]

    @property
    def spare(self) -> list[Path]:
        """The scans without which the visit goes on, if they are unfit."""
        first = next(iter(self.scans))
        return [path for contrast, path in self.scans.items() if is_spare(contrast, first)]

    def joined(self, other: "VisitFiles") -> "VisitFiles":
        """With another session's scans, which are of other contrasts."""
        both = other.scans | self.scans
        scans = {contrast: both[contrast] for contrast in CONTRASTS if contrast in both}
        return VisitFiles(self.participant, self.session, scans, self.lesions or other.lesions)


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
    scan = rf"sub-[^/]+_({'|'.join(SUFFIXES)})\.nii(\.gz)?"
    others = re.compile(rf"^/(?!({wanted})(/ses-[^/]+)?(/anat(/{scan})?)?$).")
    indexer = BIDSLayoutIndexer(validate=False, ignore=[others], index_metadata=False)
    return BIDSLayout(root, validate=False, indexer=indexer, config="bids")


def _voxel_ml(path: Path) -> float:
    try:
        return read_grid(path).voxel_ml
    except ScanError:
        return np.inf


def _is_measurable(path: Path) -> bool:
    """Whether its name is that of a magnitude image in a known contrast, and no localiser."""
    named = entities(path)
    whole = named.get("part", "mag") == "mag" and not LOCALISER.search(named.get("acq", ""))
    return whole and suffix(path) in SUFFIXES


def _session(root: Path, image: Path) -> str | None:
    folder = image.relative_to(root).parts[1]
    return folder if folder.startswith("ses-") else None


def _described(sidecars: Sidecars, path: Path) -> Scan:
    try:
        return sidecars.read(path)
    except InputError:  # Reported later, if this scan is the one chosen.
        return Scan(path, {})


def _choose(candidates: dict[str | None, list[Path]], sidecars: Sidecars) -> dict[str | None, Path]:
    """One of a patient's scans of one contrast for each session.

    A change of kind between visits looks like a change in the brain, so being like the other
    visits' scans counts before being the better scan.
    """
    if all(len(paths) == 1 for paths in candidates.values()):
        return {session: paths[0] for session, paths in candidates.items()}
    scans = {path: _described(sidecars, path) for paths in candidates.values() for path in paths}
    voxel_ml = {path: _voxel_ml(path) for path in scans}

    def enhanced(path: Path) -> bool:
        return scans[path].contrast_agent == "yes"

    def kind(path: Path) -> tuple:
        scan = scans[path]
        named = suffix(path), scan_kind(path)
        return named, enhanced(path), scan.is_reformat, scan.gradient_correction

    def visits_sharing(trait: Callable[[Path], Hashable]) -> Callable[[Path], int]:
        visits = Counter(t for paths in candidates.values() for t in set(map(trait, paths)))
        return lambda path: visits[trait(path)]

    finest: dict[tuple, float] = defaultdict(lambda: np.inf)
    for path in scans:
        finest[kind(path)] = min(finest[kind(path)], voxel_ml[path])
    # Each merit breaks the ties of those before it, and the size of the voxels breaks theirs.
    merits: list[Callable] = [
        lambda path: np.isfinite(voxel_ml[path]),
        *map(visits_sharing, (suffix, enhanced, scan_kind, kind)),
        lambda path: suffix(path) != "UNIT1",
        lambda path: not enhanced(path),
        lambda path: not scans[path].is_reformat,
    ]

    def best(paths: list[Path]) -> Path:
        for merit in merits:
            most = max(map(merit, paths))
            paths = [path for path in paths if merit(path) == most]
        smallest = min(finest[kind(path)] for path in paths)
        return max(
            (path for path in paths if finest[kind(path)] <= SAME_VOXEL * smallest),
            key=lambda path: (
                WORST_TO_BEST_CORRECTION.index(scans[path].gradient_correction),
                -scans[path].echo,
                scans[path].contrast_agent == "no",
                scan_kind(path),
                natural(path.name),
            ),
        )

    return {session: best(paths) for session, paths in candidates.items()}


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
    """Each patient's visits that have a scan to measure, with one of each contrast chosen.

    Parameters
    ----------
    root
        The BIDS dataset.
    participants
        Names of its `sub-*` folders.
    filter_file
        A JSON file of the entities that scans must have, in fMRIPrep's format.
    masks
        A folder of the user's lesion masks, laid out as the dataset is.

    Returns
    -------
    dict
        For each of `participants`, the visits in the natural order of their labels, or none.
        `skipped_visits` accounts for the rest.
    """
    layout, filters, sidecars = _index(root, participants), _filters(filter_file), Sidecars(root)
    found: dict = defaultdict(lambda: {contrast: defaultdict(list) for contrast in CONTRASTS})
    rejected = set()
    for contrast in CONTRASTS:
        suffixes = [name for name, own in SUFFIXES.items() if own == contrast]
        query = {"suffix": suffixes, "extension": list(EXTENSIONS), "return_type": "filename"}
        try:
            paths = set(map(Path, layout.get(**query | filters.get(contrast, {}))))
        except ValueError as error:
            raise InputError(f"{filter_file} cannot be applied: {error}") from None
        for path in filter(_is_measurable, sorted(paths)):
            found[path.relative_to(root).parts[0]][contrast][_session(root, path)].append(path)
        for path in set(map(Path, layout.get(**query))) - paths if contrast in filters else ():
            rejected.add((path.relative_to(root).parts[0], _session(root, path)))
    visits: dict[str, list[VisitFiles]] = {participant: [] for participant in participants}
    for participant, own in visits.items():
        chosen = {name: _choose(found[participant][name], sidecars) for name in CONTRASTS}
        for session in sorted(set().union(*chosen.values()), key=lambda s: natural(s or "")):
            scans = {name: paths[session] for name, paths in chosen.items() if session in paths}
            # A filter that turns a visit's T1w and FLAIR away is not undone by its other scans.
            if (participant, session) not in rejected or scans.keys() & {T1W, FLAIR, *filters}:
                mask = masks and _lesion_mask(masks, visit_stem(participant, session))
                own.append(VisitFiles(participant, session, scans, mask))
    return visits


def skipped_visits(
    root: Path, participant: str, found: Collection[VisitFiles] | None = None
) -> list[SkippedVisit]:
    """A patient's visits that have images but are not measured, each with the reason.

    Parameters
    ----------
    root, participant
        The BIDS dataset, and the name of the patient's folder in it.
    found
        What `find_visits` gave for this patient. Without it, the visits that only the filter
        file rejects are not returned.
    """
    images, patient = defaultdict(list), root / participant
    for image in anatomical_images(patient):
        images[_session(root, image)].append(image)
    sessions = {_session(root, image) for image in patient.glob("ses-*/*/sub-*.nii*")}
    skipped = []
    for session in sorted(sessions | images.keys(), key=lambda label: natural(label or "")):
        suffixes = sorted(set(map(suffix, images[session])))
        if any(map(_is_measurable, images[session])):
            if found is None or any(visit.session == session for visit in found):
                continue
            reason = "the filter file rejects its scans"
        elif set(suffixes) & set(SUFFIXES):
            reason = "its scans are all localisers, or are not magnitude images"
        else:
            others = ", ".join(name for name in suffixes if re.fullmatch(r"[A-Za-z]\w{,9}", name))
            reason = NO_SCAN + (f", only {others}" if others else "")
        skipped.append(SkippedVisit(participant, session, reason))
    return skipped
