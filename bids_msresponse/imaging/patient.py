"""A patient's visits, fitted together. Visits are kept by name, in the order of time."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from bids_msresponse.imaging.anatomy import (
    Anatomy,
    align_visits,
    fill_lesions,
    fit_anatomy,
    mean_image,
    mean_segmentation,
    patient_space,
)
from bids_msresponse.imaging.artefacts import slice_gap
from bids_msresponse.imaging.change import NO_CHANGE, Change, measure_change
from bids_msresponse.imaging.channels import PlacedScan, comparable_channels
from bids_msresponse.imaging.contrasts import CONTRASTS, FLAIR, PDW, T1W, T2W
from bids_msresponse.imaging.cranium import Cranium, distance_from_brain, find_cranium, shows_skull
from bids_msresponse.imaging.intensity import THICK_MM
from bids_msresponse.imaging.longitudinal_lesions import LesionScan, reconcile
from bids_msresponse.imaging.nonrigid import compose
from bids_msresponse.imaging.parcellation import Atlas, Parcellation, parcellate, slab_of
from bids_msresponse.imaging.quality import LIMITS, Quality
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import (
    GRID,
    TEMPLATE_ICV_ML,
    Pretrained,
    Template,
    white_matter_prior,
)
from bids_msresponse.imaging.tissue import brain_mask
from bids_msresponse.imaging.translation import tissue_levels, with_dark_fluid
from bids_msresponse.imaging.visit import Visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.parallel import together

MIN_LESION_SHARE = 0.3  # Under a half, so that a lesion's rim is also kept out of the change.
SLICE_REFERENCES = 2  # A slice is missing only if that many other visits, or all, have it.
BEST_FOR_SKULL = (T2W, T1W, PDW, FLAIR)  # By how well each tells fluid from bone.


@dataclass(frozen=True, eq=False)
class ExaminedVisit:
    """All that one visit says alone."""

    visit: Visit
    quality: Quality
    lesions: Volume | None
    """In the visit's space."""


@dataclass(frozen=True, eq=False)
class FittedVisit:
    """A visit within the joint fit. Its masks are in the patient's space, on their own grids."""

    visit: Visit
    quality: Quality
    patient_to_visit: np.ndarray
    change: Change = NO_CHANGE
    lesions: Volume | None = None
    new_lesions: Volume | None = None
    new_since: str | None = None
    """The name of the visit that `new_lesions` are new since."""
    shows_all_lesions: bool = True
    """False if the scan that `lesions` come from misses part of the brain."""
    stripped: dict[str, bool] = field(default_factory=dict)
    """For each contrast that its volumes come from, whether that scan lacks the skull."""

    def scan(self, contrast: str) -> Volume:
        """One of the visit's scans, in the patient's space."""
        return self.in_patient_space(self.visit.scans[contrast])

    def displacement(self) -> Volume:
        """The warp from the mean anatomy's points to those of the visit's first scan."""
        return self.change.displacement(self.visit.contrast)

    def lesion_displacement(self) -> Volume:
        """The same to the scan that shows its lesions."""
        return self.change.displacement(self.visit.lesion_contrast)

    def in_patient_space(self, volume: Volume) -> Volume:
        """An image of the visit's space, placed in the patient's. Nothing is resampled."""
        return volume.moved(np.linalg.inv(self.patient_to_visit))

    def from_template(self, anatomy: Anatomy) -> Volume:
        """The warp from template points to this visit's, in the patient's space."""
        return compose(anatomy.to_template.backward, self.displacement())

    def to_mean_anatomy(self) -> Volume:
        """The inverse of the visit's displacement u, to second order: ``-u(p - u(p))``."""
        u = self.displacement()
        return u.with_data(-resample(u, u.grid, u.with_data(-u.data)).data)


@dataclass(frozen=True, eq=False)
class Patient:
    """The mean anatomy, its regions, and how each visit differs from it."""

    anatomy: Anatomy
    parcellation: Parcellation
    visits: dict[str, FittedVisit]
    cranium: Cranium | None = None
    """None if no scan shows the skull."""

    @property
    def intracranial_ml(self) -> float:
        """In the patient's space. The template's stands in where no scan shows the skull."""
        return self.cranium.volume_ml if self.cranium else TEMPLATE_ICV_ML


def place_visits(examined: dict[str, ExaminedVisit], template: Template) -> dict[str, FittedVisit]:
    """The visits, rigidly in the patient's space. Each one's quality says how well it matches."""
    visits = [alone.visit for alone in examined.values()]
    alignments = align_visits(visits, template)
    transforms = patient_space(visits, [alignment.transform for alignment in alignments])
    placed = {}
    for (name, alone), to_visit, alignment in zip(
        examined.items(), transforms, alignments, strict=True
    ):
        lesions = alone.lesions and alone.lesions.moved(np.linalg.inv(to_visit))
        quality = replace(alone.quality, visit_match=float(alignment.match))
        placed[name] = FittedVisit(alone.visit, quality, to_visit, lesions=lesions)
    return placed


