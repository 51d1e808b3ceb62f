"""Build the Neuromorphometrics atlas from the labelled brains, in the template's space."""

import re

import numpy as np
import pandas as pd
from nilearn import datasets
from scipy import ndimage

from bids_msresponse.imaging.nonrigid import register, tissue_features
from bids_msresponse.imaging.parcellation import expand_labels
from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import COARSE_GRID, GRID, Tissue
from bids_msresponse.imaging.tissue import Segmentation
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from training.prepare import TISSUE_OF_LABEL, arguments, load

NOT_MEASURED = (46, 69)  # Fluid beside the ventricles, and the optic chiasm.
VESSELS = {63: 57, 64: 58}  # Counted with the putamen around them.


def _key(name: str) -> str:
    side = {"Left": "_L", "Right": "_R"}.get(name.split()[0], "")
    words = re.sub(r"^(Left|Right) (\w+ +(?=[a-z]))?| Proper$| Area$", "", name)
    words = words.replace("3rd", "third").replace("4th", "fourth")
    words = words.replace("Inf Lat Vent", "inferior lateral ventricle")
    return re.sub(r"\W+", "_", words.lower()) + side


def _mirror_labels(names: pd.Series) -> np.ndarray:
    swapped = names.str.replace(
        r"^(Left|Right)", lambda m: "Left Right".replace(m[1], "").strip(), regex=True
    )
    mirror = np.arange(256)
    mirror[names.index] = pd.Series(names.index, names)[swapped]
    return mirror


def _template_features() -> Volume:
    maps = (datasets.load_mni152_gm_template(1), datasets.load_mni152_wm_template(1))
    both = Volume(np.stack([m.get_fdata(dtype=np.float32) for m in maps], -1), maps[0].affine)
    return resample(smooth(both, 1.0), COARSE_GRID)


def _symmetric_mean(volumes: list[Volume]) -> Volume:
    mean = np.mean([v.data for v in volumes], axis=0)
    return volumes[0].with_data((mean + mean[::-1]) / 2)


def main() -> None:
    args = arguments(__doc__).parse_args()
    people = load(args.work / "anatomy.pickle")
    tissues = (resample(p.tissue, GRID, nearest=True).data for p in people)
    features = [tissue_features(Segmentation.certain(tissue)) for tissue in tissues]

    # First to the template's grey and white matter, which fixes the space; then to their own mean.
    grey_white, target = (
        np.array([[1, 0], [0, 1], [0, 0], [1, 0]], np.float32),
        _template_features(),
    )
    warps = [register(target, m.with_data(m.data @ grey_white)).forward for m in features]
    mean = _symmetric_mean(
        [resample(m, COARSE_GRID, w) for m, w in zip(features, warps, strict=True)]
    )
    warps = [register(mean, m).forward for m in features]
    mean = _symmetric_mean(
        [resample(m, COARSE_GRID, w) for m, w in zip(features, warps, strict=True)]
    )

    table = pd.read_csv(args.data / "labelled-anatomy/derivatives/expert/dseg.tsv", sep="\t")
    names = table.set_index("index")["name"]
    mirror, merge = _mirror_labels(names).astype(np.uint8), np.arange(256, dtype=np.uint8)
    merge[list(VESSELS)] = list(VESSELS.values())
    brains = [
        merge[resample(p.labels, GRID, w, nearest=True).data]
        for p, w in zip(people, warps, strict=True)
    ]
    brains += [mirror[brain[::-1]] for brain in brains]
    presence = np.mean([np.bincount(b.ravel(), minlength=256) > 0 for b in brains], axis=0)
    kept = [i for i in names.index if TISSUE_OF_LABEL[i] and presence[i] > 0.9]

    by_tissue = np.zeros((len(Tissue), *GRID.shape), np.uint8)
    best, total = np.zeros((2, *by_tissue.shape), np.float32)
    for index in kept:
        votes = sum((brain == index).view(np.uint8) for brain in brains) / np.float32(len(brains))
        kind, blurred = TISSUE_OF_LABEL[index], ndimage.gaussian_filter(votes, 1.0)
        by_tissue[kind][blurred > best[kind]] = index
        best[kind], total[kind] = np.maximum(best[kind], blurred), total[kind] + votes
    total[Tissue.OUTSIDE] = 1 - total.sum(axis=0)
    np.savez_compressed(
        resources.RESOURCES / "atlas.npz",
        by_tissue=np.array([expand_labels(labels) for labels in by_tissue]),
        tissue=total.argmax(axis=0).astype(np.uint8),
        landmarks=np.round(255 * mean.data).astype(np.uint8),
    )
    measured = [presence[i] == 1 and i not in NOT_MEASURED for i in kept]
    regions = {
        "index": kept,
        "name": [" ".join(names[i].split()) for i in kept],
        "key": [_key(names[i]) if m else "n/a" for i, m in zip(kept, measured, strict=True)],
        "fluid": [int(TISSUE_OF_LABEL[i] == Tissue.VENTRICLE) for i in kept],
    }
    pd.DataFrame(regions).to_csv(resources.RESOURCES / "atlas.tsv", sep="\t", index=False)


if __name__ == "__main__":
    main()
