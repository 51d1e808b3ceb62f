"""Written images and transforms, for a patient who is the template in a known position."""

from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from bids_msresponse.imaging.affine_fit import Alignment, affine_from
from bids_msresponse.imaging.anatomy import Anatomy
from bids_msresponse.imaging.change import NO_CHANGE
from bids_msresponse.imaging.nonrigid import Deformation
from bids_msresponse.imaging.parcellation import Parcellation
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.template import COARSE_GRID
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.io import resources
from bids_msresponse.io.spaces import Space
from bids_msresponse.workflows.export import export_visit
from tests.helpers import dice

TO_T1W, T1W_TO_FLAIR = affine_from(np.array([5.0, -9, 7, 6, 0, 3])), affine_from(np.full(6, 4.0))
ELSEWHERE = {"t1w": affine_from(np.full(6, -12.0)), "flair": affine_from(np.full(6, 9.0))}


def write_scan(path, scan, qform, sform_code, unit):
    scale = np.diag([{"mm": 1, "meter": 1e-3, "micron": 1e3}[unit]] * 3 + [1])
    image = nib.Nifti1Image(scan.data, None)
    image.set_sform(scale @ scan.affine, sform_code)
    image.set_qform(scale @ qform @ scan.affine, 1)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)


@pytest.fixture(scope="module", params=[(2, "mm"), (1, "mm"), (2, "meter"), (1, "micron")], ids=str)
def exported(request, tmp_path_factory):
    """The scans' qforms lie elsewhere than their sforms. The lesion mask is the whole brain."""
    folder, template = tmp_path_factory.mktemp("exported"), resources.template()
    scans = {"t1w": folder / "T1w.nii", "flair": folder / "FLAIR.nii"}
    for kind, pose in (("t1w", TO_T1W), ("flair", T1W_TO_FLAIR @ TO_T1W)):
        write_scan(scans[kind], template.t1w.moved(pose), ELSEWHERE[kind], *request.param)
    both = dict.fromkeys(scans, template.t1w.moved(TO_T1W))
    visit = Visit(both, TO_T1W, {"flair": Alignment(T1W_TO_FLAIR, 1.0)})
    fitted = FittedVisit(visit, Quality(), TO_T1W, lesions=template.brain)
    anatomy = Anatomy(None, template.brain, Deformation(*[NO_CHANGE.deformation] * 2), 1.0)
    export_visit(
        SimpleNamespace(dataset=folder, threads=1, settings=SimpleNamespace(disconnection="share")),
        folder,
        SimpleNamespace(name="visit", stem="out", scans=scans, lesions=None),
        Patient(anatomy, Parcellation(template.brain, None), {"visit": fitted}),
        SimpleNamespace(voxels=template.t1w),
        SimpleNamespace(name="a"),
        Space("T", COARSE_GRID),
        template.brain,
    )
    return folder


def in_itk(folder, source, target, transform=None):
    """The Dice of two images' brains, after ITK has resampled the first onto the second."""
    source, target = (sitk.ReadImage(folder / name, sitk.sitkFloat32) for name in (source, target))
    transform = sitk.ReadTransform(folder / transform) if transform else sitk.Transform()
    moved = sitk.Resample(source, target, transform, sitk.sitkNearestNeighbor)
    return dice(*(sitk.GetArrayFromImage(image) > 0.1 for image in (moved, target)))


def test_in_itk_the_transforms_fit_the_raw_scans(exported):
    standard = "out_space-T_atlas-a_dseg.nii.gz"
    for source, target, transform in [
        ("T1w.nii", standard, "out_from-T1w_to-T_mode-image_xfm.h5"),
        (standard, "T1w.nii", "out_from-T_to-T1w_mode-image_xfm.h5"),
        ("FLAIR.nii", "T1w.nii", "out_from-FLAIR_to-T1w_mode-image_xfm.txt"),
        ("T1w.nii", "FLAIR.nii", "out_from-T1w_to-FLAIR_mode-image_xfm.txt"),
    ]:
        assert in_itk(exported, source, target, transform) > 0.999, transform


def test_masks_lie_on_their_scans_both_in_itk_and_in_nibabel(exported):
    for mask, scan in [
        ("out_desc-brain_mask.nii.gz", "T1w.nii"),
        ("out_label-L_mask.nii.gz", "FLAIR.nii"),
    ]:
        assert in_itk(exported, mask, scan) > 0.999
        written, raw = nib.load(exported / mask), nib.load(exported / scan)
        np.testing.assert_array_equal(written.affine, raw.affine)
        assert written.header.get_xyzt_units()[0] == raw.header.get_xyzt_units()[0]