def _largest_slice_gap(fitted: FittedVisit, others: list[FittedVisit], brain: Volume) -> float:
    """Over the visit's scans, each against the thinnest of that contrast in other visits."""
    gaps = []
    for contrast in fitted.visit.scans:
        references = [other.scan(contrast) for other in others if contrast in other.visit.scans]
        references.sort(key=lambda scan: round(scan.grid.spacing.max(), 1))
        gap = np.nan
        for reference in references[:SLICE_REFERENCES]:
            gap = np.fmin(gap, slice_gap(fitted.scan(contrast), reference, brain))
            if gap <= LIMITS["slice_gap"].high:
                break
        gaps.append(gap)
    return float(np.fmax.reduce(gaps))


def _with_slice_gaps(placed: dict[str, FittedVisit], brain: Volume) -> dict[str, FittedVisit]:
    checked = {}
    for name, fitted in placed.items():
        gap = _largest_slice_gap(fitted, [v for v in placed.values() if v is not fitted], brain)
        checked[name] = replace(fitted, quality=replace(fitted.quality, slice_gap=gap))
    return checked


def _all_pass(placed: dict[str, FittedVisit]) -> bool:
    return not any(fitted.quality.faults() for fitted in placed.values())


def place_sound_visits(
    examined: dict[str, ExaminedVisit], template: Template
) -> tuple[dict[str, FittedVisit], dict[str, Quality]]:
    """The visits that pass alone and match each other, and the quality of every visit.

    Those that fail, such as another person's, are dropped and the rest are placed again, so that
    they leave no trace in the patient's space. Of two visits that do not match, both fail.
    """
    qualities = {name: alone.quality for name, alone in examined.items()}
    while sound := {name: examined[name] for name in examined if not qualities[name].faults()}:
        placed = place_visits(sound, template)
        if _all_pass(placed):
            placed = _with_slice_gaps(placed, template.brain)
        qualities |= {name: fitted.quality for name, fitted in placed.items()}
        if _all_pass(placed):
            return placed, qualities
    return {}, qualities


def _images_to_segment(visits: list[FittedVisit], priors: Volume) -> list[tuple[np.ndarray, float]]:
    """The mean on `GRID` of the T1ws, with its weight; or of each of several contrasts.

    FLAIRs help a T1w that is alone and thick. With no T1w, each visit gives its first scan. Thin
    slices count for more, both within a mean and between means.
    """
    chosen = [(fitted, T1W) for fitted in visits if T1W in fitted.visit.scans]
    if not chosen:
        chosen = [(fitted, fitted.visit.contrast) for fitted in visits]
    elif len(chosen) == 1 and chosen[0][0].visit.anatomical.grid.spacing.max() > THICK_MM:
        chosen += [(fitted, FLAIR) for fitted in visits if FLAIR in fitted.visit.scans]

    def prepared(fitted: FittedVisit, contrast: str) -> Volume:
        filled = fill_lesions(fitted.scan(contrast), fitted.lesions, white_matter_prior(priors))
        return with_dark_fluid(filled, contrast, priors)

    images = []
    for contrast in CONTRASTS:
        if own := [fitted for fitted, name in chosen if name == contrast]:
            sharpness = [1 / fitted.visit.scans[contrast].grid.spacing.max() for fitted in own]
            scans = ((prepared(v, contrast), s**2) for v, s in zip(own, sharpness, strict=True))
            images.append((mean_image(scans), max(sharpness)))
    return images


def _placed_scans(visits: Iterable[FittedVisit], from_brain: Volume) -> list[PlacedScan]:
    """Every scan of every visit, and whether it is stripped."""
    scans = []
    for k, fitted in enumerate(visits):
        for contrast in fitted.visit.scans:
            image = fitted.scan(contrast)
            scans.append(PlacedScan(k, contrast, image, not shows_skull(image, from_brain)))
    return scans


def _cranium(scans: list[PlacedScan], from_brain: Volume, priors: Volume) -> Cranium | None:
    """From the whole heads of the best contrast in which the skull is found."""
    for contrast in BEST_FOR_SKULL:
        if heads := [s.image for s in scans if s.contrast == contrast and not s.stripped]:
            fluid = np.median([tissue_levels(head, contrast, priors).fluid for head in heads])
            if cranium := find_cranium(heads, float(fluid), from_brain):
                return cranium
    return None


