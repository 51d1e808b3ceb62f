import numpy as np
import pytest

from bids_msresponse.imaging.artefacts import ghosting, repeated_slices, slice_gap
from bids_msresponse.imaging.quality import LIMITS
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import HEAD_GRID
from bids_msresponse.io import resources
from bids_msresponse.simulate.acquisition import add_bias_and_noise, slab_average, with_motion


@pytest.fixture(scope="module")
def scan(phantom):
    whole = resample(phantom.t1w, HEAD_GRID.respaced(1.5))
    sliced = slab_average(whole, np.array([1.5, 1.5, 3]), np.eye(4))
    return add_bias_and_noise(sliced, 0.05, 0.02, np.random.default_rng(0))


def test_a_doubled_slice_is_counted_and_an_enlarged_scan_is_sound(scan):
    brain, slices = resources.template().brain, np.arange(scan.grid.shape[2])
    orders = slices, np.insert(slices, 30, 30), slices // 2 * 2
    assert [repeated_slices(scan.with_data(scan.data[..., o]), brain) for o in orders] == [0, 1, 0]


def test_a_lost_slice_is_a_gap_of_one_and_a_stretch_is_none(scan):
    brain, short = resources.template().brain, scan.with_data(np.delete(scan.data, 30, axis=2))
    assert slice_gap(short, scan, brain) == pytest.approx(1, abs=0.15)
    assert slice_gap(scan, short, brain) < 0.15
    assert slice_gap(scan.moved(np.diag([1, 1, 0.97, 1])), scan, brain) < 0.3


def test_motion_ghosts_and_noise_does_not(scan):
    rng, limit = np.random.default_rng(0), LIMITS["ghosting"].high
    noise = 0.08 * rng.standard_normal((2, *scan.data.shape), np.float32)
    assert ghosting(scan.with_data(np.hypot(scan.data + noise[0], noise[1]))) < limit / 2
    assert ghosting(with_motion(scan, 4, rng)) > limit
