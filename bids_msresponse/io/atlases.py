"""An atlas that the user names."""

import re
from pathlib import Path

import numpy as np

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.parcellation import Atlas, Region, labels_by_tissue
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume, resample
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume
from bids_msresponse.io.names import entities
from bids_msresponse.io.spaces import AtlasFiles, archived_atlas, load_space
from bids_msresponse.io.tables import read_table
from bids_msresponse.settings import DEFAULT_ATLAS, DEFAULT_SPACE

MAX_LABEL, MAX_REGIONS = 65_535, 2_000
MIN_SHARE_IN_BRAIN = 0.35
SIDE = re.compile(r"(?:^|_)(left|right|lh|rh|l|r)(?:_|$)")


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
    return archived_atlas(atlas)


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
    if len(rows) > MAX_REGIONS:
        raise InputError(f"{table.name} has over {MAX_REGIONS:,} regions. Use a coarser atlas.")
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
    if not labels.any() or np.mean(tissue[labels > 0] > 0) < MIN_SHARE_IN_BRAIN:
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
