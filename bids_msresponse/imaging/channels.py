"""Which of a patient's scans are compared with which, when change is measured."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from bids_msresponse.imaging.contrasts import CONTRASTS
from bids_msresponse.imaging.cranium import Cranium
from bids_msresponse.imaging.ruler import NO_DISTORTION, Distortion, measure_distortion
from bids_msresponse.imaging.translation import fluid_edges
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.parallel import in_threads


@dataclass(frozen=True, eq=False)
class PlacedScan:
    """One standardised scan, rigidly in the patient's space."""

    visit: int
    """Counted from 0."""
    contrast: str
    image: Volume
    stripped: bool = False
    distortion: Distortion = NO_DISTORTION


Channel = list[PlacedScan]
"""Scans that are compared with their mean: at most one of each visit, and at least two."""


def is_mixed(channel: Channel) -> bool:
    """Whether its scans differ in contrast."""
    return len({scan.contrast for scan in channel}) > 1


def form_channels(scans: list[PlacedScan]) -> list[Channel]:
    """A channel for each contrast that visits share, and a mixed one if those leave visits apart.

    The mixed channel holds each visit's first scan. It is far noisier than the others.

    Examples
    --------
    >>> def contrasts(*visits):
    ...     scans = [PlacedScan(k, c, None) for k, own in enumerate(visits) for c in own.split()]
    ...     return [[scan.contrast for scan in channel] for channel in form_channels(scans)]
    >>> contrasts("t1w flair", "t1w t2w", "t2w")
    [['t1w', 't1w'], ['t2w', 't2w']]
    >>> contrasts("t1w flair", "t1w", "t2w")
    [['t1w', 't1w'], ['t1w', 't1w', 't2w']]
    """
    by_contrast = ([scan for scan in scans if scan.contrast == name] for name in CONTRASTS)
    channels = [channel for channel in by_contrast if len(channel) > 1]
    first = {scan.visit: scan for scan in reversed(scans)}
    linked = np.zeros((len(first), len(first)), bool)
    for channel in channels:
        linked[channel[0].visit, [scan.visit for scan in channel]] = True
    if connected_components(linked, directed=False)[0] > 1:
        channels.append([first[visit] for visit in sorted(first)])
    return channels


def _with_distortions(channel: Channel, cranium: Cranium | None) -> Channel:
    """The channel with the distortion of each scan that shows the skull."""
    if cranium is None:
        return channel
    whole = [scan for scan in channel if not scan.stripped]
    found = dict(zip(whole, measure_distortion([s.image for s in whole], cranium), strict=True))
    return [replace(scan, distortion=found.get(scan, NO_DISTORTION)) for scan in channel]


def comparable_channels(
    scans: list[PlacedScan], cranium: Cranium | None, priors: Volume, threads: int = 1
) -> list[Channel]:
    """`form_channels`, with each scan's distortion. A mixed channel has only `fluid_edges`."""

    def prepared(channel: Channel) -> Channel:
        channel = _with_distortions(channel, cranium)
        if not is_mixed(channel):
            return channel
        return [replace(s, image=fluid_edges(s.image, s.contrast, priors)) for s in channel]

    return in_threads(prepared, form_channels(scans), threads)
