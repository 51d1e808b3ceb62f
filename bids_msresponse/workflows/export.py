"""A visit's images and transforms, on its own grids and the template's; a patient's lesions."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.lesion_courses import follow_lesions
from bids_msresponse.imaging.nonrigid import compose
from bids_msresponse.imaging.parcellation import Atlas, resample_labels
from bids_msresponse.imaging.patient import FittedVisit, Patient
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.derivatives import VisitWriter, write_lesion_table
from bids_msresponse.io.folders import lesions_name
from bids_msresponse.io.images import read_grid
from bids_msresponse.io.names import suffix
from bids_msresponse.io.spaces import Space
from bids_msresponse.io.transforms import world_to_itk
from bids_msresponse.parallel import in_threads
from bids_msresponse.workflows.job import Job

STORED_BRAIN = 100  # Typical brain in the 8-bit registered scan, which leaves room for 2.5 times.


@dataclass(frozen=True, eq=False)
class _Export:
    """What all of a visit's outputs share: its writer, and the warps between its spaces."""

    write: VisitWriter
    files: VisitFiles
    patient: Patient
    space: Space

    @property
    def fitted(self) -> FittedVisit:
        return self.patient.visits[self.files.name]

    @property
    def scan(self) -> Path:
        """The file whose world is the visit's space."""
        return next(iter(self.files.scans.values()))

    @property
    def suffix(self) -> str:
        return suffix(self.scan)

    @cached_property
    def from_default(self) -> Volume:
        return self.fitted.from_template(self.patient.anatomy)

    @cached_property
    def from_space(self) -> Volume:
        """The displacement of the output template's points to the visit, in the patient's space."""
        return self.space.starting_here(self.from_default)

    def _standard_image(self, name: str, volume: Volume, about: str, **fields: object) -> None:
        fields["SpatialReference"] = f"https://templateflow.org/browse/#tpl-{self.space.name}"
        self.write.image(f"space-{self.space.name}_{name}", volume, about, None, **fields)

    def transforms(self) -> None:
        """Between the first scan, the others and the template, for the scans as ITK places them."""
        to_mean = resample(self.fitted.to_mean_anatomy(), self.from_default.grid)
        to_space = compose(to_mean, self.patient.anatomy.to_template.forward)
        if self.space.to_default:
            to_space = compose(to_space, self.space.to_default.backward)
        scan_to_itk = world_to_itk(self.scan)
        patient_to_scan = scan_to_itk @ self.fitted.patient_to_visit
        self.write.transform(self.suffix, self.space.name, self.from_space, patient_to_scan)
        self.write.transform(self.space.name, self.suffix, np.linalg.inv(patient_to_scan), to_space)
        for contrast, alignment in self.fitted.visit.alignments.items():
            path = self.files.scans[contrast]
            first_to_other = world_to_itk(path) @ alignment.transform @ np.linalg.inv(scan_to_itk)
            self.write.transform(suffix(path), self.suffix, first_to_other)
            self.write.transform(self.suffix, suffix(path), np.linalg.inv(first_to_other))

    def anatomy(self, atlas: Atlas, standard_labels: Volume) -> None:
        """The brain mask, the regions and the registered scan."""
        fitted, anatomy = self.fitted, self.patient.anatomy
        labels, regions = self.patient.parcellation.labels, f"atlas-{atlas.name}_dseg"
        native, to_mean = read_grid(self.scan), fitted.to_mean_anatomy()
        grid = native.moved(np.linalg.inv(fitted.patient_to_visit))
        brain, own_labels = (
            Volume(resample_labels(volume, grid, to_mean), native.affine)
            for volume in (anatomy.brain, labels)
        )
        self.write.image("desc-brain_mask", brain, "Brain mask", self.scan, Type="Brain")
        self.write.image(regions, own_labels, "Regions", self.scan)
        self._standard_image(regions, standard_labels, "Regions")
        scan = fitted.in_patient_space(fitted.visit.anatomical)
        scan = resample(scan, self.space.grid, self.from_space)
        self._standard_image(
            f"desc-preproc_{self.suffix}",
            scan.with_data(np.minimum(STORED_BRAIN * scan.data, 255).round().astype(np.uint8)),
            f"Bias-corrected; typical brain is {STORED_BRAIN}",
            SkullStripped=False,
        )

    def _lesion_mask(self, name: str, mask: Volume, about: str, **fields: object) -> None:
        """On the grid of the scan that shows lesions best, or else on the T1w's."""
        visit = self.fitted.visit
        scan = self.files.scans[visit.lesion_contrast or visit.contrast]
        to_scan = visit.to_file(visit.lesion_contrast) @ self.fitted.patient_to_visit
        native = read_grid(scan)
        inside = resample(mask, native.moved(np.linalg.inv(to_scan))).data >= 0.5
        self.write.image(name, Volume(inside, native.affine), about, scan, Type="Lesion", **fields)

    def lesions(self, lesions: Volume) -> None:
        own = self.files.lesions
        about = f"Lesions from {own.name}" if own else "Lesions, model-labelled"
        self._lesion_mask("label-L_mask", lesions, about)
        standard = resample(lesions, self.space.grid, self.from_space)
        standard = standard.with_data(standard.data >= 0.5)
        self._standard_image("label-L_mask", standard, about, Type="Lesion")

    def new_lesions(self, new: Volume, dated: bool) -> None:
        self._lesion_mask(
            "desc-newlesions_mask",
            new,
            "Lesions that are new or enlarged since the visit before",
            ComparedWith=self.fitted.new_since,
            VisitOrder="time" if dated else "natural order of session labels",
        )

    def disconnection(self, disconnection: Disconnection, rule: str) -> None:
        to_default = self.space.to_default.forward if self.space.to_default else None
        self._standard_image(
            "desc-disconnectome_probseg",
            resample(disconnection.voxels, self.space.grid, to_default, nearest=True),
            f"Disconnection from 0 to 1, by the rule '{rule}'",
        )


