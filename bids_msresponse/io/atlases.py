"""Atlases, templates and tractograms that the user names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType

import nibabel as nib
import numpy as np
from nibabel.streamlines.tractogram_file import DataError, HeaderError

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.deformable import Deformation, to_default_space
from bids_msresponse.imaging.disconnection import Streamlines
from bids_msresponse.imaging.parcellation import Atlas, Region, labels_by_tissue
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Grid, Volume, resample, sample
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.names import entities, natural
from bids_msresponse.io.tables import read_table
from bids_msresponse.settings import DEFAULT_ATLAS, DEFAULT_SPACE

MAX_LABEL = 65_535
MIN_SHARE_IN_BRAIN = 0.7
SIDE = re.compile(r"(?:^|_)(left|right|lh|rh|l|r)(?:_|$)")
OFFLINE = "Without a network, fill TEMPLATEFLOW_HOME beforehand."


@dataclass(frozen=True)
class AtlasFiles:
    name: str
    image: Path
    table: Path
    space: str = DEFAULT_SPACE


@dataclass(frozen=True, eq=False)
class Space:
    name: str
    grid: Grid
    to_default: Deformation | None = None


def _archive() -> ModuleType:
    from templateflow import api  # It writes to the home folder on import.

    return api


def _finest(template: str, **query: object) -> Path | None:
    """The matching image with the smallest voxels, downloaded if need be."""
    try:
        listed = _archive().ls(template, extension=[".nii", ".nii.gz"], **query)
        if not listed:
            return None
        path = min(listed, key=lambda p: (natural(entities(p).get("res", "")), len(p.name), p.name))
        if not path.stat().st_size:  # The archive lists what it has not fetched as empty files.
            named = entities(path)
            resolution = int(named["res"]) if named.get("res", "").isdigit() else named.get("res")
            _archive().get(
                template, **query | {"resolution": resolution, "desc": named.get("desc")}
            )
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"TemplateFlow could not give {template} ({error}). {OFFLINE}") from None
    return path


def template_files(name: str) -> tuple[Path, Path]:
    """A TemplateFlow template's T1w and its brain mask."""
    head, mask = _finest(name, suffix="T1w"), _finest(name, suffix="mask", desc="brain")
    if not (head and mask):
        raise InputError(f"TemplateFlow has no T1w and brain mask for {name}. Check the name.")
    return head, mask


def _archived_atlas(atlas: str) -> AtlasFiles:
    def preference(space: str) -> tuple:
        return space != DEFAULT_SPACE, not space.startswith("MNI152NLin"), space

    for space in sorted(_archive().templates(), key=preference):
        files = _archive().ls(space, suffix="dseg")
        tables = [path for path in files if path.suffix == ".tsv"]
        spelt = {entities(path).get("atlas", "") for path in files if path not in tables}
        name = next((name for name in spelt if name.casefold() == atlas.casefold()), None)
        # The archive spells CerebrA's table CerebA.
        alike = get_close_matches(
            name or "", [entities(t).get("atlas", "") for t in tables], 1, 0.92
        )
        if name and alike and (image := _finest(space, atlas=name, suffix="dseg")):
            for table in tables:
                named = entities(table)
                if named.get("atlas") == alike[0] and named.get("desc") in (
                    None,
                    entities(image).get("desc"),
                ):
                    return AtlasFiles(name, image, table, space)
    raise InputError(
        f"TemplateFlow has no atlas named {atlas} with a table of names. Check the name."
    )


def load_space(name: str) -> Space:
    if name == DEFAULT_SPACE:
        return Space(name, resources.template_t1w().grid)
    head, mask = template_files(name)
    t1w = read_volume(head)
    brain = t1w.holding(t1w.data * (resample(read_volume(mask), t1w.grid).data > 0.5))
    return Space(name, read_grid(head), to_default_space(brain, resources.template()))


