"""Strips of slices through the template's grid, as JPEG pictures."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from nibabel.affines import from_matvec
from PIL import Image
from scipy import ndimage

from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.reports.page import data_uri

PIXEL_MM = 0.8
HEIGHT_MM = 200
# In the template: from the cerebellum, through the deep nuclei and ventricles, to above them.
AXIAL_MM = (-30, -8, 8, 24, 38, 54)
SAGITTAL_MM, CORONAL_MM = -10, -18  # Both pass through the thalamus.


def _planes() -> list[Grid]:
    """Each has rows from top to bottom, then columns. The patient's left is on the left."""
    x, y, z = np.eye(3)

    def plane(corner: tuple, down: np.ndarray, across: np.ndarray, width_mm: int) -> Grid:
        axes = PIXEL_MM * np.column_stack([down, across, np.cross(down, across)])
        return Grid(
            (round(HEIGHT_MM / PIXEL_MM), round(width_mm / PIXEL_MM), 1),
            from_matvec(axes, np.array(corner, float)),
        )

    axial = [plane((-80, 83, height), -y, x, 160) for height in AXIAL_MM]
    return [
        *axial,
        plane((-80, CORONAL_MM, 105), -z, x, 160),
        plane((SAGITTAL_MM, -117, 105), -z, y, 200),
    ]


def strip(volume: Volume, warp: Volume | None = None, nearest: bool = False) -> np.ndarray:
    """The slices side by side, as (row, column). The arguments are those of `resample`."""
    return np.hstack(
        [resample(volume, plane, warp, nearest=nearest).data[:, :, 0] for plane in _planes()]
    )


def grey(values: np.ndarray, white: float) -> np.ndarray:
    """(row, column) values as a picture, (row, column, RGB) from 0 to 1, with `white` as 1."""
    return np.repeat(np.clip(values / white, 0, 1)[..., None], 3, axis=-1)


def outlined(picture: np.ndarray, mask: np.ndarray, colour: str) -> np.ndarray:
    """The picture with a line just outside the (row, column) `mask`."""
    edge = ndimage.binary_dilation(mask) & ~mask
    return np.where(edge[..., None], to_rgb(colour), picture)


def tinted(
    picture: np.ndarray, values: np.ndarray, colormap: str, opacity: np.ndarray
) -> np.ndarray:
    """The picture under colours. `values` and `opacity` are (row, column), from 0 to 1."""
    return picture + opacity[..., None] * (colormaps[colormap](values)[..., :3] - picture)


def jpeg(picture: np.ndarray) -> str:
    """The picture as a data URI. Colour keeps its full resolution, for the thin outlines."""
    buffer = io.BytesIO()
    Image.fromarray((255 * picture).astype(np.uint8)).save(
        buffer, "jpeg", quality=85, subsampling=0
    )
    return data_uri(buffer.getvalue(), "jpeg")
