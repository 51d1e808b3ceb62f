"""Three visits' FLAIRs and masks, with round lesions whose true courses are known."""

from dataclasses import replace

import numpy as np
import pytest

from bids_msresponse.imaging.change import NO_CHANGE
from bids_msresponse.imaging.longitudinal_lesions import LesionScan, reconcile
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources

SCAN = GRID.respaced(np.array([1.0, 1, 2]))
X, Y, Z = np.ogrid[tuple(map(slice, SCAN.shape))]
DRIFT_MM = 4  # The last visit's anatomy lies this much further forward.

# Its centre in voxels; at which visits it is on the FLAIR; at which it is in the mask.
LESIONS = {
    "steady": ((55, 130, 55), (1, 1, 1), (1, 1, 1)),
    "missed once": ((105, 130, 55), (1, 1, 1), (1, 0, 1)),
    "false once": ((55, 100, 57), (0, 0, 0), (0, 1, 0)),
    "new": ((105, 100, 57), (0, 0, 1), (0, 0, 1)),
    "healed": ((55, 70, 55), (1, 0, 0), (1, 0, 0)),
    "found late": ((105, 70, 55), (1, 1, 1), (0, 0, 1)),
}


def ball(name, visit):
    x, y, z = LESIONS[name][0]
    return (X - x) ** 2 + (Y - y - DRIFT_MM * (visit == 2)) ** 2 + (2 * (Z - z)) ** 2 <= 5**2


def scanned(visit, from_user=False, contrast="flair"):
    forward = np.float32([0, DRIFT_MM * (visit == 2), 0])
    warp = NO_CHANGE.deformation.with_data(NO_CHANGE.deformation.data + forward)
    flair = resample(resources.template().like(contrast), SCAN, warp.with_data(-warp.data)).data
    mask = np.zeros(SCAN.shape, bool)
    for name, (_, shown, drawn) in LESIONS.items():
        flair += 0.8 * shown[visit] * ball(name, visit)
        mask |= bool(drawn[visit]) & ball(name, visit)
    noise = 0.02 * np.random.default_rng(visit).standard_normal(SCAN.shape, np.float32)
    flair = (1 + 0.25 * visit) * flair + noise  # Each visit has its own gain.
    return LesionScan(
        {contrast: Volume(flair, SCAN.affine)}, Volume(mask, SCAN.affine), warp, from_user
    )


@pytest.fixture(scope="module")
def brain():
    return resample(resources.template().brain, GRID, nearest=True)


@pytest.fixture(scope="module")
def reconciled(brain):
    return reconcile([scanned(visit) for visit in range(3)], brain)


def shares(masks, name):
    return [mask.data[ball(name, visit)].mean() for visit, mask in masks]


@pytest.mark.parametrize("name", ["steady", "missed once", "new", "healed"])
def test_masks_follow_the_images_and_not_one_visits_error(reconciled, name):
    found = shares(enumerate(visit.mask for visit in reconciled), name)
    assert found == pytest.approx(LESIONS[name][1], abs=0.2)


def test_a_lesion_that_one_of_three_like_images_has_counts_for_a_third(reconciled):
    """Steady counts 1, missed once 2/3, and false once and found late 1/3 each."""
    balls = [visit.mask.data.sum() / ball("steady", 0).sum() for visit in reconciled]
    assert balls == pytest.approx(np.add([1, 0, 1], 1 + 2 / 3 + 2 / 3), abs=0.15)


@pytest.mark.parametrize("name", LESIONS)
def test_only_a_lesion_that_has_become_bright_is_new(reconciled, name):
    assert reconciled[0].new is None
    found = shares([(k, reconciled[k].new) for k in (1, 2)], name)
    assert found == pytest.approx([0, int(name == "new")], abs=0.15)


def test_the_order_of_visits_changes_no_mask(reconciled, brain):
    backwards = reconcile([scanned(visit) for visit in (2, 1, 0)], brain)
    for one, other in zip(reconciled, backwards[::-1], strict=True):
        assert (one.mask.data != other.mask.data).sum() <= 2  # Sums round in another order.


def test_users_masks_stay_as_drawn_and_alone_say_what_is_new(brain):
    scans = [scanned(visit, from_user=True) for visit in (0, 1)]
    first, second = reconcile(scans, brain)
    assert (first.mask, second.mask) == (scans[0].mask, scans[1].mask)
    np.testing.assert_array_equal(second.new.data, ball("false once", 1))


def test_what_is_new_is_unknown_between_visits_that_share_no_contrast(brain):
    t2w = scanned(2, contrast="t2w")
    assert reconcile([scanned(0), t2w], brain)[1].new is None
    both = replace(scanned(0), images=scanned(0).images | scanned(0, contrast="t2w").images)
    new = reconcile([both, t2w], brain)[1].new
    found = [new.data[ball(name, 2)].mean() for name in ("new", "found late")]
    assert found == pytest.approx([1, 0], abs=0.15)


def test_a_short_slab_is_passed_over_as_the_visit_before(brain):
    results = reconcile([scanned(0), replace(scanned(2), whole=False), scanned(2)], brain)
    assert [result.earlier for result in results] == [None, None, 0]
    assert results[1].new is None and results[2].new.data[ball("new", 2)].mean() > 0.85
