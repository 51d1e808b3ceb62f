"""Slices through the template's grid, as JPEG pictures."""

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
CLOSE_UP_MM, CLOSE_UP_PIXELS = 50, 116
# In the template: from the cerebellum, through the deep nuclei and ventricles, to above them.
AXIAL_MM = (-30, -8, 8, 24, 38, 54)
SAGITTAL_MM, CORONAL_MM = -10, -18  # Both pass through the thalamus.


def _plane(corner: np.ndarray, down: np.ndarray, across: np.ndarray, shape: tuple) -> Grid:
    """Of (rows, columns) pixels, each a step of `down` or `across` in mm from the one before."""
    axes = np.column_stack([down, across, np.cross(down, across)])
    return Grid((*shape, 1), from_matvec(axes, corner.astype(float)))


def _planes() -> list[Grid]:
    """Each has rows from top to bottom, then columns. The patient's left is on the left."""
    x, y, z = PIXEL_MM * np.eye(3)
    narrow, wide = ((round(HEIGHT_MM / PIXEL_MM), round(mm / PIXEL_MM)) for mm in (160, 200))
    return [
        *(_plane(np.array([-80, 83, height]), -y, x, narrow) for height in AXIAL_MM),
        _plane(np.array([-80, CORONAL_MM, 105]), -z, x, narrow),
        _plane(np.array([SAGITTAL_MM, -117, 105]), -z, y, wide),
    ]


def close_up(volume: Volume, centre_mm: np.ndarray, warp: Volume) -> np.ndarray:
    """The axial slice around a (3,) point, as (row, column). The rest is as in `resample`."""
    x, y, _ = CLOSE_UP_MM / CLOSE_UP_PIXELS * np.eye(3)
    corner = centre_mm + CLOSE_UP_PIXELS / 2 * (y - x)
    return resample(volume, _plane(corner, -y, x, (CLOSE_UP_PIXELS,) * 2), warp).data[:, :, 0]


def side_by_side(pictures: list[np.ndarray]) -> np.ndarray:
    """Pictures of one height as one, with a white gap after each."""
    return np.hstack([np.pad(p, ((0, 0), (0, 2), (0, 0)), constant_values=1) for p in pictures])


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
    image = Image.fromarray((255 * picture).astype(np.uint8))
    image.save(buffer, "jpeg", quality=85, subsampling=0)
    return data_uri(buffer.getvalue(), "jpeg")
