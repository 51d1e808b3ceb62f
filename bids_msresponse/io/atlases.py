"""Atlases, templates and tractograms that the user names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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
from bids_msresponse.io.names import entities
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


def _templateflow(template: str, **query: object) -> list[Path]:
    """The finest matching file, downloaded if need be; none if there is no such file."""
    from templateflow import api  # It writes to the home folder on import.

    try:
        for path in sorted(
            api.ls(template, **query), key=lambda p: (int(entities(p).get("res", 0)), len(p.name))
        )[:1]:
            found = api.get(
                template,
                **query | {"resolution": entities(path).get("res") and int(entities(path)["res"])},
            )
            return [
                p for p in (found if isinstance(found, list) else [found]) if p.name == path.name
            ]
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"TemplateFlow could not give {template} ({error}). {OFFLINE}") from None
    return []


def template_files(name: str) -> list[Path]:
    """A TemplateFlow template's T1w and its brain mask."""
    image = {"extension": [".nii", ".nii.gz"], "atlas": None, "label": None}
    files = _templateflow(name, suffix="T1w", desc=None, **image)
    files += _templateflow(name, suffix="mask", desc="brain", **image)
    if len(files) < 2:
        raise InputError(
            f"TemplateFlow has no T1w and brain mask for {name}. Check the name. {OFFLINE}"
        )
    return files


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
        image = Path(atlas)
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
    from templateflow import api

    for space in sorted(
        api.templates(), key=lambda s: (s != DEFAULT_SPACE, not s.startswith("MNI152NLin2009"), s)
    ):
        for name in sorted(
            {entities(path).get("atlas", "") for path in api.ls(space, suffix="dseg")}
        ):
            if name.casefold() == atlas.casefold():
                images = _templateflow(
                    space, atlas=name, suffix="dseg", extension=[".nii", ".nii.gz"]
                )
                if images:
                    desc = entities(images[0]).get("desc")
                    for table in _templateflow(
                        space, atlas=name, desc=desc, suffix="dseg", extension=".tsv"
                    ):
                        return AtlasFiles(name, images[0], table, space)
    raise InputError(f"TemplateFlow has no atlas named {atlas} with a table of names. {OFFLINE}")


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
