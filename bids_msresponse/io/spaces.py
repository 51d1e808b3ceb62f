"""Templates and atlases from TemplateFlow, and the way from each to the default template."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.deformable import Deformation, to_default_space
from bids_msresponse.imaging.volume import Grid, resample
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.names import entities, natural
from bids_msresponse.settings import DEFAULT_SPACE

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


def archived_atlas(atlas: str) -> AtlasFiles:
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
    brain = t1w.with_data(t1w.data * (resample(read_volume(mask), t1w.grid).data > 0.5))
    return Space(name, read_grid(head), to_default_space(brain, resources.template()))
