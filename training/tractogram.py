"""Track the shipped tractogram through the HCP1065 fibre directions."""

import nibabel as nib
import numpy as np
from dipy.data import default_sphere
from dipy.direction.peaks import PeaksAndMetrics
from dipy.tracking.local_tracking import LocalTracking
from dipy.tracking.stopping_criterion import BinaryStoppingCriterion
from dipy.tracking.streamline import length, set_number_of_points
from nibabel.affines import apply_affine
from nilearn import datasets

from bids_msresponse.imaging.disconnection import index_streamlines
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from training.prepare import arguments

STREAMLINES = 110_000  # Doubled by mirroring, so that left and right are treated alike.
MIN_MM, MAX_MM, POINT_MM = 20, 250, 4.0
INTO_CORTEX_MM = 3.0  # Fibre directions fade before the cortex, which the ends have to reach.
MIN_STRENGTH = 0.03
CLEAR_OF_FLUID = 0.45  # On the template's T1w scale, between fluid and grey matter.


def _directions(peaks: np.ndarray) -> PeaksAndMetrics:
    sphere = default_sphere.subdivide(n=1)
    strength = np.linalg.norm(peaks, axis=-1)
    present = strength > MIN_STRENGTH
    nearest = [
        np.abs(part @ sphere.vertices.T).argmax(1) for part in np.array_split(peaks[present], 50)
    ]
    field = PeaksAndMetrics()
    field.sphere, field.peak_indices = sphere, np.full(strength.shape, -1, np.int32)
    field.peak_indices[present] = np.concatenate(nearest)
    field.peak_values = np.where(present, strength, 0).astype(float)
    field.ang_thr, field.qa_thr, field.total_weight = 40, MIN_STRENGTH, 0.3
    return field


def _extended(line: np.ndarray) -> np.ndarray:
    outward = line[[0, -1]] - line[[2, -3]]
    tips = line[[0, -1]] + INTO_CORTEX_MM * outward / np.linalg.norm(outward, axis=1)[:, None]
    line = np.vstack([tips[0], line, tips[1]])
    return set_number_of_points(line, round(length(line) / POINT_MM) + 1)


def main() -> None:
    args = arguments(__doc__).parse_args()
    image = nib.as_closest_canonical(nib.load(args.data / "tractography/hcp1065-peaks.nii.gz"))
    peaks = Volume(image.get_fdata().reshape(*image.shape[:3], 3, 3), image.affine)
    template = resources.template_t1w()
    allowed = np.linalg.norm(peaks.data, axis=-1).max(axis=-1) > MIN_STRENGTH
    allowed &= resample(template, peaks.grid).data > CLEAR_OF_FLUID
    white = datasets.load_mni152_wm_template(resolution=1).get_fdata()
    rng = np.random.default_rng(0)
    voxels = rng.choice(np.argwhere(white > 0.3), 10 * STREAMLINES)
    seeds = apply_affine(template.affine, voxels + rng.uniform(-0.5, 0.5, voxels.shape))
    stop = BinaryStoppingCriterion(allowed.astype(float))
    lines = []
    for line in LocalTracking(
        _directions(peaks.data), stop, seeds, peaks.affine, 1.0, maxlen=MAX_MM
    ):
        if MIN_MM <= len(line) <= MAX_MM:
            lines.append(_extended(line))
        if len(lines) == STREAMLINES:
            break
    points = np.round(np.concatenate(lines) / resources.STREAMLINE_UNIT_MM).astype(np.int16)
    np.savez_compressed(
        resources.RESOURCES / "tractogram.npz",
        steps=np.diff(points, axis=0, prepend=0).astype(np.int16).T.copy(),
        lengths=np.array([len(line) for line in lines], np.uint8),
    )
    reached = index_streamlines(resources.tractogram(), template.grid).getnnz(axis=0) > 0
    print(f"White matter reached at 1 mm: {reached[white.ravel() > 0.5].mean():.1%}")


if __name__ == "__main__":
    main()
