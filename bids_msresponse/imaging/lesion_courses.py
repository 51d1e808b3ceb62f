"""Each lesion's place in the brain, and its volume at each visit.

References
----------
Filippi et al. (2019). Assessment of lesions on magnetic resonance imaging in multiple sclerosis:
practical guidelines. Brain 142, 1858-1875: the places, by what a lesion touches.
"""

from dataclasses import dataclass
from enum import StrEnum
from weakref import WeakKeyDictionary

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_msresponse.imaging.lesions import TOUCHING
from bids_msresponse.imaging.longitudinal_lesions import MIN_LESION_ML
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.sampling import resample, sample
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume

TOUCHING_MM = 2  # Neither the mask nor the tissue's border is surer than that.
BELOW_TENTORIUM = [Tissue.CEREBELLAR_CORTEX, Tissue.CEREBELLAR_WHITE_MATTER, Tissue.BRAIN_STEM]


class Place(StrEnum):
    """Where a lesion lies. The first that applies is taken."""

    INFRATENTORIAL = "infratentorial"
    PERIVENTRICULAR = "periventricular"
    JUXTACORTICAL = "juxtacortical"
    DEEP = "deep"


@dataclass(frozen=True, eq=False)
class LesionCourse:
    """One lesion. Those that ever touch are one at every visit."""

    place: Place
    template_mm: np.ndarray
    """Its (3,) centre in the default template."""
    volumes_ml: dict[str, float]
    """By the name of each visit that shows lesions."""
    new_ml: dict[str, float]
    """The part of that which is new; NaN where the visit has no earlier one to compare with."""
    voxels: np.ndarray
    """The flat indices into `GRID` of all that it ever covers."""


@dataclass(frozen=True, eq=False)
class NewLesion:
    """One connected piece of what is new or enlarged at a visit."""

    place: Place
    """That of the whole lesion which it is, or is part of."""
    centre_mm: np.ndarray
    """The (3,) point of it, in the mean anatomy, that is nearest to its middle."""
    volume_ml: float


_COURSES: WeakKeyDictionary[Patient, list[LesionCourse]] = WeakKeyDictionary()
"""Every visit's pictures need them, and finding them resamples every visit's mask."""


def _mean_anatomy_voxels(fitted: FittedVisit, mask: Volume) -> tuple[np.ndarray, ...]:
    """The index into `GRID` of each voxel of one of the visit's masks."""
    points = mask.grid.points(mask.data)
    points -= sample(fitted.lesion_displacement(), points)
    voxels = apply_affine(np.linalg.inv(GRID.affine), points).round().astype(int)
    return tuple(np.clip(voxels, 0, np.subtract(GRID.shape, 1)).T)


def _place(voxels: np.ndarray, classes: np.ndarray) -> Place:
    """For a lesion's (n, 3) indices into the tissue `classes`."""
    corner = np.maximum(voxels.min(axis=0) - TOUCHING_MM, 0)
    tissue = classes[tuple(map(slice, corner, voxels.max(axis=0) + TOUCHING_MM + 1))]
    lesion = np.zeros(tissue.shape, bool)
    lesion[tuple((voxels - corner).T)] = True
    if np.isin(tissue[lesion], BELOW_TENTORIUM).sum() > (tissue[lesion] > 0).sum() / 2:
        return Place.INFRATENTORIAL
    touched = tissue[ndimage.distance_transform_edt(~lesion) <= TOUCHING_MM]
    if Tissue.VENTRICLE in touched:
        return Place.PERIVENTRICULAR
    return Place.JUXTACORTICAL if Tissue.CORTEX in touched else Place.DEEP


def follow_lesions(patient: Patient) -> list[LesionCourse]:
    """The connected components of all visits' masks in the mean anatomy, the largest first."""
    if patient not in _COURSES:
        _COURSES[patient] = _courses(patient)
    return _COURSES[patient]


def _courses(patient: Patient) -> list[LesionCourse]:
    masks = {n: v.lesions for n, v in patient.visits.items() if v.lesions and v.shows_all_lesions}
    ever = np.zeros(GRID.shape, bool)
    for name, mask in masks.items():
        ever |= resample(mask, GRID, patient.visits[name].lesion_displacement()).data >= 0.5
        ever[_mean_anatomy_voxels(patient.visits[name], mask)] = True
    components, count = ndimage.label(ever, TOUCHING)

    def volumes_ml(fitted: FittedVisit, mask: Volume | None) -> np.ndarray:
        if mask is None:
            return np.full(count + 1, np.nan)
        sizes = np.bincount(components[_mean_anatomy_voxels(fitted, mask)], minlength=count + 1)
        return sizes * mask.grid.moved(fitted.patient_to_visit).voxel_ml

    visits = {name: patient.visits[name] for name in masks}
    whole = {name: volumes_ml(fitted, fitted.lesions) for name, fitted in visits.items()}
    new = {name: volumes_ml(fitted, fitted.new_lesions) for name, fitted in visits.items()}
    courses = []
    for number, box in enumerate(ndimage.find_objects(components), 1):
        own = {name: float(ml[number]) for name, ml in whole.items()}
        if max(own.values()) < MIN_LESION_ML:
            continue
        own_new = {name: float(ml[number]) for name, ml in new.items()}
        voxels = np.argwhere(components[box] == number) + [s.start for s in box]
        place = _place(voxels, patient.anatomy.segmentation.classes)
        centre = apply_affine(GRID.affine, voxels.mean(axis=0)[None])
        centre += sample(patient.anatomy.to_template.forward, centre)
        flat = np.ravel_multi_index(tuple(voxels.T), GRID.shape)
        courses.append(LesionCourse(place, centre[0], own, own_new, flat))
    return sorted(courses, key=lambda course: -max(course.volumes_ml.values()))


def new_lesions(patient: Patient, name: str) -> list[NewLesion]:
    """Those that one visit's `new_lesion_count` counts, the largest first."""
    fitted, found = patient.visits[name], []
    if not (mask := fitted.new_lesions):
        return []
    pieces, count = ndimage.label(mask.data, TOUCHING)
    numbers, voxels = pieces[mask.data], np.column_stack(_mean_anatomy_voxels(fitted, mask))
    voxel_ml = mask.grid.moved(fitted.patient_to_visit).voxel_ml
    for own in (voxels[numbers == number] for number in range(1, count + 1)):
        middle = own[np.linalg.norm(own - own.mean(axis=0), axis=1).argmin()]
        flat = np.ravel_multi_index(tuple(middle), GRID.shape)
        whole = next((course for course in follow_lesions(patient) if flat in course.voxels), None)
        place = whole.place if whole else _place(own, patient.anatomy.segmentation.classes)
        found.append(NewLesion(place, apply_affine(GRID.affine, middle), len(own) * voxel_ml))
    return sorted(found, key=lambda lesion: -lesion.volume_ml)
