import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.sampling import sample
from bids_msresponse.io.images import drawn_on, read_grid, read_volume, write_volume
from bids_msresponse.io.transforms import world_to_itk

DATA = np.random.default_rng(0).random((8, 9, 10)).astype(np.float32)
AFFINE = np.diag([10.0, 10, 10, 1])
MOVED = nib.affines.from_matvec(AFFINE[:3, :3], [-30, 20, 5])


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


def saved(path, sform=(AFFINE, 1), qform=(AFFINE, 1), unit="mm", kind=nib.Nifti1Image):
    image = kind(DATA, None)
    image.set_sform(*sform)
    image.set_qform(*qform)
    image.header.set_xyzt_units(unit, "sec")
    image.to_filename(path)
    return path


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_an_image_without_orientation_codes_is_refused_by_name(tmp_path, kind):
    path = saved(tmp_path / "scan.nii", (AFFINE, 0), (AFFINE, 0), kind=kind)
    with pytest.raises(ScanError, match="scan.nii .* both 0, so left and right are unknown"):
        read_volume(path)


@pytest.mark.parametrize("codes", [(1, 0), (0, 1)])
@pytest.mark.parametrize(("unit", "per_mm"), [("meter", 1e-3), ("micron", 1e3), ("unknown", 1)])
def test_lengths_are_read_in_the_headers_unit(tmp_path, unit, per_mm, codes):
    stored = np.diag([per_mm] * 3 + [1]) @ MOVED
    path = saved(tmp_path / "scan.nii", (stored, codes[0]), (stored, codes[1]), unit)
    np.testing.assert_allclose(read_volume(path).affine, MOVED, atol=1e-4)
    write_volume(read_volume(path), tmp_path / "copy.nii.gz", like=path)
    np.testing.assert_allclose(read_grid(tmp_path / "copy.nii.gz").affine, MOVED, atol=1e-4)


def test_a_unit_that_makes_no_head_of_the_image_is_named(tmp_path):
    with pytest.raises(ScanError, match="spans 80000 x .* in metres"):
        read_grid(saved(tmp_path / "scan.nii", unit="meter"))


def test_a_mask_saved_by_itk_lies_on_its_scan(tmp_path):
    scan = saved(tmp_path / "scan.nii", sform=(MOVED, 2))
    sitk.WriteImage(sitk.ReadImage(scan) > 0.5, tmp_path / "mask.nii")
    mask = read_volume(tmp_path / "mask.nii").moved(drawn_on(tmp_path / "mask.nii", scan))
    np.testing.assert_allclose(mask.affine, MOVED, atol=1e-4)
    assert drawn_on(saved(tmp_path / "other.nii", (MOVED + np.eye(4, k=3), 1)), scan) is None


def test_itk_opens_what_is_written_for_a_sheared_scan_that_it_cannot_open(tmp_path):
    scan = saved(tmp_path / "scan.nii", (AFFINE + np.eye(4, k=1), 2), (AFFINE, 0))
    write_volume(read_volume(scan), tmp_path / "copy.nii.gz", like=scan)
    assert sitk.ReadImage(tmp_path / "copy.nii.gz").GetSize() == DATA.shape
    np.testing.assert_array_equal(world_to_itk(scan), np.eye(4))


def test_an_invalid_qform_beside_a_sound_sform_stops_nothing(tmp_path):
    image = nib.Nifti1Image(DATA, MOVED)
    image.header["qform_code"], image.header["quatern_b"] = 1, 2
    image.to_filename(scan := tmp_path / "scan.nii")
    write_volume(read_volume(scan), tmp_path / "copy.nii.gz", like=scan)
    np.testing.assert_array_equal(nib.load(tmp_path / "copy.nii.gz").get_qform(), MOVED)
    assert drawn_on(saved(tmp_path / "mask.nii"), scan) is None
