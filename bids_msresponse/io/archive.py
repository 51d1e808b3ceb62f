"""The files of TemplateFlow's templates and atlases."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType

from bids_msresponse.errors import InputError
from bids_msresponse.io.images import read_volume
from bids_msresponse.io.names import entities, natural
from bids_msresponse.settings import DEFAULT_SPACE

OFFLINE = "Without a network, fill TEMPLATEFLOW_HOME beforehand."
IMAGE_EXTENSIONS = [".nii", ".nii.gz"]
# The archive spells CerebrA's table CerebA, a likeness of 0.923. HOCPA and HOCPAL have 0.909.
SAME_SPELLING = 0.92
# HOCPAL is HOCPA split into left and right, and its own table lacks 44 of the 96 names.
BILATERAL_ATLAS = {"HOCPAL": "HOCPA"}


@dataclass(frozen=True)
class AtlasFiles:
    """A label image and its table of names."""

    name: str
    """The value of `atlas-` in the outputs' file names."""
    title: str
    """As in the provenance. It includes a TemplateFlow variant, as in `HOCPAL:th25`."""
    image: Path
    table: Path
    space: str = DEFAULT_SPACE
    bilateral_table: Path | None = None
    """The table of the same regions before they were split into left and right."""


def _archive() -> ModuleType:
    from templateflow import api  # It writes to the home folder on import.

    return api


def _fineness(path: Path) -> tuple:
    """A sorting key: the smallest voxels first, and then the plainest name."""
    return natural(entities(path).get("res", "")), len(path.name), path.name


def _finest(template: str, **query: object) -> Path | None:
    """The matching image with the smallest voxels, downloaded if need be."""
    try:
        listed = _archive().ls(template, extension=IMAGE_EXTENSIONS, **query)
        if not listed:
            return None
        path = min(listed, key=_fineness)
        if not path.stat().st_size:  # The archive lists what it has not fetched as empty files.
            named = entities(path)
            resolution = int(named["res"]) if named.get("res", "").isdigit() else named.get("res")
            exact = query | {"resolution": resolution, "desc": named.get("desc")}
            _archive().get(template, **exact)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"TemplateFlow could not give {template} ({error}). {OFFLINE}") from None
    return path


def template_files(name: str) -> tuple[Path, Path]:
    """A TemplateFlow template's T1w and its brain mask."""
    head, mask = _finest(name, suffix="T1w"), _finest(name, suffix="mask", desc="brain")
    if not (head and mask):
        raise InputError(f"TemplateFlow has no T1w and brain mask for {name}. Check the name.")
    return head, mask


def midline_mm(space: str) -> float:
    """The x coordinate between a template's hemispheres, which not all templates put at 0."""
    if space == DEFAULT_SPACE:
        return 0.0
    mask = read_volume(template_files(space)[1])
    return float(mask.grid.points(mask.data > 0.5)[:, 0].mean())


def _tables(space: str) -> list[Path]:
    return _archive().ls(space, suffix="dseg", extension=".tsv")


def _table_of(atlas: str, variant: str | None, tables: list[Path]) -> Path | None:
    spellings = [entities(table).get("atlas", "") for table in tables]
    alike = get_close_matches(atlas, set(spellings), 1, SAME_SPELLING)
    for table, spelling in zip(tables, spellings, strict=True):
        if spelling in alike and entities(table).get("desc") in (None, variant):
            return table
    return None


def _variants(atlas: str) -> Iterator[AtlasFiles]:
    """Each image of an atlas that has a table, without fetching any. The default comes first."""

    def preference(space: str) -> tuple:
        return space != DEFAULT_SPACE, not space.startswith("MNI152NLin"), space

    for space in sorted(_archive().templates(), key=preference):
        listed = _archive().ls(space, suffix="dseg", extension=IMAGE_EXTENSIONS)
        images = [p for p in listed if entities(p).get("atlas", "").casefold() == atlas.casefold()]
        tables = _tables(space) if images and atlas else []
        for image in sorted(images, key=_fineness):
            name, variant = entities(image).get("atlas", ""), entities(image).get("desc")
            if table := _table_of(name, variant, tables):
                title = f"{name}:{variant}" if variant else name
                yield AtlasFiles(name, title, image, table, space)


def _find_variant(asked: str) -> AtlasFiles:
    atlas, _, variant = asked.partition(":")
    titles = set()
    for files in _variants(atlas):
        if not variant or files.title.casefold() == asked.casefold():
            return files
        titles.add(files.title)
    if titles:
        choices = ", ".join(sorted(titles, key=natural))
        raise InputError(f"TemplateFlow's {atlas} has no variant {variant}. Choose from {choices}.")
    raise InputError(
        f"TemplateFlow has no atlas named {atlas} with a table of names. Check the name."
    )


def archived_atlas(asked: str) -> AtlasFiles:
    """A TemplateFlow atlas, downloaded if need be.

    Parameters
    ----------
    asked
        `NAME` or `NAME:VARIANT`, in any letter case. A variant is the archive's `desc-` label.
    """
    files = _find_variant(asked)
    _finest(files.space, atlas=files.name, desc=entities(files.image).get("desc"), suffix="dseg")
    if bilateral := BILATERAL_ATLAS.get(files.name):
        files = replace(files, bilateral_table=_table_of(bilateral, None, _tables(files.space)))
    return replace(files, name=files.title.replace(":", "")) if ":" in asked else files
