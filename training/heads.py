"""Real thick-slice heads for the tissue network: model-labelled, but for the raters' ventricles."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_msresponse.imaging.anatomy import filled, fit_anatomy
from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume, resample
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume
from training.prepare import load


@dataclass(frozen=True)
class Head:
    """In the template's space, affinely."""

    scans: list[Volume]
    tissue: Volume
    centres: list[np.ndarray]
    """Points in the brain, and points in the ventricles."""


def label_heads(data: Path, work: Path) -> dict[str, Head]:
    """By the network in `work` that has seen synthetic heads alone."""
    models = replace(resources.models(), tissue=Network((work / "tissue.onnx").read_bytes()))
    white = models.priors.with_data(models.priors.data[..., Tissue.WHITE_MATTER])
    heads = {}
    for name, (visit, lesions) in load(work / "patients.pickle").items():
        dataset, stem = name.split("/", 1)
        if dataset != "ms-thick-slice":
            continue
        back = np.linalg.inv(visit.template_to_visit)
        scans = [
            filled(s.moved(back), lesions.moved(back), white) for s in (visit.t1w, visit.flair)
        ]
        odds = fit_anatomy([(scan, 1.0) for scan in scans], models).probabilities
        mask = read_volume(
            data / dataset / f"derivatives/expert/{stem}_desc-ventricles_mask.nii.gz"
        )
        mask = mask.with_data(mask.data > 0).moved(back @ np.linalg.inv(visit.visit_to_flair))
        odds[..., Tissue.VENTRICLE] = np.where(resample(mask, GRID).data > 0.45, 2, -1)
        tissue = odds.argmax(axis=-1).astype(np.uint8)
        centres = [GRID.points(tissue > 0)[::50], GRID.points(tissue == Tissue.VENTRICLE)]
        heads[name] = Head(scans, Volume(tissue, GRID.affine), centres)
    return heads
