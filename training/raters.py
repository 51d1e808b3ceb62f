"""The raters' masks of the public MS data sets, and the visits that they were drawn on."""

from pathlib import Path

import numpy as np

from bids_msresponse.imaging.contrasts import CONTRASTS, FLAIR, T1W
from bids_msresponse.imaging.visit import Visit, prepare_visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume

LESIONS, VENTRICLES = "_label-L_mask.nii.gz", "_desc-ventricles_mask.nii.gz"
RATERS = "derivatives/expert"


def rated_visits(data: Path, datasets: str) -> list[str]:
    """Names such as `ms-thick-slice/sub-01/anat/sub-01`, in the data sets that match a pattern."""
    masks = sorted(data.glob(f"{datasets}/{RATERS}/**/*{LESIONS}"))
    paths = (mask.relative_to(data).as_posix() for mask in masks)
    return [path.replace(f"/{RATERS}", "").removesuffix(LESIONS) for path in paths]


def load_visit(data: Path, name: str, contrasts: tuple[str, ...] = (T1W, FLAIR)) -> Visit:
    """One of `rated_visits`, aligned and standardised."""
    paths = {
        contrast: data / f"{name}_{CONTRASTS[contrast].title}.nii.gz" for contrast in contrasts
    }
    return prepare_visit(
        {c: read_volume(p) for c, p in paths.items() if p.exists()}, resources.template()
    )


def rated_mask(data: Path, name: str, kind: str, visit: Visit) -> Volume:
    """The raters' `LESIONS` or `VENTRICLES`, from the FLAIR's world into the visit's space."""
    dataset, stem = name.split("/", 1)
    mask = read_volume(data / dataset / RATERS / f"{stem}{kind}")
    return mask.with_data(mask.data > 0).moved(np.linalg.inv(visit.to_file(FLAIR)))
