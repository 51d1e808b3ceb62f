import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_msresponse.errors import ScanError
from bids_msresponse.imaging.affine_fit import affine_from
from bids_msresponse.imaging.intensity import zero_background
from bids_msresponse.imaging.quality import screen_visit
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template_alignment import align_to_template
from bids_msresponse.imaging.visit import Visit, prepare_visit
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.io import resources
from bids_msresponse.simulate.acquisition import add_bias_and_noise, slab_average

CORNERS = np.array([[-50, -70, 0], [50, -70, 40], [0, 40, 20]])


def thick(scan, axis=2):
    sliced = slab_average(scan, np.where(np.arange(3) == axis, 6.0, 1.5), np.eye(4))
    return add_bias_and_noise(sliced, 0.1, 0.01, np.random.default_rng(0))


def test_resampling_matches_scipy():
    volume = Volume(np.random.default_rng(0).random((20, 21, 22), np.float32), np.eye(4))
    grid = Grid((6, 7, 8), affine_from(np.array([5.0, 5, 5, 6, -4, 3]), np.zeros(3)))
    expected = ndimage.affine_transform(volume.data, grid.affine, output_shape=grid.shape, order=1)
    np.testing.assert_allclose(resample(volume, grid).data, expected, atol=1e-5)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: np.where(x > 0, x, np.nan),
        lambda x: np.where(x > 0, x, -1000),
        lambda x: x + 300,
        lambda x: x - 1024,
    ],
)
def test_any_background_becomes_zero(spoil):
    ball = np.linalg.norm(np.indices((28, 28, 28)) - 13.5, axis=0) < 10
    clean = (ball * np.random.default_rng(0).uniform(5, 900, ball.shape)).astype(np.float32)
    np.testing.assert_allclose(
        zero_background(Volume(spoil(clean), np.eye(4))).data, clean, atol=1e-3
    )


def test_loud_noise_in_the_air_goes_and_the_head_stays(phantom):
    """As on MP2RAGE's UNIT1, where air is as bright as grey matter."""
    clean = thick(phantom.t1w)
    air, brain = clean.data == 0, resample(phantom.tissue, clean.grid, nearest=True).data > 0
    noise = np.random.default_rng(0).uniform(0, 1.4, air.shape).astype(np.float32)
    found = zero_background(clean.with_data(np.where(air, noise, clean.data))).data
    assert np.mean(found[air] == 0) > 0.97
    assert np.mean(np.abs(found - clean.data)[brain] < 0.01) > 0.995


def test_a_blank_scan_is_refused():
    with pytest.raises(ScanError, match="blank"):
        zero_background(Volume(np.zeros((20, 20, 20), np.float32), np.eye(4)))


@pytest.mark.parametrize("axis", [pytest.param(0, marks=pytest.mark.slow), 2])
def test_a_tilted_far_off_head_with_a_long_neck_and_a_moved_flair_is_aligned(phantom, axis):
    pose = affine_from(np.array([250.0, -250, 250, 22, 8, -10]))
    slip = affine_from(np.array([3.0, -4, 5, 4, -3, 2]))
    t1w = thick(phantom.t1w, axis)
    below = round(120 / t1w.grid.spacing[2])
    data = np.pad(t1w.data, ((0, 0), (0, 0), (below, 0)))
    x, y, _ = np.array(data.shape) // 2
    data[x - x // 2 : x + x // 2, y - 35 : y + 20, : below + 2] = 0.8
    t1w = Volume(data, t1w.affine @ affine_from(np.array([0, 0, -below])))
    scans = {"t1w": t1w.moved(pose), "flair": thick(phantom.flair).moved(pose @ slip)}
    visit = prepare_visit(scans, resources.template())
    found = apply_affine(visit.template_to_visit, CORNERS)
    assert np.abs(found - apply_affine(pose, CORNERS)).max() < 3.5
    found = apply_affine(visit.to_file("flair") @ pose, CORNERS)
    assert np.abs(found - apply_affine(pose @ slip, CORNERS)).max() < 1
    assert not screen_visit(visit, resources.pretrained())[1].faults()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v: v.moved(np.eye(4)[[2, 1, 0, 3]]),
        lambda v: v.with_data(v.data[:, ::-1].copy()),
        lambda v: v.with_data(np.random.default_rng(0).random(v.data.shape, np.float32)),
    ],
    ids=["on its side", "back to front", "not a brain"],
)
def test_a_scan_that_is_no_upright_brain_fails(phantom, spoil):
    visit = prepare_visit({"t1w": spoil(thick(phantom.t1w))}, resources.template())
    assert "not a brain" in screen_visit(visit, resources.pretrained())[1].faults()[0]


def test_a_short_slab_beside_a_t1w_is_dropped_and_a_whole_t2w_is_kept():
    template = resources.template()
    t1w, t2w = (template.like(contrast) for contrast in ("t1w", "t2w"))
    orbits = Volume(t2w.data[..., :45], t2w.affine)
    visit = Visit({"t1w": t1w, "t2w": t2w, "pdw": orbits}, np.eye(4))
    kept, quality = screen_visit(visit, resources.pretrained())
    assert (list(kept.scans), quality.faults()) == (["t1w", "t2w"], [])
    misnamed = screen_visit(Visit({"t2w": t1w}, np.eye(4)), resources.pretrained())[1]
    assert any("fluid does not look" in fault for fault in misnamed.faults())


def test_the_last_digits_of_a_header_move_no_alignment(phantom):
    """They differ between copies of a file in two axis orders."""
    scan, nudge = thick(phantom.t1w), affine_from(np.full(12, 1e-5))
    one, other = (align_to_template(s, resources.template().t1w) for s in (scan, scan.moved(nudge)))
    assert np.abs(apply_affine(one, CORNERS) - apply_affine(other, CORNERS)).max() < 0.01
