"""NIfTI files, as grids and volumes in RAS millimetres.

nibabel reads every header, so one rule holds everywhere: the sform places an image, or the qform
if the sform's code is 0. ITK has another rule, which `transforms.world_to_itk` bridges.
"""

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
MIN_EXTENT_MM, MAX_EXTENT_MM = 40, 1000  # Generous bounds on a scan of the head, along any axis.
SAME_GRID_MM = 0.01  # Above the rounding of a header's single precision.
UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)

# nifti1.h: the low three bits of `xyzt_units`. Any other code is read as millimetres, as in ITK.
SPACE_UNIT_BITS, MM_CODE = 0b111, 2
UNIT_MM = {1: 1000.0, MM_CODE: 1.0, 3: 0.001}
UNIT_NAMES = {1: "metres", MM_CODE: "millimetres", 3: "microns"}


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


def _unit_code(image: nib.Nifti1Image) -> int:
    code = int(image.header["xyzt_units"]) & SPACE_UNIT_BITS
    return code if code in UNIT_MM else MM_CODE


def _in_mm(affine: np.ndarray, image: nib.Nifti1Image) -> np.ndarray:
    """One of the image's affines, from the header's unit to millimetres."""
    mm = UNIT_MM[_unit_code(image)]
    return affine * np.array([[mm], [mm], [mm], [1]])


def _qform(image: nib.Nifti1Image) -> np.ndarray | None:
    """In the header's unit. None if it is unset or invalid, which a sound sform makes up for."""
    try:
        qform, _ = image.get_qform(coded=True)
    except (ValueError, HeaderDataError):
        return None
    return qform if qform is not None and np.isfinite(qform).all() else None


def read_grid(path: Path) -> Grid:
    """The file's own grid, in millimetres, from its header alone.

    Raises
    ------
    ScanError
        If the file is not one 3D volume of about a head's size, with a known orientation.
    """
    image = _open(path)
    shape = image.shape
    if len(shape) < 3 or np.prod(shape[3:]) > 1:
        raise ScanError(f"{path.name} has shape {shape}. Give a single 3D volume.")
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise ScanError(f"{path.name} has over {MAX_VOXELS:,} voxels. Crop or downsample it.")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise ScanError(
            f"{path.name} has no orientation: its qform and sform codes are both 0, so left and "
            "right are unknown. Convert a scan from DICOM again; give a mask or an atlas the "
            "header of the image that it was drawn on."
        )
    affine = _in_mm(image.affine, image)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise ScanError(f"{path.name} has no valid orientation in its header. Convert it again.")
    grid = Grid(shape[:3], affine)
    extent = grid.spacing * grid.shape
    if extent.min() < MIN_EXTENT_MM or extent.max() > MAX_EXTENT_MM:
        size = " x ".join(f"{mm:g}" for mm in extent.round(2))
        raise ScanError(
            f"{path.name} spans {size} mm, which is not a brain scan. Check the file, and that its "
            f"header is right to give lengths in {UNIT_NAMES[_unit_code(image)]} (xyzt_units)."
        )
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


def drawn_on(mask: Path, scan: Path) -> np.ndarray | None:
    """The (4, 4) affine from the mask's world to the scan's if they share a grid, else None.

    An editor built on ITK saves a mask where ITK put the scan, which may be by the scan's qform.
    """
    own, grid = read_grid(mask), read_grid(scan)
    if np.allclose(own.affine, grid.affine, atol=SAME_GRID_MM):
        return np.eye(4)
    image = _open(scan)
    if (qform := _qform(image)) is None or own.shape != grid.shape:
        return None
    by_qform = np.allclose(own.affine, _in_mm(qform, image), atol=SAME_GRID_MM)
    return grid.affine @ np.linalg.inv(own.affine) if by_qform else None


def _copy_geometry(source: nib.Nifti1Image, image: nib.Nifti1Image) -> None:
    """Give `image` both of the source's affines, their codes and their unit."""
    qform, sform_code = _qform(source), int(source.header["sform_code"])
    qform_code = 0 if qform is None else int(source.header["qform_code"])
    # A missing one is filled from the other: ITK opens no sheared image that lacks a qform.
    image.set_qform(qform if qform_code else source.affine, qform_code or sform_code)
    image.set_sform(source.affine, sform_code or qform_code)
    image.header.set_xyzt_units(_unit_code(source), "sec")


def write_volume(
    volume: Volume, path: Path, *, template_space: bool = False, like: Path | None = None
) -> None:
    """Write a `.nii.gz` file, whole or not at all. A mask is stored as 8-bit integers.

    Parameters
    ----------
    template_space
        Whether the header says that the world is MNI space, and not the scanner's.
    like
        A file on the volume's grid. Its qform, sform and unit are copied, so that every program
        lays the two over each other, whichever of those it heeds.
    """
    data = volume.data.astype(np.uint8) if volume.data.dtype == bool else volume.data
    image = nib.Nifti1Image(data, volume.affine)
    if like:
        _copy_geometry(_open(like), image)
    else:
        code = "mni" if template_space else "scanner"
        image.set_sform(volume.affine, code)
        image.set_qform(volume.affine, code)
        image.header.set_xyzt_units("mm", "sec")
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
