"""The output folder as a BIDS derivatives dataset."""

import errno
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk

from bids_msresponse import __version__
from bids_msresponse.imaging.parcellation import Atlas
from bids_msresponse.imaging.volume import RAS_TO_LPS, Volume, resample, to_itk
from bids_msresponse.io.files import write_json
from bids_msresponse.io.folders import NAME
from bids_msresponse.io.images import write_volume
from bids_msresponse.io.tables import write_table

WARP_MM = 3.0  # ITK stores displacements in double precision; they are smooth at this scale.


def write_atlas_files(out: Path, atlas: Atlas) -> None:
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


def remove_unused_atlases(out: Path, current: str) -> None:
    for path in out.glob("atlas-*_description.json"):
        atlas = path.name.split("_")[0]
        if atlas == f"atlas-{current}":
            continue
        if NAME in path.read_text("utf-8") and not any(out.glob(f"sub-*/**/*_{atlas}_dseg.nii.gz")):
            path.unlink(missing_ok=True)
            (out / f"{atlas}_dseg.tsv").unlink(missing_ok=True)


def _itk_affine(matrix: np.ndarray) -> sitk.Transform:
    lps = RAS_TO_LPS @ matrix @ RAS_TO_LPS
    return sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist())


def _itk_warp(warp: Volume) -> sitk.Transform:
    warp = resample(warp, warp.grid.respaced(WARP_MM))
    return sitk.DisplacementFieldTransform(
        to_itk(warp.with_data(warp.data * np.diag(RAS_TO_LPS)[:3]))
    )


@dataclass(frozen=True)
class VisitWriter:
    """Writes one visit's files under `root`, each image with its sidecar."""

    root: Path
    stem: str
    sources: list[str]

    def image(self, name: str, volume: Volume, description: str, **fields: object) -> None:
        path = self.root / f"{self.stem}_{name}"
        write_volume(volume, Path(f"{path}.nii.gz"), template_space="space-" in name)
        write_json(
            {"Description": description, "Sources": self.sources} | fields, Path(f"{path}.json")
        )

    def transform(self, source: str, target: str, *steps: np.ndarray | Volume) -> None:
        """The transform that resamples `source` images onto `target`.

        As in ITK, it maps target points to source points; `steps` do that in the order given.
        """
        parts = [_itk_warp(s) if isinstance(s, Volume) else _itk_affine(s) for s in reversed(steps)]
        path = self.root / f"{self.stem}_from-{source}_to-{target}_mode-image_xfm"
        path.parent.mkdir(parents=True, exist_ok=True)
        whole, suffix = (
            (parts[0], "txt") if len(parts) == 1 else (sitk.CompositeTransform(parts), "h5")
        )
        try:
            sitk.WriteTransform(whole, f"{path}.{suffix}")
        except RuntimeError as error:  # ITK's word for a full disk.
            raise OSError(errno.EIO, "The file could not be written", f"{path}.{suffix}") from error
