"""Align and standardise the labelled scans, and average the tissue priors. Run this first."""

import argparse
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_msresponse.imaging.contrasts import T1W
from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import COARSE_GRID, GRID, Tissue
from bids_msresponse.imaging.visit import prepare_visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume
from training.raters import LESIONS, load_visit, rated_mask, rated_visits
from training.split import HELD_OUT_ANATOMY, HELD_OUT_SHAPES
from training.synthesis import Person

TISSUE_LABELS = {
    Tissue.CORTEX: (65, 66, *range(100, 208)),
    Tissue.WHITE_MATTER: (44, 45),
    Tissue.VENTRICLE: (4, 11, 15, 46, 49, 50, 51, 52),
    Tissue.CEREBELLAR_CORTEX: (38, 39, 71, 72, 73),
    Tissue.CEREBELLAR_WHITE_MATTER: (40, 41),
    Tissue.BRAIN_STEM: (35,),
    Tissue.THALAMUS: (59, 60),
    Tissue.CAUDATE: (36, 37),
    Tissue.PUTAMEN: (57, 58, 63, 64),
    Tissue.PALLIDUM: (55, 56),
    Tissue.HIPPOCAMPUS: (47, 48),
    Tissue.AMYGDALA: (31, 32),
    Tissue.ACCUMBENS: (23, 30),
    Tissue.VENTRAL_DIENCEPHALON: (61, 62, 69),
    Tissue.BASAL_FOREBRAIN: (75, 76),
}
TISSUE_OF_LABEL = np.zeros(256, np.uint8)
for _tissue, _labels in TISSUE_LABELS.items():
    TISSUE_OF_LABEL[list(_labels)] = _tissue


def arguments(description: str | None) -> argparse.ArgumentParser:
    """A parser with the two folders that every recipe takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    parser.add_argument("work", type=Path, help="a folder for prepared scans and checkpoints")
    return parser


def load(path: Path):  # type: ignore[no-untyped-def]
    """What `main` left in the work folder."""
    return pickle.loads(path.read_bytes())


def one_hot(tissue: np.ndarray) -> np.ndarray:
    """(x, y, z) classes as (x, y, z, tissue) probabilities."""
    return np.eye(len(Tissue), dtype=np.float32)[tissue]


def lesion_shapes(data: Path) -> list[Volume]:
    """Real lesion masks, roughly in template space."""
    paths = sorted((data / "lesion-masks").glob("*.nii.gz"))
    masks = (read_volume(p) for p in paths if p.name.split(".")[0] not in HELD_OUT_SHAPES)
    return [mask.with_data(mask.data.astype(np.uint8)) for mask in masks]


def prepare_anatomy(root: Path, label: str, age: int) -> Person:
    """One person's scan and labels, affinely aligned to the template."""
    stem = f"sub-{label}/ses-1/anat/sub-{label}_ses-1"
    visit = prepare_visit({T1W: read_volume(root / f"{stem}_T1w.nii.gz")}, resources.template())
    to_template = np.linalg.inv(visit.template_to_visit)
    t1w = visit.anatomical.moved(to_template)
    labels = read_volume(root / f"derivatives/expert/{stem}_dseg.nii.gz").moved(to_template)
    labels = labels.with_data(labels.data.astype(np.uint8))
    tissue = labels.with_data(TISSUE_OF_LABEL[labels.data])
    coarse = resample(tissue, COARSE_GRID, nearest=True)
    near = ndimage.distance_transform_edt(coarse.data == 0) <= 4
    hull = ndimage.distance_transform_edt(ndimage.binary_fill_holes(near)) > 4
    hull |= coarse.data > 0
    distance = 2 * (ndimage.distance_transform_edt(~hull) - ndimage.distance_transform_edt(hull))
    ventricles = smooth(coarse.with_data(coarse.data == Tissue.VENTRICLE), 6).data
    return Person(
        age=age,
        t1w=t1w,
        labels=labels,
        tissue=tissue,
        levels=[
            float(np.median(t1w.data[tissue.data == t]))
            for t in (Tissue.VENTRICLE, Tissue.CORTEX, Tissue.WHITE_MATTER)
        ],
        outside_mm=smooth(coarse.with_data(distance), 1.5),
        towards_ventricles=coarse.with_data(np.stack(np.gradient(ventricles), axis=-1)),
    )


def main() -> None:
    args = arguments(__doc__).parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    root = args.data / "labelled-anatomy"
    people = pd.read_csv(root / "participants.tsv", sep="\t")
    anatomy = [
        prepare_anatomy(root, name[4:], age)
        for name, age in zip(people.participant_id, people.age, strict=True)
        if name[4:] not in HELD_OUT_ANATOMY
    ]
    (args.work / "anatomy.pickle").write_bytes(pickle.dumps(anatomy))
    total = sum(one_hot(resample(a.tissue, GRID, nearest=True).data) for a in anatomy)
    mean = Volume((total + total[::-1]) / (2 * len(anatomy)), GRID.affine)
    priors = resample(smooth(mean, 1.5), COARSE_GRID).data
    np.savez_compressed(
        resources.RESOURCES / "priors.npz", priors=np.round(255 * priors).astype(np.uint8)
    )
    print("Anatomy and priors are ready.", flush=True)

    patients = {}
    for name in rated_visits(args.data, "ms-*"):
        visit = load_visit(args.data, name)
        patients[name] = visit, rated_mask(args.data, name, LESIONS, visit)
    (args.work / "patients.pickle").write_bytes(pickle.dumps(patients))


if __name__ == "__main__":
    main()
