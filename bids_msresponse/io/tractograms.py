"""The user's tractograms, or else the one that ships."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.streamlines.tractogram_file import DataError, HeaderError

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.disconnection import StreamlineIndex, Streamlines, index_streamlines
from bids_msresponse.imaging.sampling import sample
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.settings import DEFAULT_SPACE

MIN_SHARE_IN_BRAIN = 0.7  # Leaves room for a spinal cord, and for a loose registration.
CHECKED_STRIDE = 50  # Every fiftieth point is plenty to tell that share.


def read_tractogram(
    path: Path, lazily: bool = False
) -> nib.streamlines.tractogram_file.TractogramFile:
    """A .tck or .trk file, in RAS mm. If `lazily`, only its header is read and checked."""
    try:
        return nib.streamlines.load(path, lazy_load=lazily)
    except (OSError, ValueError, TypeError, DataError, HeaderError) as error:
        raise InputError(f"{path} is not a readable .tck or .trk tractogram ({error}).") from None


@lru_cache(maxsize=1)
def shipped_index(labels: Volume) -> StreamlineIndex:
    """The tractogram that ships, on an atlas's grid. It is kept for a process's next patient."""
    return index_streamlines(resources.tractogram(), labels)


def load_tractograms(paths: tuple[Path, ...], labels: Volume) -> Iterator[StreamlineIndex]:
    """On the grid of an atlas's `labels`. One at a time, so many need no more memory than one."""
    if not paths:
        yield shipped_index(labels)
    for path in paths:
        lines = read_tractogram(path).streamlines
        points = lines.get_data().astype(np.float32).reshape(-1, 3)
        inside = sample(resources.template().brain, points[::CHECKED_STRIDE])
        if not np.isfinite(points).all() or not len(inside) or inside.mean() < MIN_SHARE_IN_BRAIN:
            raise InputError(
                f"{path.name} does not lie in the {DEFAULT_SPACE} brain. Register it first."
            )
        yield index_streamlines(
            Streamlines(points, np.array([len(line) for line in lines])), labels
        )
