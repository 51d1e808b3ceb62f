"""What ships with the package: template, atlas, tractogram and networks."""

from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd

from bids_msresponse.imaging.disconnection import Streamlines
from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.parcellation import Atlas, Region
from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import COARSE_GRID, GRID, Pretrained, Template
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.shipped import RESOURCES, TEMPLATE_FILE
from bids_msresponse.settings import DEFAULT_ATLAS

STREAMLINE_UNIT_MM = 0.4  # Points are stored as whole steps of this size, which compress well.
STORED_ONE = np.float32(255)  # Shares from 0 to 1 are stored in 8 bits.
TEMPLATE_BLUR_MM = 0.8  # Against aliasing, on the way from 1 mm to 2 mm.
ATLAS_SOURCE = (
    "Built from 19 brains of the MICCAI 2012 multi-atlas challenge: scans from OASIS, labels "
    "provided by Neuromorphometrics, Inc. under academic subscription. CC BY-NC 3.0."
)


def template_t1w() -> Volume:
    """The 1 mm template, whose grid the outputs in template space have."""
    image = nib.Nifti1Image.from_filename(TEMPLATE_FILE)
    data = np.ascontiguousarray(np.asanyarray(image.dataobj), np.float32)
    return Volume(data / data.max(), image.affine)


@cache
def template() -> Template:
    """The template on `COARSE_GRID`, which scans are aligned to."""
    return Template(resample(smooth(template_t1w(), TEMPLATE_BLUR_MM), COARSE_GRID))


@cache
def priors() -> Volume:
    """(x, y, z, tissue) on `COARSE_GRID`: each one's frequency among affinely aligned brains."""
    stored = np.load(RESOURCES / "priors.npz")["priors"]
    return Volume(stored / STORED_ONE, COARSE_GRID.affine)


@cache
def template_tissue() -> np.ndarray:
    """The likeliest tissue class at each voxel of `GRID`."""
    return np.load(RESOURCES / "atlas.npz")["tissue"]


@cache
def atlas() -> Atlas:
    """The built-in atlas, with the Neuromorphometrics labels."""
    by_tissue = np.load(RESOURCES / "atlas.npz")["by_tissue"]
    labels = np.take_along_axis(by_tissue, template_tissue()[None], axis=0)[0]
    rows = pd.read_csv(RESOURCES / "atlas.tsv", sep="\t").fillna("").itertuples(index=False)
    regions = [Region(index, name, key, bool(fluid)) for index, name, key, fluid in rows]
    return Atlas(DEFAULT_ATLAS, regions, Volume(labels, GRID.affine), by_tissue, ATLAS_SOURCE)


def tractogram() -> Streamlines:
    """The stored streamlines and their mirror images."""
    stored = np.load(RESOURCES / "tractogram.npz")
    points = np.cumsum(stored["steps"].T, axis=0, dtype=np.float32) * STREAMLINE_UNIT_MM
    return Streamlines(np.ascontiguousarray(points), stored["lengths"].astype(int), mirrored=True)


@cache
def pretrained(threads: int = 1) -> Pretrained:
    """The template, the priors and the networks, which may use that many threads."""
    features = np.load(RESOURCES / "atlas.npz")["landmarks"] / STORED_ONE

    def networks(pattern: str) -> list[Network]:
        return [Network(path.read_bytes(), threads) for path in sorted(RESOURCES.glob(pattern))]

    return Pretrained(
        template(),
        priors(),
        Volume(features, COARSE_GRID.affine),
        Network((RESOURCES / "tissue.onnx").read_bytes(), threads),
        networks("lesions-*.onnx"),
        networks("t2w-lesions-*.onnx"),
        threads,
    )
