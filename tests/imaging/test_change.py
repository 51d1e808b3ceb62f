from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage, sparse

from bids_msresponse.imaging.change import NO_CHANGE, measure_change
from bids_msresponse.imaging.channels import PlacedScan, comparable_channels
from bids_msresponse.imaging.cranium import distance_from_brain
from bids_msresponse.imaging.displacement_basis import DisplacementBasis
from bids_msresponse.imaging.parcellation import Parcellation, parcellate
from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import COARSE_GRID, GRID
from bids_msresponse.imaging.tissue import Segmentation
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.simulate.acquisition import add_bias_and_noise
from bids_msresponse.simulate.scans import T1W_LEVELS, shrinking

LEFT_THALAMUS, RIGHT_THALAMUS, LEFT_VENTRICLE = 60, 59, 52


@pytest.fixture(scope="module")
def head(phantom):
    tissue = resources.template_tissue()
    return SimpleNamespace(
        scan=resample(phantom.t1w, GRID),
        brain=Volume(ndimage.binary_closing(tissue > 0, iterations=2), GRID.affine),
        regions=parcellate(Segmentation.certain(tissue), NO_CHANGE.deformation, resources.atlas()),
    )


def losing(head, shares):
    """The scan after labels have lost about those shares, and the volumes that they truly keep."""
    masks = [head.regions.labels.data == label for label in shares]
    warp = shrinking(Volume(np.tensordot(list(shares.values()), masks, 1), GRID.affine))
    kept = [resample(Volume(mask, GRID.affine), GRID, warp).data.sum() for mask in masks]
    # Trilinear interpolation would show small shifts as smaller than they are.
    moved = ndimage.map_coordinates(
        head.scan.data, np.indices(GRID.shape) + np.moveaxis(warp.data, -1, 0)
    )
    return head.scan.with_data(np.maximum(moved, 0)), kept


def volumes(head, scans, stripped=False):
    """(visit, label) in voxels, with the whole brain as the last label.

    Each visit is a T1w, or a dictionary of scans by contrast.
    """
    placed = [
        PlacedScan(k, contrast, add_bias_and_noise(s, 0.03, 0.01, rng), stripped)
        for k, visit in enumerate(scans)
        for contrast, s in (visit if isinstance(visit, dict) else {"t1w": visit}).items()
        for rng in [np.random.default_rng(int(s.data.sum()))]
    ]
    none, sizes = head.brain.with_data(np.zeros(GRID.shape, bool)), head.regions.sizes
    changes = measure_change(
        comparable_channels(placed, None, resources.priors()),
        head.brain,
        none,
        head.regions.partial_volumes,
    )
    grown = np.array([sizes * change.volume_ratios.reshape(sizes.shape) for change in changes])
    return np.column_stack([grown.sum(axis=1), grown[:, 0].sum(axis=1)]) + 1e-9


def test_the_adjoint_and_the_hessian_follow_from_the_displacement(head):
    few = head.regions.partial_volumes[[0, 44, RIGHT_THALAMUS, LEFT_THALAMUS]]
    basis = DisplacementBasis(few, distance_from_brain(head.brain))
    rng = np.random.default_rng(0)
    parameters = rng.standard_normal(len(basis.penalty))
    field = rng.standard_normal((3, *COARSE_GRID.shape), np.float32)
    along = (field * basis.displacement(parameters)).sum(axis=0, dtype=float)
    assert parameters @ basis.adjoint(field) == pytest.approx(along.sum(), rel=1e-3)
    tensor, squares = field[:, None] * field, np.square(along).sum()
    assert parameters @ basis.fields.gram(tensor) @ parameters == pytest.approx(squares, rel=1e-3)
    hessian = basis.hessian(tensor)  # From wider cells, so it is a little off.
    assert parameters @ hessian @ parameters == pytest.approx(squares, rel=0.1)
    assert np.linalg.eigvalsh(hessian)[0] > -1e-6 * hessian.max()


