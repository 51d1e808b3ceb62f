"""The participant level's fit on images in memory, for benchmarks that need many of them."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.imaging.change import measure_change
from bids_msresponse.imaging.channels import PlacedScan, comparable_channels
from bids_msresponse.imaging.contrasts import CONTRASTS
from bids_msresponse.imaging.intensity import standardise, zero_background
from bids_msresponse.imaging.lesions import find_lesions
from bids_msresponse.imaging.patient import (
    ExaminedVisit,
    Patient,
    ever_lesion,
    fit_patient,
    place_sound_visits,
)
from bids_msresponse.imaging.quality import screen_visit
from bids_msresponse.imaging.visit import prepare_visit
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume


def read_scans(stem, contrasts):
    """A visit's raw scans, by contrast."""
    return {
        c: read_volume(stem.with_name(f"{stem.name}_{CONTRASTS[c].title}.nii.gz"))
        for c in contrasts
    }


def examine(raw):
    pretrained = resources.pretrained()
    visit, quality = screen_visit(prepare_visit(raw, pretrained.template), pretrained)
    return ExaminedVisit(
        visit, quality, find_lesions(visit, pretrained) if visit.lesion_contrast else None
    )


@dataclass(frozen=True)
class Fit:
    """A patient's visits, named by their numbers from 0."""

    patient: Patient

    @classmethod
    def of(cls, *visits):
        """From each visit's raw scans, or from what `examine` made of them."""
        examined = {k: examine(v) if isinstance(v, dict) else v for k, v in enumerate(visits)}
        placed, qualities = place_sound_visits(examined, resources.template())
        if faults := {k: quality.faults() for k, quality in qualities.items() if quality.faults()}:
            raise SystemExit(f"Sound visits failed: {faults}")
        return cls(fit_patient(placed, set(), resources.atlas(), resources.pretrained()))

    @classmethod
    def kept(cls, path, visits):
        """`of(*visits())`, which stays at `path` for other parts to use."""
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(cls.of(*visits())))
        return pickle.loads(path.read_bytes())

    def scans(self, visit, contrasts=None):
        """One of its visits, as `refitted` takes them."""
        fitted = self.patient.visits[visit]
        return {contrast: fitted.scan(contrast) for contrast in contrasts or fitted.visit.scans}

    def placed(self, raw, like):
        """The same for new raw scans, in which the head lies as at the visit `like`."""
        fitted, scans = self.patient.visits[like], {}
        for contrast, scan in raw.items():
            scan = zero_background(scan).moved(np.linalg.inv(fitted.visit.to_file(contrast)))
            expected = resources.template().tissue_only(contrast), fitted.visit.template_to_visit
            scans[contrast] = fitted.in_patient_space(standardise(scan, *expected))
        return scans

    def volumes(self, changes=None):
        """(visit, measure): 100 times the logarithm of each volume, so differences are per cent."""
        changes = changes or [fitted.change for fitted in self.patient.visits.values()]
        sizes = self.patient.parcellation.sizes
        scale = np.linalg.det(self.patient.visits[0].patient_to_visit)
        grown = np.array([scale * sizes * np.resize(c.volume_ratios, sizes.shape) for c in changes])
        regions = {
            r.key: grown[..., r.index].sum(axis=1) for r in resources.atlas().regions if r.key
        }
        return 100 * np.log(pd.DataFrame(regions | {"brain": grown[:, 0].sum(axis=1)}))

    def refitted(self, *visits):
        """`volumes` of other visits, with the ruler and the change fitted anew to this anatomy."""
        patient = self.patient
        scans = [
            PlacedScan(k, contrast, image, patient.cranium is None)
            for k, own in enumerate(visits)
            for contrast, image in own.items()
        ]
        channels = comparable_channels(scans, patient.cranium, resources.priors())
        masks = patient.anatomy.brain, ever_lesion(patient.visits.values())
        return self.volumes(measure_change(channels, *masks, patient.parcellation.partial_volumes))


def difference(volumes, later=1, earlier=0):
    """The brain's change and the median region's absolute one, in per cent."""
    change = volumes.iloc[later] - volumes.iloc[earlier]
    return {
        "brain": float(change["brain"]),
        "median_region": float(change.drop("brain").abs().median()),
    }
