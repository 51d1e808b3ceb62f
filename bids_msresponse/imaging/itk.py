"""Handing images to ITK, and taking them back."""

import numpy as np
import SimpleITK as sitk

from bids_msresponse.imaging.volume import Volume

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def to_itk(volume: Volume) -> sitk.Image:
    """The same image for ITK, which reverses the array's axes and counts in LPS."""
    data = np.swapaxes(volume.data, 0, 2)
    image = sitk.GetImageFromArray(data, isVector=data.ndim == 4)
    affine = RAS_TO_LPS @ volume.affine
    spacing = volume.grid.spacing
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    return image


def itk_array(image: sitk.Image) -> np.ndarray:
    """An ITK image's values as (x, y, z) or (x, y, z, channel)."""
    return np.ascontiguousarray(np.swapaxes(sitk.GetArrayFromImage(image), 0, 2))
