from types import SimpleNamespace

import numpy as np
import pytest

from bids_msresponse.imaging.change import NO_CHANGE
from bids_msresponse.imaging.lesion_courses import follow_lesions, new_lesions
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.tissue import Segmentation
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume

# Along x lie ventricle, white matter, cortex and the brain stem. Each cube's first x, and its side.
CUBES = {
    "periventricular": (10, 6),
    "deep": (25, 5),
    "juxtacortical": (46, 4),
    "infratentorial": (70, 3),
}
RIM = (16, 4)


def mask(*places):
    data = np.zeros(GRID.shape, bool)
    for first, side in map((CUBES | {"rim": RIM}).get, places):
        data[first : first + side, 20 : 20 + side, 20 : 20 + side] = True
    return Volume(data, GRID.affine)


ALONE = Visit({"flair": None}, np.eye(4)), Quality(), np.diag([2.0, 1, 1, 1]), NO_CHANGE


def patient_with(visits):
    layers = [Tissue.VENTRICLE, Tissue.WHITE_MATTER, Tissue.CORTEX, Tissue.BRAIN_STEM]
    row = np.repeat(layers, [10, 40, 10, 100])
    segmentation = Segmentation.certain(np.broadcast_to(row[:, None, None], GRID.shape))
    to_template = SimpleNamespace(forward=NO_CHANGE.deformation)
    anatomy = SimpleNamespace(segmentation=segmentation, to_template=to_template)
    return Patient(anatomy, None, visits)


def test_each_lesion_has_its_place_and_its_volume_at_each_visit():
    visits = {
        "first": FittedVisit(*ALONE, mask("periventricular", "juxtacortical", "infratentorial")),
        "no FLAIR": FittedVisit(*ALONE),
        "last": FittedVisit(*ALONE, mask("periventricular", "deep", "juxtacortical"), mask("deep")),
    }
    courses = follow_lesions(patient_with(visits))
    assert [course.place for course in courses] == list(CUBES)
    volumes = [[c.volumes_ml["first"], c.volumes_ml["last"], c.new_ml["last"]] for c in courses]
    expected = [[216, 216, 0], [0, 125, 125], [64, 64, 0], [27, 0, 0]]
    np.testing.assert_allclose(volumes, 0.002 * np.array(expected))
    assert np.isnan(courses[0].new_ml["first"]) and "no FLAIR" not in courses[0].volumes_ml
    assert courses[1].template_mm == pytest.approx(GRID.affine[:3, 3] + [27, 22, 22])


def test_an_enlargement_has_the_place_of_its_whole_lesion():
    visits = {
        "first": FittedVisit(*ALONE, mask("periventricular")),
        "last": FittedVisit(*ALONE, mask("periventricular", "rim", "deep"), mask("rim", "deep")),
    }
    found = new_lesions(patient_with(visits), "last")
    assert [lesion.place for lesion in found] == ["deep", "periventricular"]
