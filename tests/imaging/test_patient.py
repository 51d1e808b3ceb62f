import numpy as np
import pytest

from bids_msresponse.imaging.affine_fit import affine_from
from bids_msresponse.imaging.patient import ExaminedVisit, place_sound_visits
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.visit import Visit, prepare_visit
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume
from bids_msresponse.simulate.acquisition import add_bias_and_noise, random_field, slab_average
from tests.helpers import DATA, needs_data


def scanned(phantom, person, seed):
    """Each synthetic person is the phantom under their own warp, of about 4 mm along each axis."""
    grid, rng = phantom.t1w.grid.respaced(2.0), np.random.default_rng(seed)
    warp = random_field(grid, 15, np.random.default_rng(person), 3)
    head = resample(phantom.t1w, grid, warp.with_data(4 * warp.data))
    scan = slab_average(head, np.array([2.0, 2, 4]), affine_from(rng.uniform(-3, 3, 6)))
    pose = affine_from(rng.uniform(-8, 8, 6))
    scan = add_bias_and_noise(scan, 0.04, 0.02, rng).moved(pose)
    return Visit({"t1w": scan}, pose)


def placed_and_faults(visits):
    examined = {name: ExaminedVisit(visit, Quality(), None) for name, visit in visits.items()}
    placed, qualities = place_sound_visits(examined, resources.template())
    return placed, {name: q.faults()[0] for name, q in qualities.items() if q.faults()}


@pytest.fixture(scope="module")
def own(phantom):
    return {"first": scanned(phantom, 1, 0), "second": scanned(phantom, 1, 1)}


@pytest.mark.parametrize("anchor", [False, True])
def test_another_persons_visit_fails_and_leaves_no_trace(phantom, own, anchor):
    """The visit with the thinnest slices is the one that the others are first compared with."""
    other = scanned(phantom, 2, 2)
    voxels = other.anatomical.grid.respaced(np.array([2.0, 2, 3 if anchor else 5]))
    other = Visit({"t1w": resample(other.anatomical, voxels)}, other.template_to_visit)
    placed, faults = placed_and_faults({"other": other} | own)
    assert list(faults) == ["other"] and "does not match the patient's other" in faults["other"]
    alone, _ = placed_and_faults(own)
    assert list(placed) == list(alone) == list(own)
    for name in own:
        assert np.array_equal(placed[name].patient_to_visit, alone[name].patient_to_visit)


def test_of_two_visits_of_different_people_both_fail(phantom, own):
    placed, faults = placed_and_faults({"first": own["first"], "other": scanned(phantom, 2, 2)})
    assert (placed, list(faults)) == ({}, ["first", "other"])


def test_of_two_visits_only_the_one_that_lost_a_slice_fails(own):
    scan = own["second"].anatomical
    short = Visit(
        {"t1w": scan.with_data(np.delete(scan.data, 26, 2))}, own["second"].template_to_visit
    )
    placed, faults = placed_and_faults(own | {"second": short})
    assert list(placed) == ["first"] and "a slice is missing" in faults["second"]


def test_a_nose_wrapped_into_the_back_of_the_head_fails_no_visit(own):
    scan = own["second"].anatomical
    wrapped = scan.data.copy()
    wrapped[30:58, :24, 8:24] += 1.3
    visit = Visit({"t1w": scan.with_data(wrapped)}, own["second"].template_to_visit)
    placed, faults = placed_and_faults(own | {"second": visit})
    assert not faults and placed["second"].quality.visit_match > 0.7


@pytest.mark.slow
@needs_data
def test_among_real_visits_only_the_other_persons_fails():
    """sub-01's two visits differ in protocol."""
    visits = {}
    for person, session in (("01", 1), ("12", 1), ("01", 2)):
        (path,) = DATA.glob(f"ms-longitudinal/sub-{person}/ses-{session}/anat/*_T1w.nii.gz")
        visits[person, session] = prepare_visit({"t1w": read_volume(path)}, resources.template())
    placed, faults = placed_and_faults(visits)
    assert (list(placed), list(faults)) == ([("01", 1), ("01", 2)], [("12", 1)])
