"""The output folder as a BIDS derivatives dataset."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse import __version__
from bids_msresponse.imaging.lesion_courses import LesionCourse, Place
from bids_msresponse.imaging.parcellation import Atlas
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.files import write_json
from bids_msresponse.io.folders import NAME
from bids_msresponse.io.images import write_volume
from bids_msresponse.io.tables import write_table
from bids_msresponse.io.transforms import ITK_VERSION, write_transform
from bids_msresponse.settings import DEFAULT_SPACE

LESION_COLUMNS = {
    "lesion": {"Description": "The lesion's number, from the largest"},
    "place": {"Description": "Where it lies", "Levels": {p.value: p.value for p in Place}},
    **{axis: {"Description": f"Its centre in {DEFAULT_SPACE}", "Units": "mm"} for axis in "xyz"},
    "session_id": {"Description": "The visit's label"},
    "volume_ml": {"Description": "Its volume at the visit; 0 if it is not there", "Units": "mL"},
    "new_ml": {"Description": "The part that is new since the visit before", "Units": "mL"},
}


def write_atlas_files(out: Path, atlas: Atlas) -> None:
    """Write the atlas's table of regions and its description at the dataset's root."""
    regions = pd.DataFrame(
        [(r.index, r.name, r.key) for r in atlas.regions], columns=["index", "name", "measure"]
    )
    write_table(regions, out / f"atlas-{atlas.name}_dseg.tsv")
    about = {
        "Name": atlas.name,
        "Description": atlas.source,
        "License": "That of its source: see Description",
        "GeneratedBy": [{"Name": NAME, "Version": __version__}],
    }
    write_json(about, out / f"atlas-{atlas.name}_description.json")


def write_lesion_table(
    courses: list[LesionCourse], sessions: dict[str, str | None], path: Path
) -> None:
    """Write a row for each lesion at each visit, and its dictionary. `sessions` are by name."""
    rows = []
    for number, course in enumerate(courses, 1):
        lesion = number, course.place, *course.template_mm.round(1)
        for name, volume_ml in course.volumes_ml.items():
            rows.append((*lesion, sessions[name], volume_ml, course.new_ml[name]))
    write_table(pd.DataFrame(rows, columns=list(LESION_COLUMNS)).round(4), path)
    write_json(LESION_COLUMNS, path.with_suffix(".json"))


@dataclass(frozen=True)
class VisitWriter:
    """Writes one visit's files, each with its JSON sidecar.

    Attributes
    ----------
    root
        The folder that holds the `sub-*` folders.
    stem
        The start of each file's path within it, as `sub-01/ses-1/anat/sub-01_ses-1`.
    sources
        The BIDS URIs of the visit's scans.
    """

    root: Path
    stem: str
    sources: list[str]

    def _sidecar(self, name: str, description: str, **fields: object) -> None:
        about = {"Description": description, "Sources": self.sources} | fields
        write_json(about, self.root / f"{self.stem}_{name}.json")

    def image(
        self,
        name: str,
        volume: Volume,
        description: str,
        like: Path | None = None,
        **fields: object,
    ) -> None:
        """Write `<stem>_<name>.nii.gz`: on the grid of the scan `like`, or else of a template."""
        path = self.root / f"{self.stem}_{name}.nii.gz"
        write_volume(volume, path, template_space=like is None, like=like)
        self._sidecar(name, description, **fields)

    def transform(self, source: str, target: str, *steps: np.ndarray | Volume) -> None:
        """Write the ITK transform that resamples `source` images onto `target`.

        As in ITK, it maps target points to source points. `steps` are those of `write_transform`.
        """
        name = f"from-{source}_to-{target}_mode-image_xfm"
        self._sidecar(
            name,
            f"Resamples {source} images onto {target}. It is for the files in Sources and for this "
            f"visit's derivatives, each placed as ITK {ITK_VERSION} reads it.",
        )
        extension = "txt" if len(steps) == 1 else "h5"
        write_transform(steps, self.root / f"{self.stem}_{name}.{extension}")
