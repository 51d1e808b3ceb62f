"""NIfTI files. nibabel reads every header, so the sform, then the qform, rules everywhere."""

import gzip
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.io.files import replacing

MAX_VOXELS = 300_000_000  # Twice a 0.5 mm scan with a 256 mm field of view.
MIN_EXTENT_MM, MAX_EXTENT_MM = 40, 1000
UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)


def _open(path: Path) -> nib.Nifti1Image:
    if not path.exists():
        raise ScanError(f"{path.name} is a link with no content. Fetch it, as with `datalad get`.")
    try:
        image = nib.load(path)
    except UNREADABLE as error:
        raise ScanError(f"{path.name} is not readable NIfTI ({error}). Convert it again.") from None
    if not isinstance(image, nib.Nifti1Image):
        raise ScanError(f"{path.name} is not a NIfTI image. Convert it to NIfTI.")
    return image


def read_grid(path: Path) -> Grid:
    """The file's own grid, from its header alone."""
    image = _open(path)
    shape = image.shape
    if len(shape) < 3 or np.prod(shape[3:]) > 1:
        raise ScanError(f"{path.name} has shape {shape}. Give a single 3D volume.")
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise ScanError(f"{path.name} has over {MAX_VOXELS:,} voxels. Crop or downsample it.")
    affine = np.array(image.affine)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise ScanError(f"{path.name} has no valid orientation in its header. Convert it again.")
    grid = Grid(shape[:3], affine)
    extent = grid.spacing * grid.shape
    if extent.min() < MIN_EXTENT_MM or extent.max() > MAX_EXTENT_MM:
        size = " x ".join(f"{mm:.0f}" for mm in extent)
        raise ScanError(f"{path.name} spans {size} mm, which is not a brain scan. Check the file.")
    return grid


def read_volume(path: Path) -> Volume:
    """The image in single precision, its axes reordered to lie nearest to RAS. NaN stays."""
    grid = read_grid(path)
    try:
        data = _open(path).get_fdata(dtype=np.float32).reshape(grid.shape)
    except (*UNREADABLE, TypeError) as error:
        raise ScanError(f"{path.name} is truncated or damaged ({error}). Copy it again.") from None
    order = orientations.io_orientation(grid.affine)
    return Volume(
        np.ascontiguousarray(orientations.apply_orientation(data, order)),
        grid.affine @ orientations.inv_ornt_aff(order, grid.shape),
    )


def write_volume(volume: Volume, path: Path, *, template_space: bool = False) -> None:
    data = volume.data.astype(np.uint8) if volume.data.dtype == bool else volume.data
    image = nib.Nifti1Image(data, volume.affine)
    code = "mni" if template_space else "scanner"
    image.set_sform(volume.affine, code)
    image.set_qform(volume.affine, code)
    image.header.set_xyzt_units("mm", "sec")
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(image.to_bytes(), compresslevel=2, mtime=0))
