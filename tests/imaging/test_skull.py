"""A SYNTHETIC head of nested ellipsoids, whose skull and scanner errors are known exactly."""

import numpy as np
import pytest

from bids_msresponse.imaging.cranium import distance_from_brain, find_cranium, shows_skull
from bids_msresponse.imaging.ruler import measure_distortion
from bids_msresponse.imaging.template import HEAD_GRID, TEMPLATE_CENTRE
from bids_msresponse.imaging.volume import Volume

SCAN = HEAD_GRID.respaced(np.array([1.5, 1.5, 2.0]))
OFFSETS = (SCAN.points() - TEMPLATE_CENTRE).astype(np.float32)
AXES_MM, RADIUS_MM = np.float32([70, 88, 72]), 76
# Brain, fluid, bone, marrow, bone, scalp and air.
LEVELS = {"t1w": (1, 0.35, 0.08, 0.9, 0.08, 1.8, 0), "t2w": (1, 2.4, 0.1, 0.7, 0.1, 1.3, 0)}


def head(contrast="t1w", gap_mm=3.0, skin_mm=14.0, moved=0.0, seed=0):
    """The scan and its brain. `moved` is added to each point, so a positive scale shrinks it."""
    outside = RADIUS_MM * (np.linalg.norm((OFFSETS + moved) / AXES_MM, axis=1) - 1)
    edges = np.add.outer([-gap_mm, 0, 2.5, 4.5, 7, skin_mm], [-0.7, 0.7]).ravel()
    data = np.interp(outside, edges, np.repeat(LEVELS[contrast], 2)[1:-1])
    data += 0.02 * np.random.default_rng(seed).standard_normal(len(data))
    return [
        Volume(x.reshape(SCAN.shape), SCAN.affine)
        for x in (np.abs(data, dtype="f4"), outside < -gap_mm)
    ]


def cranium_of(contrast="t1w", gap_mm=3.0):
    scan, brain = head(contrast, gap_mm)
    return find_cranium([scan], LEVELS[contrast][1], distance_from_brain(brain))


@pytest.mark.parametrize("contrast", LEVELS)
def test_intracranial_volume_is_the_skulls_whatever_the_brain_has_lost(contrast):
    full, shrunken = (cranium_of(contrast, gap_mm).volume_ml for gap_mm in (3.0, 5.5))
    assert full == pytest.approx(4 / 3 * np.pi * AXES_MM.prod() / 1000, rel=0.015)
    assert shrunken == pytest.approx(full, rel=0.005)


def test_a_stripped_scan_shows_no_skull():
    scan, brain = head()
    from_brain = distance_from_brain(brain)
    assert shows_skull(scan, from_brain)
    assert not shows_skull(scan.with_data(scan.data * brain.data), from_brain)


def test_the_ruler_reads_the_scanner_and_neither_the_brain_nor_the_scalp():
    cubic = 1.5 * OFFSETS * np.square(OFFSETS).sum(axis=1, keepdims=True) / 100**3
    changes = [{}, {"moved": 0.005 * OFFSETS}, {"moved": cubic}, {"gap_mm": 4}, {"skin_mm": 16}]
    scans = [head(seed=k, **change)[0] for k, change in enumerate(changes)]
    inside = np.linalg.norm(OFFSETS / AXES_MM, axis=1) < 1
    points = SCAN.points()[inside][::50]
    ratios = np.array([d.volume_ratio(points) for d in measure_distortion(scans, cranium_of())])
    by_cubic = -5 * 1.5 * np.square(OFFSETS[inside]).sum(axis=1).mean() / 100**3
    np.testing.assert_allclose(np.log(ratios[1:] / ratios[0]), [-0.015, by_cubic, 0, 0], atol=0.002)
