"""Synthetic T1w and FLAIR scans of a brain with known atrophy and known lesions."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import Tissue
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.simulate.acquisition import add_bias_and_noise, random_pose, slab_average

# These constants are meant to look like clinical scans. None is measured from data.
T1W_LEVELS = (0.25, 0.7, 1.0)  # Fluid, cortex and white matter.
FLAIR_LEVELS = (0.15, 1.2, 1.0)
T1W_LESION, FLAIR_LESION = 0.75, 1.8
# By distance from the brain: a dark skull, a bright scalp, then air.
HEAD_MM, HEAD_LEVELS = (0, 1, 5, 6, 10, 11), (0, 0.1, 0.1, 1.3, 1.3, 0)
HULL_BLUR_MM, HULL_SHARE = 3, 0.3  # The inside of the skull: the brain with its sulci closed.
LESION_EDGE_MM, LESION_GAP_MM = 0.5, 10
SLICE_TILT_DEGREES, SLICE_OFFSET_MM = 4, 3  # Of the slices against the head, at most.
HEAD_TILT_DEGREES, HEAD_OFFSET_MM = 5, 10  # Of the head in the scanner, at most.
BIAS, T1W_NOISE, FLAIR_NOISE = 0.04, 0.015, 0.02
FFT_MARGIN_VOXELS = 32  # Keeps the periodic copies of the field apart.


def _laplacian(k: tuple[np.ndarray, ...]) -> np.ndarray:
    """The filter ``-|k|²``, kept off 0, for wave numbers along each axis that broadcast."""
    return -np.maximum(sum(along**2 for along in k), 1e-12).astype(np.float32)


def shrinking(loss: Volume) -> Volume:
    """The warp that, used to resample an image, takes the share `loss` of each voxel's volume.

    It is ``u = ∇φ`` with ``Δφ = loss / (1 - loss)``, solved by FFT, so tissue around the loss moves
    but keeps its volume. The result is (x, y, z, 3) in mm, on the grid of `loss`.
    """
    shape = [fft.next_fast_len(n + FFT_MARGIN_VOXELS) for n in loss.grid.shape]
    spacing = loss.grid.spacing
    k = np.ix_(*(2 * np.pi * fft.fftfreq(n, mm) for n, mm in zip(shape, spacing, strict=True)))
    source = np.zeros(shape, np.float32)
    inside = tuple(map(slice, loss.grid.shape))
    source[inside] = loss.data / (1 - loss.data)
    margin = np.ones(shape, bool)
    margin[inside] = False
    source[margin] = -source.sum() / margin.sum()  # What is lost comes from outside the image.
    potential = fft.fftn(source) / _laplacian(k)
    derivatives = ((1j * along).astype(np.complex64) for along in k)
    components = [fft.ifftn(potential * derivative).real[inside] for derivative in derivatives]
    to_world = (loss.affine[:3, :3] / spacing).T
    return loss.with_data((np.stack(components, axis=-1) @ to_world).astype(np.float32))


def lesion_balls(white: Volume, radii_mm: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """An (x, y, z) mask for each radius: separate round lesions, wholly within the mask `white`."""
    room = ndimage.distance_transform_edt(white.data, white.grid.spacing)
    axes, balls = np.ogrid[tuple(map(slice, room.shape))], []
    for radius in radii_mm:
        centre = rng.choice(np.argwhere(room > radius))
        offsets = zip(axes, centre, white.grid.spacing, strict=True)
        squared = sum(((axis - c) * mm).astype(np.float32) ** 2 for axis, c, mm in offsets)
        balls.append(squared <= radius**2)
        room[squared < (radius + LESION_GAP_MM) ** 2] = 0
    return balls


@dataclass(frozen=True, eq=False)
class Phantom:
    """One brain in both contrasts, with its tissue classes."""

    t1w: Volume
    flair: Volume
    tissue: Volume
    intracranial: np.ndarray
    """The (x, y, z) mask of the inside of the skull."""

    @classmethod
    def of(cls, stripped: Volume, tissue: Volume) -> "Phantom":
        """From a stripped T1w, under a schematic skull and scalp."""
        kinds = (Tissue.VENTRICLE, Tissue.CORTEX, Tissue.WHITE_MATTER)
        levels = [np.median(stripped.data[tissue.data == kind]) for kind in kinds]
        hull = smooth(tissue.with_data(tissue.data > 0), HULL_BLUR_MM).data > HULL_SHARE
        outside_mm = ndimage.distance_transform_edt(~hull, tissue.grid.spacing)
        head = np.interp(outside_mm, HEAD_MM, HEAD_LEVELS)

        def in_contrast(wanted: tuple[float, ...]) -> Volume:
            data = np.where(hull, np.interp(stripped.data, levels, wanted), head)
            return stripped.with_data(data.astype(np.float32))

        return cls(in_contrast(T1W_LEVELS), in_contrast(FLAIR_LEVELS), tissue, hull)

    @property
    def white(self) -> Volume:
        """The mask of cerebral white matter."""
        return self.tissue.with_data(self.tissue.data == Tissue.WHITE_MATTER)

    def scanned(
        self,
        warp: Volume,
        atrophy: np.ndarray,
        lesions: np.ndarray,
        spacing_mm: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Volume, Volume, Volume]:
        """T1w, FLAIR and lesion mask of one visit, with its own head position, bias and noise.

        Parameters
        ----------
        warp
            From the visit's points to the phantom's, in mm. It moves the whole head.
        atrophy
            More of that, on the same grid, which moves the brain alone, as from `shrinking`. Fluid
            fills the room that it leaves in the skull.
        lesions
            An (x, y, z) mask on the phantom's grid.
        spacing_mm
            The (3,) voxel size of the scans.
        """
        share = smooth(self.tissue.with_data(lesions), LESION_EDGE_MM).data[..., None]
        scans, inside = np.stack([self.t1w.data, self.flair.data], -1), self.intracranial[..., None]
        fluid = np.array([T1W_LEVELS[0], FLAIR_LEVELS[0]], np.float32)
        lesion = np.array([T1W_LESION, FLAIR_LESION], np.float32)
        brain = np.where(inside, scans + share * (lesion - scans), fluid)

        def moved(layers: list[np.ndarray], by: Volume) -> np.ndarray:
            return resample(self.t1w.with_data(np.concatenate(layers, -1)), self.t1w.grid, by).data

        # The layers are T1w, FLAIR and a share: of the skull's inside, and then of lesion.
        head = moved([scans * ~inside, inside], warp)
        stack = self.t1w.with_data(moved([brain, share], warp.with_data(warp.data + atrophy)))
        stack.data[..., :2] = head[..., :2] + head[..., 2:] * stack.data[..., :2]
        slices = random_pose(stack.grid, SLICE_TILT_DEGREES, SLICE_OFFSET_MM, rng)
        stack = slab_average(stack, spacing_mm, slices)
        grid = stack.grid.moved(random_pose(stack.grid, HEAD_TILT_DEGREES, HEAD_OFFSET_MM, rng))
        t1w, flair, mask = (
            Volume(layer.copy(), grid.affine) for layer in np.moveaxis(stack.data, -1, 0)
        )
        return (
            add_bias_and_noise(t1w, BIAS, T1W_NOISE, rng),
            add_bias_and_noise(flair, BIAS, FLAIR_NOISE, rng),
            mask.with_data(mask.data > 0.5),
        )