@pytest.mark.slow
def test_small_and_large_changes_are_recovered_alike_in_any_order(head):
    """Or a straight trajectory would bend, and a bend reads as an effect."""
    losses = [{LEFT_THALAMUS: 0.03 * k, LEFT_VENTRICLE: -0.08 * k} for k in (0, 1, 4)]
    scans, truth = zip(*(losing(head, shares) for shares in losses), strict=True)
    found = volumes(head, scans)
    changes = np.log(found[1:] / found[0])
    recovered = changes[:, list(losses[0])] / np.log(np.divide(truth[1:], truth[0]))
    # The phantom is an average of many brains, whose soft edges show less than a real one's.
    np.testing.assert_allclose(recovered, 1, atol=0.2)
    np.testing.assert_allclose(recovered[0], recovered[1], atol=0.07, equal_nan=False)
    np.testing.assert_allclose(changes[:, RIGHT_THALAMUS] / [1, 4], 0, atol=0.005)
    np.testing.assert_allclose(volumes(head, scans[::-1])[::-1], found, rtol=1e-4, equal_nan=False)


@pytest.mark.slow
def test_blur_contrast_and_another_brain_mask_are_no_change(head):
    def stripped(scan, margin):
        return scan.with_data(
            scan.data * ndimage.binary_erosion(head.brain.data, iterations=margin)
        )

    whole = volumes(
        head, [head.scan, smooth(head.scan, 0.8), head.scan.with_data(head.scan.data**1.25)]
    )
    masked = volumes(head, [stripped(head.scan, 1), stripped(head.scan, 2)], stripped=True)
    for found in (whole, masked):
        np.testing.assert_allclose(found[1:, -1], found[0, -1], rtol=0.003, equal_nan=False)


@pytest.mark.slow
def test_a_change_is_followed_through_any_mix_of_contrasts(head):
    def like(scan, *levels):
        return scan.with_data(np.interp(scan.data, (0, *T1W_LEVELS), (0, *levels)).astype("f4"))

    later, (kept,) = losing(head, {LEFT_VENTRICLE: -0.1})
    true = np.log(kept / (head.regions.labels.data == LEFT_VENTRICLE).sum())
    # With the ventricle as the only region, a fit takes a third of the time.
    rows = np.arange(head.regions.sizes.size) % head.regions.sizes.shape[1] == LEFT_VENTRICLE
    alone = sparse.csr_array(head.regions.partial_volumes.multiply(rows[:, None]))
    alone.eliminate_zeros()
    few = SimpleNamespace(brain=head.brain, regions=Parcellation(None, alone))

    def recovered(*visits):
        found = volumes(few, [{"t1w": head.scan}, *visits])[:, LEFT_VENTRICLE]
        return np.log(found[1:] / found[0]) / true

    both = {"t1w": head.scan.with_data(1.1 * head.scan.data), "t2w": like(head.scan, 2.2, 1.1, 0.9)}
    assert recovered(both, {"t2w": like(later, 2.2, 1.1, 0.9)}) == pytest.approx([0, 1], abs=0.2)
    # Visits that share no contrast differ by an offset too, which their acquisitions take up.
    same, larger = (recovered({"flair": like(scan, 0.2, 1.1, 1)}) for scan in (head.scan, later))
    assert larger - same == pytest.approx([1], abs=0.25)


@pytest.mark.slow
def test_regions_keep_their_size_where_grey_and_white_matter_swap_brightness(head):
    flair = np.interp(head.scan.data, (0, *T1W_LEVELS), (0, 0.2, 1.2, 0.95)).astype(np.float32)
    first, second = volumes(head, [{"t1w": head.scan}, {"flair": head.scan.with_data(flair)}])
    measured = [region.index for region in resources.atlas().regions if region.key]
    assert np.median(np.abs(np.log(second / first)[measured])) < 0.03
