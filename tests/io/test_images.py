import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.volume import sample
from bids_msresponse.io.images import read_grid, read_volume

DATA = np.random.default_rng(0).random((8, 9, 10)).astype(np.float32)
AFFINE = np.diag([10.0, 10, 10, 1])


@pytest.mark.parametrize("seed", range(8))
def test_any_axis_order_gives_the_same_volume(tmp_path, seed):
    rng = np.random.default_rng(seed)
    affine = AFFINE + np.pad(rng.normal(0, 0.5, (3, 4)), ((0, 1), (0, 0)))
    image = nib.Nifti1Image(DATA, affine).as_reoriented(
        np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    )
    nib.save(nib.Nifti1Image(image.get_fdata()[..., None], image.affine), tmp_path / "scan.nii")
    volume = read_volume(tmp_path / "scan.nii")
    np.testing.assert_array_equal(volume.data, DATA)
    np.testing.assert_allclose(
        sample(volume, (affine @ [2, 3, 4, 1])[None, :3]), DATA[2, 3, 4], atol=1e-4
    )


@pytest.mark.parametrize(("sform_code", "x_mm"), [(1, 0), (0, 50)])
def test_the_sform_rules_unless_its_code_is_zero(tmp_path, sform_code, x_mm):
    image = nib.Nifti1Image(DATA, None)
    image.set_qform(nib.affines.from_matvec(AFFINE[:3, :3], [50, 0, 0]), 1)
    image.set_sform(AFFINE, sform_code)
    nib.save(image, tmp_path / "scan.nii")
    assert read_grid(tmp_path / "scan.nii").affine[0, 3] == x_mm


def test_truncated_and_oversized_images_are_refused(tmp_path):
    image = nib.Nifti1Image(DATA, AFFINE)
    (tmp_path / "short.nii").write_bytes(image.to_bytes()[:1000])
    image.header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(image.header.binaryblock + bytes(4))
    for name, message in (("short.nii", "truncated"), ("huge.nii", "voxels")):
        with pytest.raises(ScanError, match=message):
            read_volume(tmp_path / name)