def standard_regions(patient: Patient, space: Space) -> Volume:
    """The patient's regions on the output template's grid. They are the same at every visit."""
    to_labels = space.starting_here(patient.anatomy.to_template.backward)
    return resample(patient.parcellation.labels, space.grid, to_labels, nearest=True)


def export_visit(
    job: Job,
    root: Path,
    files: VisitFiles,
    patient: Patient,
    disconnection: Disconnection | None,
    atlas: Atlas,
    space: Space,
    regions: Volume,
) -> None:
    """Write a visit's derivatives under `root`. The manual's page on outputs lists them.

    `regions` are the patient's `standard_regions`.
    """
    used = (files.scans[contrast] for contrast in patient.visits[files.name].visit.scans)
    sources = [f"bids:raw:{path.relative_to(job.dataset).as_posix()}" for path in used]
    export = _Export(VisitWriter(root, files.stem, sources), files, patient, space)
    fitted = export.fitted
    parts: list[Callable] = [partial(export.anatomy, atlas, regions), export.transforms]
    if fitted.lesions and disconnection:
        parts.append(partial(export.lesions, fitted.lesions))
        parts.append(partial(export.disconnection, disconnection, job.settings.disconnection))
        if fitted.new_lesions:
            parts.append(partial(export.new_lesions, fitted.new_lesions, job.dated))
    in_threads(operator.call, parts, job.threads)


def export_lesion_table(job: Job, root: Path, patient: Patient) -> None:
    """Write the table of a patient's lesions under `root`, if any visit shows lesions."""
    if any(fitted.lesions and fitted.shows_all_lesions for fitted in patient.visits.values()):
        sessions = {visit.name: visit.session for visit in job.visits}
        write_lesion_table(follow_lesions(patient), sessions, root / lesions_name(job.participant))
