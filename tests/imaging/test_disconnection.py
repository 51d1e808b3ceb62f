import numpy as np
import pytest
from nibabel.affines import apply_affine
from nilearn import datasets

from bids_msresponse.imaging.disconnection import Streamlines, disconnect, index_streamlines
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.tractograms import shipped_index


def random_world(seed):
    rng = np.random.default_rng(seed)
    lines = [
        np.cumsum(rng.normal(0, 2, (rng.integers(1, 9), 3)), axis=0) + rng.uniform(0, 24, 3)
        for _ in range(150)
    ]
    labels = Volume(
        rng.integers(0, 4, (3, 3, 3)).repeat(4, 0).repeat(4, 1).repeat(4, 2),
        np.diag([2.0, 2, 2, 1]),
    )
    return lines, labels, rng.random((12, 12, 12)) < 0.03


def indexed(lines, labels, mirrored=False):
    lengths = np.array([len(line) for line in lines])
    return index_streamlines(Streamlines(np.vstack(lines), lengths, mirrored), labels)


def one_by_one(lines, labels, lesions, rule):
    visits = []
    for line in lines:
        mask = np.zeros(lesions.shape, bool)
        for a, b in zip(line / 2, np.vstack([line[1:], line[-1:]]) / 2, strict=True):
            for point in np.linspace(a, b, int(np.linalg.norm(b - a) * 2) + 1, endpoint=False):
                if (point >= -0.5).all() and (point < 11.5).all():
                    mask[tuple(np.floor(point + 0.5).astype(int))] = True
        visits.append(mask)
    cut = [mask for mask in visits if (mask & lesions).any()]
    regions = [labels.data == label for label in (1, 2, 3)]
    if rule == "any":
        return np.any(cut, axis=0), [np.any(cut, axis=0)[region].mean() for region in regions]
    shares = [sum(m[r].any() for m in cut) / sum(m[r].any() for m in visits) for r in regions]
    return np.sum(cut, axis=0) / np.maximum(np.sum(visits, axis=0), 1), shares


@pytest.mark.parametrize("rule", ["share", "any"])
@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_a_check_of_each_streamline(seed, rule):
    lines, labels, lesions = random_world(seed)
    halves = lines[:90], lines[90:]
    (result,) = disconnect([lesions], (indexed(half, labels) for half in halves), rule)
    voxels, regions = zip(
        *(one_by_one(half, labels, lesions, rule) for half in halves), strict=True
    )
    np.testing.assert_allclose(
        result.voxels.data, np.mean(voxels, axis=0), atol=1e-6, equal_nan=False
    )
    np.testing.assert_allclose(
        result.regions[1:], np.mean(regions, axis=0), atol=1e-6, equal_nan=False
    )


@pytest.mark.parametrize("rule", ["share", "any"])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_zero_without_lesions_and_never_falls_as_they_grow(seed, rule):
    lines, labels, _ = random_world(seed)
    risk = np.random.default_rng(seed).random(labels.data.shape)
    results = disconnect([risk < p for p in (0, 0.01, 0.05, 0.2)], [indexed(lines, labels)], rule)
    assert not results[0].voxels.data.any()
    assert not results[0].regions[1:].any()
    assert (np.diff([r.voxels.data for r in results], axis=0) >= 0).all()
    assert (np.diff([r.regions[1:] for r in results], axis=0) >= 0).all()


def test_mirrored_streamlines_count_as_if_they_were_stored():
    lines, labels, lesions = random_world(0)
    both = lines + [line * [-1, 1, 1] + [22, 0, 0] for line in lines]
    (stored,), (mirrored,) = (
        disconnect([lesions], [index], "share")
        for index in (indexed(both, labels), indexed(lines, labels, mirrored=True))
    )
    np.testing.assert_allclose(mirrored.voxels.data, stored.voxels.data, equal_nan=False)
    np.testing.assert_allclose(mirrored.regions, stored.regions, equal_nan=False)


def test_the_left_internal_capsule_cuts_the_left_motor_cortex():
    atlas, points = resources.atlas(), apply_affine(GRID.affine, np.indices(GRID.shape).T)
    lesion = (np.linalg.norm(points - [-23, -16, 10], axis=-1) < 6).T
    (result,) = disconnect([lesion], [shipped_index(atlas.labels)], "share")
    value = {region.key: result.regions[region.index] for region in atlas.regions}
    assert value["precentral_gyrus_L"] > max(0.05, 10 * value["precentral_gyrus_R"])
    assert np.isfinite([value[r.key] for r in atlas.regions if r.key and not r.fluid]).all()


def test_the_tractogram_reaches_most_white_matter():
    per_voxel, _ = shipped_index(resources.atlas().labels).totals
    white = datasets.load_mni152_wm_template(1)
    white = resample(Volume(white.get_fdata(), white.affine), GRID).data > 0.5
    assert (per_voxel[white] > 0).mean() > 0.7
