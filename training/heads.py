"""Real thick-slice heads for the tissue network: model-labelled, but for the raters' ventricles."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_msresponse.imaging.anatomy import fill_lesions, mean_image, mean_segmentation
from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID, Tissue, white_matter_prior
from bids_msresponse.imaging.tissue import brain_mask
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from training.prepare import load
from training.raters import VENTRICLES, rated_mask


@dataclass(frozen=True)
class Head:
    """In the template's space, affinely."""

    scans: list[Volume]
    tissue: Volume
    centres: list[np.ndarray]
    """Points in the brain, and points in the ventricles."""


def label_heads(data: Path, work: Path) -> dict[str, Head]:
    """By the network in `work` that has seen synthetic heads alone."""
    network = Network((work / "tissue.onnx").read_bytes())
    pretrained = replace(resources.pretrained(), tissue_network=network)
    white = white_matter_prior(pretrained.priors)
    heads = {}
    for name, (visit, lesions) in load(work / "patients.pickle").items():
        if not name.startswith("ms-thick-slice/"):
            continue
        back = np.linalg.inv(visit.template_to_visit)
        scans = [
            fill_lesions(s.moved(back), lesions.moved(back), white) for s in visit.scans.values()
        ]
        found = mean_segmentation([(mean_image([(scan, 1)]), 1) for scan in scans], pretrained)
        odds = found.weighted(brain_mask(found).data).T.toarray().reshape(*GRID.shape, -1)
        odds[..., Tissue.OUTSIDE] = 1 - odds.sum(axis=-1)
        mask = rated_mask(data, name, VENTRICLES, visit).moved(back)
        odds[..., Tissue.VENTRICLE] = np.where(resample(mask, GRID).data > 0.45, 2, -1)
        tissue = odds.argmax(axis=-1).astype(np.uint8)
        centres = [GRID.points(tissue > 0)[::50], GRID.points(tissue == Tissue.VENTRICLE)]
        heads[name] = Head(scans, Volume(tissue, GRID.affine), centres)
    return heads