def ever_lesion(visits: Iterable[FittedVisit]) -> Volume:
    """The mask, on `GRID`, of where any of the visits has a lesion."""
    ever = np.zeros(GRID.shape, bool)
    for fitted in visits:
        if fitted.lesions:
            ever |= resample(fitted.lesions, GRID).data > MIN_LESION_SHARE
    return Volume(ever, GRID.affine)


def _with_change(
    visits: dict[str, FittedVisit],
    scans: list[PlacedScan],
    cranium: Cranium | None,
    brain: Volume,
    parcellation: Parcellation,
    pretrained: Pretrained,
) -> dict[str, FittedVisit]:
    """The visits, each with its `change` and with the scans that it was measured from."""
    changes, used = [NO_CHANGE], scans[:1]
    if len(visits) > 1:
        channels = comparable_channels(scans, cranium, pretrained.priors, pretrained.threads)
        lesions = ever_lesion(visits.values())
        changes = measure_change(
            channels, brain, lesions, parcellation.partial_volumes, pretrained.threads
        )
        used = [scan for scan in scans if scan.contrast in changes[scan.visit].distortions]
    return {
        name: replace(
            fitted,
            change=changes[k],
            stripped={scan.contrast: scan.stripped for scan in used if scan.visit == k},
        )
        for k, (name, fitted) in enumerate(visits.items())
    }


def _with_reconciled_lesions(
    visits: dict[str, FittedVisit], brain: Volume, parcellation: Parcellation, user_masks: set[str]
) -> dict[str, FittedVisit]:
    """The visits, with the networks' masks kept within the brain and made to agree."""
    scans = {}
    for name, fitted in visits.items():
        if mask := fitted.lesions:
            if name not in user_masks:
                mask = mask.with_data(mask.data & (resample(brain, mask.grid).data > 0.5))
            images = {c: fitted.scan(c) for c in fitted.visit.scans if CONTRASTS[c].shows_lesions}
            whole = parcellation.brain_is_within(slab_of(mask))
            warp = fitted.lesion_displacement()
            scans[name] = LesionScan(images, mask, warp, name in user_masks, whole)
    names = list(scans)
    return visits | {
        name: replace(
            visits[name],
            lesions=lesions.mask,
            new_lesions=lesions.new,
            new_since=None if lesions.earlier is None else names[lesions.earlier],
            shows_all_lesions=scans[name].whole,
        )
        for name, lesions in zip(names, reconcile(list(scans.values()), brain), strict=True)
    }


def _with_fit_quality(patient: Patient) -> Patient:
    """The patient, with the figures of each visit's quality that only the joint fit gives."""
    brain_fraction = patient.parcellation.brain.sum() * GRID.voxel_ml / patient.intracranial_ml
    visits = {}
    for name, fitted in patient.visits.items():
        quality = replace(
            fitted.quality,
            change_mismatch=fitted.change.mismatch,
            scale_percent=fitted.change.scale_percent,
            distortion_mm=fitted.change.distortion_mm,
            atlas_overlap=patient.anatomy.atlas_overlap,
            brain_fraction=brain_fraction,
        )
        visits[name] = replace(fitted, quality=quality)
    return replace(patient, visits=visits)


def fit_patient(
    placed: dict[str, FittedVisit],
    user_masks: set[str],
    atlas: Atlas,
    pretrained: Pretrained,
    ordered: bool = True,
) -> Patient:
    """Fit the mean anatomy and its regions, then the skull, each visit's change, then the lesions.

    Lesions come last because they are compared at points that the change has brought together.

    Parameters
    ----------
    placed
        From `place_visits`, in the order of time, which matters only for which lesions are new.
    user_masks
        The names of the visits whose lesion masks are the user's.
    ordered
        False if that order is a guess. No lesion is then called new.
    """
    images = _images_to_segment(list(placed.values()), pretrained.priors)
    segmentation = mean_segmentation(images, pretrained)
    brain = brain_mask(segmentation)
    anatomy, from_brain = together(
        lambda: fit_anatomy(segmentation, brain, pretrained.atlas_features),
        lambda: distance_from_brain(brain),
        pretrained.threads,
    )
    parcellation = parcellate(anatomy.segmentation, anatomy.to_template.forward, atlas)
    scans = _placed_scans(placed.values(), from_brain)
    if not (cranium := _cranium(scans, from_brain, pretrained.priors)):
        scans = [replace(scan, stripped=True) for scan in scans]
    visits = _with_change(placed, scans, cranium, anatomy.brain, parcellation, pretrained)
    visits = _with_reconciled_lesions(visits, anatomy.brain, parcellation, user_masks)
    if not ordered:
        visits = {name: replace(v, new_lesions=None, new_since=None) for name, v in visits.items()}
    return _with_fit_quality(Patient(anatomy, parcellation, visits, cranium))
