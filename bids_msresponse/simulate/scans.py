"""Synthetic T1w and FLAIR scans of a brain with known atrophy and known lesions."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from bids_msresponse.imaging.template import WHITE, Tissue
from bids_msresponse.imaging.volume import Volume, resample, smooth
from bids_msresponse.simulate.acquisition import degrade, random_pose, slab_average

T1W_LEVELS = (0.25, 0.7, 1.0)  # Fluid, cortex and white matter.
FLAIR_LEVELS = (0.15, 1.2, 1.0)
T1W_LESION, FLAIR_LESION = 0.75, 1.8


def shrinking(loss: Volume) -> Volume:
    """The displacement that, used to resample an image, takes `loss` of the volume at each voxel.

    It is the gradient of a potential, so tissue around the loss moves but keeps its volume.
    """
    shape = [fft.next_fast_len(n + 32) for n in loss.grid.shape]
    spacing = loss.grid.spacing
    k = np.ix_(*(2 * np.pi * fft.fftfreq(n, mm) for n, mm in zip(shape, spacing, strict=True)))
    source = np.zeros(shape, np.float32)
    inside = tuple(map(slice, loss.grid.shape))
    source[inside] = loss.data / (1 - loss.data)
    margin = np.ones(shape, bool)
    margin[inside] = False
    source[margin] = -source.sum() / margin.sum()  # What is lost comes from outside the image.
    potential = fft.fftn(source) / -np.maximum(sum(wave**2 for wave in k), 1e-12).astype(np.float32)
    along = [fft.ifftn(potential * (1j * wave).astype(np.complex64)).real[inside] for wave in k]
    return loss.with_data(
        (np.stack(along, axis=-1) @ (loss.affine[:3, :3] / spacing).T).astype(np.float32)
    )


def lesion_balls(white: Volume, radii_mm: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Separate round lesions that lie wholly within the mask `white`."""
    room = ndimage.distance_transform_edt(white.data, white.grid.spacing)
    axes, balls = np.ogrid[tuple(map(slice, room.shape))], []
    for radius in radii_mm:
        centre = rng.choice(np.argwhere(room > radius))
        offsets = zip(axes, centre, white.grid.spacing, strict=True)
        squared = sum(((axis - c) * mm).astype(np.float32) ** 2 for axis, c, mm in offsets)
        balls.append(squared <= radius**2)
        room[squared < (radius + 10) ** 2] = 0
    return balls


@dataclass(frozen=True, eq=False)
class Phantom:
    """One brain in both contrasts, with its tissue classes."""

    t1w: Volume
    flair: Volume
    tissue: Volume

    @classmethod
    def of(cls, stripped: Volume, tissue: Volume) -> "Phantom":
        """From a stripped T1w, under a schematic skull and scalp."""
        kinds = (Tissue.VENTRICLE, Tissue.CORTEX, Tissue.WHITE_MATTER)
        levels = [np.median(stripped.data[tissue.data == kind]) for kind in kinds]
        hull = smooth(tissue.with_data(tissue.data > 0), 3).data > 0.3
        outside_mm = ndimage.distance_transform_edt(~hull, tissue.grid.spacing)
        head = np.interp(outside_mm, [0, 1, 5, 6, 10, 11], [0, 0.1, 0.1, 1.3, 1.3, 0])
        t1w, flair = (
            stripped.with_data(
                np.where(hull, np.interp(stripped.data, levels, own), head).astype(np.float32)
            )
            for own in (T1W_LEVELS, FLAIR_LEVELS)
        )
        return cls(t1w, flair, tissue)

    @property
    def white(self) -> Volume:
        return self.tissue.with_data(np.isin(self.tissue.data, WHITE[:1]))

    def scanned(
        self, warp: Volume, lesions: np.ndarray, spacing_mm: np.ndarray, rng: np.random.Generator
    ) -> tuple[Volume, Volume, Volume]:
        """T1w, FLAIR and lesion mask of one visit, with its own head position, bias and noise."""
        share = smooth(self.tissue.with_data(lesions), 0.5).data
        layers = [
            s.data + share * (level - s.data)
            for s, level in ((self.t1w, T1W_LESION), (self.flair, FLAIR_LESION))
        ]
        stack = resample(
            self.t1w.with_data(np.stack([*layers, share], axis=-1)), self.t1w.grid, warp
        )
        stack = slab_average(stack, spacing_mm, random_pose(stack.grid, 4, 3, rng))
        grid = stack.grid.moved(random_pose(stack.grid, 5, 10, rng))
        t1w, flair, mask = (
            Volume(layer.copy(), grid.affine) for layer in np.moveaxis(stack.data, -1, 0)
        )
        return (
            degrade(t1w, 0.04, 0.015, rng),
            degrade(flair, 0.04, 0.02, rng),
            mask.with_data(mask.data > 0.5),
        )
