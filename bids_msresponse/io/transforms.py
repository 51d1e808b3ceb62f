"""ITK's transform files, and where ITK places the scans that they are for."""

import errno
import os
import threading
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec

from bids_msresponse.imaging.itk import RAS_TO_LPS, to_itk
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.images import read_grid

ITK_VERSION = sitk.Version.ITKVersionString()
WARP_MM = 3.0  # ITK stores displacements in double precision; they are smooth at this scale.
SAME_PLACEMENT = 1e-4  # Two readings of one header differ by less, in any entry of the affine.
_WRITING = threading.Lock()  # HDF5 is not safe for two threads.


def _itk_path(path: Path) -> str:
    """The path as ITK takes it: in UTF-8, also where Python runs under an ASCII locale."""
    return os.fsencode(path).decode(errors="replace")


def world_to_itk(path: Path) -> np.ndarray:
    """The (4, 4) affine from where `read_grid` puts the file's voxels to where ITK does, in RAS mm.

    ITK prefers the qform unless the sform is orthogonal and of code 1, and the details have changed
    between its versions, so ITK itself is asked. The result is the identity where the two agree,
    and for a file that ITK cannot open.
    """
    reader = sitk.ImageFileReader()
    reader.SetFileName(_itk_path(path))
    warned = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # It warns of every sheared sform.
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return np.eye(4)
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(warned)
    axes = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * reader.GetSpacing()
    in_itk = RAS_TO_LPS @ from_matvec(axes[:3, :3], np.array(reader.GetOrigin()[:3]))
    difference = in_itk @ np.linalg.inv(read_grid(path).affine)
    return np.eye(4) if np.allclose(difference, np.eye(4), atol=SAME_PLACEMENT) else difference


def _itk_affine(matrix: np.ndarray) -> sitk.Transform:
    lps = RAS_TO_LPS @ matrix @ RAS_TO_LPS
    return sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist())


def _itk_warp(warp: Volume) -> sitk.Transform:
    warp = resample(warp, warp.grid.respaced(WARP_MM))
    in_lps = warp.with_data(warp.data * np.diag(RAS_TO_LPS)[:3])
    return sitk.DisplacementFieldTransform(to_itk(in_lps))


def write_transform(steps: tuple[np.ndarray | Volume, ...], path: Path) -> None:
    """Write the transform that applies `steps` to points in the order given.

    Each is a (4, 4) affine or an (x, y, z, 3) displacement field, in RAS mm. The extension of
    `path` gives the format: `.txt` holds one affine, and `.h5` anything.
    """
    parts = [_itk_warp(s) if isinstance(s, Volume) else _itk_affine(s) for s in reversed(steps)]
    whole = parts[0] if len(parts) == 1 else sitk.CompositeTransform(parts)
    try:
        with _WRITING:
            sitk.WriteTransform(whole, _itk_path(path))
    except RuntimeError as error:  # ITK's word for a full disk.
        raise OSError(errno.EIO, "The file could not be written", str(path)) from error
