"""What was found in one visit alone, kept so that a patient's next visit does not repeat it.

A file holds transforms, figures of quality and a lesion mask. It holds no scan, so it is small and
shows no face.
"""

import zlib
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from bids_msresponse.imaging.affine_fit import Alignment
from bids_msresponse.imaging.patient import ExaminedVisit
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.visit import Placement
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.files import replacing


class Examination(NamedTuple):
    """An `ExaminedVisit` without its scans."""

    placement: Placement
    quality: Quality
    lesions: Volume | None


def write_examination(examined: ExaminedVisit, path: Path) -> None:
    """Write an `.npz` file, whole or not at all."""
    visit, lesions = examined.visit, examined.lesions
    arrays: dict = {
        "contrasts": list(visit.scans),
        "template_to_visit": visit.template_to_visit,
        "transforms": [fit.transform for fit in visit.alignments.values()],
        "matches": [fit.match for fit in visit.alignments.values()],
        "quality": astuple(examined.quality),
    }
    if lesions:
        arrays |= {"lesions": lesions.data, "lesion_affine": lesions.affine}
    with replacing(path) as partial:
        np.savez_compressed(partial, **arrays)


def read_examination(path: Path) -> Examination | None:
    """What `write_examination` wrote; None if the file is missing or damaged."""
    try:
        with np.load(path) as stored:
            first, *others = stored["contrasts"].tolist()
            fits = map(Alignment, stored["transforms"], stored["matches"].tolist())
            return Examination(
                Placement(first, stored["template_to_visit"], dict(zip(others, fits, strict=True))),
                Quality(*stored["quality"].tolist()),
                Volume(stored["lesions"], stored["lesion_affine"]) if "lesions" in stored else None,
            )
    except (OSError, EOFError, ValueError, KeyError, BadZipFile, zlib.error):
        return None
