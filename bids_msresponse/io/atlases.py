"""An atlas that the user names: found, checked, and brought onto the working grid."""

import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.parcellation import Atlas, Region, labels_by_tissue
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.archive import AtlasFiles, archived_atlas, midline_mm
from bids_msresponse.io.atlas_names import (
    MatchedNames,
    completed_from_bilateral,
    match_names,
    read_names,
    region_key,
)
from bids_msresponse.io.images import read_volume
from bids_msresponse.io.names import entities
from bids_msresponse.io.spaces import load_space
from bids_msresponse.settings import DEFAULT_ATLAS, DEFAULT_SPACE

MAX_LABEL = 65_535  # Labels are stored in 16 bits.
WHOLE_NUMBER_TOLERANCE = 0.01  # Above the rounding of labels that were stored as scaled integers.
MIN_SHARE_IN_BRAIN = 0.35  # Low, because an unthresholded atlas spreads far beyond the brain.


def _own_files(image: Path) -> AtlasFiles:
    """The table has the image's name, with or without its `res-` and `space-`."""
    stem = image.name.removesuffix(".gz").removesuffix(".nii")
    stems = stem, re.sub(r"_?(res|space)-[^_]+", "", stem)
    table = next(filter(Path.exists, (image.with_name(f"{s}.tsv") for s in stems)), None)
    if not image.exists() or table is None:
        raise InputError(
            f"--atlas needs {image} and {stem}.tsv beside it, with index and name columns."
        )
    name = re.sub(r"[^A-Za-z0-9]", "", entities(image).get("atlas", stem.removesuffix("_dseg")))
    return AtlasFiles(name, name, image, table)


def _read_labels(path: Path) -> Volume:
    """As 16-bit integers. NaN and negative numbers are background."""
    image = read_volume(path)
    values = np.fmax(image.data, 0)
    whole = values.round()
    if values.max() > MAX_LABEL or np.abs(values - whole).max() > WHOLE_NUMBER_TOLERANCE:
        raise InputError(f"{path.name} is not a label image. Use whole numbers up to {MAX_LABEL}.")
    if not whole.any():
        raise InputError(f"{path.name} has no label but 0. Check the file.")
    return image.with_data(whole.astype(np.uint16))


def _matched_names(files: AtlasFiles, labels: Volume) -> MatchedNames:
    names = read_names(files.table)
    if files.bilateral_table:
        names = completed_from_bilateral(names, read_names(files.bilateral_table))
    where = f"{files.table.name} does not fit {files.image.name}."
    return match_names(names, labels, midline_mm(files.space), where)


def _onto_grid(files: AtlasFiles, labels: Volume) -> np.ndarray:
    """The labels on `GRID`. Those of another template are registered, which takes seconds."""
    to_default = load_space(files.space).to_default
    placed = resample(labels, GRID, to_default.backward if to_default else None, nearest=True).data
    tissue = resources.template_tissue()[placed > 0]
    if not placed.any() or np.mean(tissue != Tissue.OUTSIDE) < MIN_SHARE_IN_BRAIN:
        raise InputError(
            f"{files.image.name} does not lie on the {DEFAULT_SPACE} brain. Register it first."
        )
    return placed


def atlas_files(atlas: str) -> AtlasFiles | None:
    """The checked files for the value of `--atlas`; None for the built-in atlas.

    This needs no registration, so it is quick enough to run before any scan is processed.

    Raises
    ------
    InputError
        If the files are missing, the image is no label image, or the table does not fit it.
    """
    if atlas.casefold() == DEFAULT_ATLAS:
        return None
    own = atlas.endswith((".nii", ".nii.gz"))
    files = _own_files(Path(atlas).resolve()) if own else archived_atlas(atlas)
    labels = _read_labels(files.image)
    if files.space == DEFAULT_SPACE:
        _onto_grid(files, labels)
    renumbered = _matched_names(files, labels).renumbered
    # Measures that were named by the table as it is written must not be pooled with these.
    return replace(files, title=f"{files.title}:renumbered") if renumbered else files


def _regions(names: dict[int, str], by_tissue: np.ndarray) -> list[Region]:
    """The labels that stand for some tissue. One that stands for ventricle alone is fluid."""
    solid = set(np.unique(np.delete(by_tissue, Tissue.VENTRICLE, axis=0)).tolist())
    fluid = set(np.unique(by_tissue[Tissue.VENTRICLE]).tolist()) - solid
    keys = {label: region_key(names[label]) for label in sorted((solid | fluid) - {0})}
    uses = Counter(keys.values())
    return [
        Region(
            label, names[label], key if key and uses[key] == 1 else f"{label}_{key}", label in fluid
        )
        for label, key in keys.items()
    ]


@lru_cache(maxsize=1)  # For a worker's next patient, with the streamlines indexed on its labels.
def load_atlas(files: AtlasFiles | None) -> Atlas:
    """The atlas on the working grid, with each label tied to the tissue that it stands for."""
    if files is None:
        return resources.atlas()
    labels = _read_labels(files.image)
    names, placed = _matched_names(files, labels), _onto_grid(files, labels)
    by_tissue = labels_by_tissue(placed, resources.template_tissue())
    source = files.image.name
    if names.renumbered:
        source += f". {files.table.name} counts from 0, so 1 was added to its indices"
    if names.absent:
        source += f". Named, but not in the image: {', '.join(names.absent)}"
    regions = _regions(names.by_label, by_tissue)
    return Atlas(files.name, regions, Volume(placed, GRID.affine), by_tissue, source)
