"""One visit's images and transforms, on the grids of its own files and of the template."""

from pathlib import Path

import numpy as np

from bids_msresponse.imaging.deformable import compose
from bids_msresponse.imaging.disconnection import Disconnection
from bids_msresponse.imaging.parcellation import Atlas, labels_onto
from bids_msresponse.imaging.patient import Patient
from bids_msresponse.imaging.volume import Volume, resample
from bids_msresponse.io.dataset import VisitFiles
from bids_msresponse.io.derivatives import VisitWriter
from bids_msresponse.io.images import read_grid
from bids_msresponse.io.spaces import Space
from bids_msresponse.workflows.plan import Job


def export_visit(
    job: Job,
    root: Path,
    files: VisitFiles,
    patient: Patient,
    cut: Disconnection | None,
    atlas: Atlas,
    space: Space,
) -> None:
    m, anatomy = patient.visits[files.name], patient.anatomy
    sources = [
        f"bids:raw:{path.relative_to(job.dataset).as_posix()}" for path in files.scans.values()
    ]
    write = VisitWriter(root, files.stem, sources)
    to_patient = np.linalg.inv(m.patient_to_visit)
    to_mean, from_template = m.to_mean_anatomy(), m.from_template(anatomy)
    to_template = compose(resample(to_mean, from_template.grid), anatomy.to_template.forward)
    to_default = space.to_default.forward if space.to_default else None
    if space.to_default:
        from_template = compose(space.to_default.forward, from_template)
        to_template = compose(to_template, space.to_default.backward)

    own = "T1w" if files.t1w else "FLAIR"
    native = read_grid(next(iter(files.scans.values())))
    write.transform(own, space.name, from_template, m.patient_to_visit)
    write.transform(space.name, own, to_patient, to_template)
    if files.t1w and files.flair:
        write.transform("FLAIR", "T1w", m.visit.visit_to_flair)
        write.transform("T1w", "FLAIR", np.linalg.inv(m.visit.visit_to_flair))

    def in_native(volume: Volume) -> Volume:
        return Volume(labels_onto(volume, native.moved(to_patient), to_mean), native.affine)

    labels, in_space = patient.parcellation.labels, f"space-{space.name}_"
    where = {"SpatialReference": f"https://templateflow.org/browse/#tpl-{space.name}"}
    backward = anatomy.to_template.backward
    mean_from_template = compose(to_default, backward) if to_default else backward
    regions = f"atlas-{atlas.name}_dseg"
    write.image("desc-brain_mask", in_native(anatomy.brain), "Brain mask", Type="Brain")
    write.image(regions, in_native(labels), "Regions")
    write.image(
        in_space + regions,
        resample(labels, space.grid, mean_from_template, nearest=True),
        "Regions",
        **where,
    )
    scan = resample(m.in_patient_space(m.visit.anatomical), space.grid, from_template)
    scan = scan.with_data(np.minimum(100 * scan.data, 255).round().astype(np.uint8))
    write.image(
        f"{in_space}desc-preproc_{own}",
        scan,
        "Bias-corrected; typical brain is 100",
        SkullStripped=False,
        **where,
    )
    if not (m.lesions and cut):
        return

    flair = read_grid(files.flair) if files.flair else native

    def on_flair(mask: Volume) -> Volume:
        grid = flair.moved(to_patient @ np.linalg.inv(m.visit.visit_to_flair))
        return Volume(resample(mask, grid).data >= 0.5, flair.affine)

    drawn = f"Lesions from {files.lesions.name}" if files.lesions else "Lesions, model-labelled"
    standard = resample(m.lesions, space.grid, from_template)
    write.image("label-L_mask", on_flair(m.lesions), drawn, Type="Lesion")
    write.image(
        f"{in_space}label-L_mask",
        standard.with_data(standard.data >= 0.5),
        drawn,
        Type="Lesion",
        **where,
    )
    write.image(
        f"{in_space}desc-disconnectome_probseg",
        resample(cut.voxels, space.grid, to_default, nearest=True),
        f"Disconnection from 0 to 1, by the rule '{job.settings.disconnection}'",
        **where,
    )
    if m.new_lesions:
        earlier = [name for name, visit in patient.visits.items() if visit.lesions]
        write.image(
            "desc-newlesions_mask",
            on_flair(m.new_lesions),
            "Lesions that are new or enlarged since the visit before",
            Type="Lesion",
            ComparedWith=earlier[earlier.index(files.name) - 1],
            VisitOrder="time" if job.dated else "natural order of session labels",
        )