def atlas_files(atlas: str) -> AtlasFiles | None:
    """None for the built-in atlas."""
    if atlas.casefold() == DEFAULT_ATLAS:
        return None
    if atlas.endswith((".nii", ".nii.gz")):
        image = Path(atlas).resolve()
        stem = image.name.removesuffix(".gz").removesuffix(".nii")
        tables = [
            image.with_name(f"{re.sub(p, '', stem)}.tsv") for p in ("^$", r"_?(res|space)-[^_]+")
        ]
        table = next(filter(Path.exists, tables), None)
        if not image.exists() or table is None:
            raise InputError(
                f"--atlas needs {image} and {tables[0].name} beside it, with index and name "
                "columns."
            )
        return AtlasFiles(
            re.sub(r"[^A-Za-z0-9]", "", entities(image).get("atlas", stem.removesuffix("_dseg"))),
            image,
            table,
        )
    return _archived_atlas(atlas)


def _key(name: str) -> str:
    words = re.sub(r"[^a-z0-9]+", "_", name.casefold()).strip("_")
    side = SIDE.search(words)
    return f"{SIDE.sub('_', words, 1).strip('_')}_{side[1][0].upper()}" if side else words


def region_names(table: Path) -> dict[int, str]:
    """By index. TemplateFlow's CerebrA table calls that column `label`, and has a `hemi` column."""
    rows = read_table(table, "name", lambda column: column == "index")
    index = rows.get("index", rows.get("label"))
    if index is None or not index.astype(str).str.fullmatch(r"\d+(\.0)?").all():
        raise InputError(f"{table.name} needs a whole number in an index column on every row.")
    names = rows["name"].fillna("region")
    if "hemi" in rows:
        names = (names + " " + rows["hemi"]).fillna(names)
    return {int(float(i)): name for i, name in zip(index, names, strict=True) if float(i) > 0}


def load_atlas(files: AtlasFiles | None) -> Atlas:
    if files is None:
        return resources.atlas()
    names, image, space = (
        region_names(files.table),
        read_volume(files.image),
        load_space(files.space),
    )
    if (
        np.nanmax(image.data) > MAX_LABEL
        or np.nanmax(np.abs(image.data - image.data.round())) > 0.01
    ):
        raise InputError(
            f"{files.image.name} is not a label image. Use whole numbers up to {MAX_LABEL}."
        )
    warp = space.to_default.backward if space.to_default else None
    labels = resample(image, GRID, warp, nearest=True).data.round()
    labels = np.where(np.isin(labels, list(names)), labels, 0).astype(np.uint16)
    tissue = resources.template_tissue()
    if not labels.any() or np.mean(tissue[labels > 0] > 0) < MIN_SHARE_IN_BRAIN / 2:
        raise InputError(
            f"{files.image.name} does not lie on the {DEFAULT_SPACE} brain. Register it first."
        )
    by_tissue = labels_by_tissue(labels, tissue)
    keys = {index: _key(names[index]) for index in np.unique(by_tissue)[1:].tolist()}
    fluid = set(np.unique(by_tissue[Tissue.VENTRICLE])) - set(
        np.unique(np.delete(by_tissue, Tissue.VENTRICLE, 0))
    )
    repeated = [key for key in keys.values() if not key or list(keys.values()).count(key) > 1]
    regions = [
        Region(i, names[i], f"{i}_{key}" if key in repeated else key, i in fluid)
        for i, key in keys.items()
    ]
    return Atlas(files.name, regions, Volume(labels, GRID.affine), by_tissue, files.image.name)


def read_tractogram(
    path: Path, lazily: bool = False
) -> nib.streamlines.tractogram_file.TractogramFile:
    try:
        return nib.streamlines.load(path, lazy_load=lazily)
    except (OSError, ValueError, TypeError, DataError, HeaderError) as error:
        raise InputError(f"{path} is not a readable .tck or .trk tractogram ({error}).") from None


def tractograms(paths: tuple[Path, ...]) -> Iterator[Streamlines]:
    """One at a time, so that many need no more memory than the largest."""
    if not paths:
        yield resources.tractogram()
    for path in paths:
        lines = read_tractogram(path).streamlines
        points = lines.get_data().astype(np.float32).reshape(-1, 3)
        inside = sample(resources.template().brain, points[::50])
        if not np.isfinite(points).all() or not len(inside) or inside.mean() < MIN_SHARE_IN_BRAIN:
            raise InputError(
                f"{path.name} does not lie in the {DEFAULT_SPACE} brain. Register it first."
            )
        yield Streamlines(points, np.array([len(line) for line in lines]))
