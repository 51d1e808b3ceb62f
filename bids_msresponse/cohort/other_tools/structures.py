"""Other tools' names for structures, as the cohort table's columns."""

import re
from collections import Counter
from functools import cache

import pandas as pd

from bids_msresponse.cohort.measures import FREESURFER_KINDS, Kind, kind_of, unsided
from bids_msresponse.io.tables import header_key

SINCE_FIRST, SINCE_PREVIOUS, UNSTATED = "pbvc_from_baseline", "pbvc_from_previous", "pbvc"
CHANGES = [SINCE_FIRST, SINCE_PREVIOUS, UNSTATED]
"""Per cent brain volume change, by what it is counted from."""

_SPELLINGS = {
    "icv_ml": "etiv estimatedtotalintracranialvol intracranialvol intracranial totalintracranial "
    "sbtiv stiv icv tiv icvml",
    "brain_ml": "brainsegvolnotvent brainml brainvolume",
    "lesion_ml": "lesions lesionml",
    UNSTATED: "pbvc pbvcpercent percentbrainvolumechange percentagebrainvolumechange "
    "brainvolumechange brainchangepercent",
    SINCE_FIRST: "pbvcfrombaseline pbvcsincebaseline cumulativepbvc",
    SINCE_PREVIOUS: "pbvcfromprevious pbvcsinceprevious intervalpbvc",
}
WHOLE_HEAD = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
ALIASES = {
    "thalamusproper": "thalamus",
    "inferiorlateralventricle": "inf_lat_vent",
    "cortexvol": "cerebral_cortex",
    "cerebralwhitemattervol": "cerebral_white_matter",
    "corticalwhitemattervol": "cerebral_white_matter",
    "ventraldc": "ventral_dc",
    "brainstem": "brain_stem",
}
UNUSED = re.compile(
    "brainseg.*|supratentorial.*|totalgrayvol|subcortgrayvol|ventriclechoroidvol|maskvol.*"
    "|surfaceholes|unknown|background|skull|softnonbraintissue|fluidinsideeyes|vessel|opticchiasm"
    "|5thventricle|nonwmhypointensities"
)
"""Totals that repeat their parts, what is no brain or no volume, and specks that are mostly 0."""
SIDED = re.compile(
    r"(?:ctx[-_ ])?(?P<side>left|right|lh|rh)(?:[-_ .]|(?=cort|cerebral|surface))(?P<region>.+)"
)
"""A side stands apart, unlike the start of `rhinal`, except in totals such as `lhCortexVol`."""
IN_MM3 = re.compile(r"[\W_]*mm(?:3|\^3|³)\W*$", re.I)
IN_ML = re.compile(r"[\W_]+ml\W*$", re.I)
NO_VOLUME = re.compile(r"(?:thickness|_area|curv|std)$")
NO_PARCEL = re.compile(
    "cerebell|cerebral|thalamus|caudate|putamen|pallidum|hippocampus|amygdala|accumbens|ventral_dc"
    "|brain_stem|_cc_"
)
"""Any other tissue is a parcel of the cortex."""
PARCELS_FOR_A_CORTEX = 20
"""With so many cortical parcels on a side, its whole cortex only repeats them."""


@cache
def column_of(header: str) -> str | None:
    """Return the column that a tool's header gives, or None for one that is not analysed.

    >>> [column_of(h) for h in ("Left-Thalamus-Proper", "rh_insula_volume", "eTIV", "MaskVol")]
    ['vol_thalamus_L', 'vol_insula_R', 'icv_ml', None]
    """
    written = header.strip().casefold().removeprefix("vol_")
    text = IN_ML.sub("", IN_MM3.sub("", written))
    if whole := WHOLE_HEAD.get(header_key(written)) or WHOLE_HEAD.get(header_key(text)):
        return whole
    side = ""
    if match := SIDED.fullmatch(text):
        side, text = f"_{match['side'][0].upper()}", match["region"]
    elif text.endswith(("_l", "_r")):
        side, text = text[-2:].upper(), text[:-2]
    text = re.sub(r"[\W_]+", "_", text).strip("_").removesuffix("_volume")
    if UNUSED.fullmatch(header_key(text)) or (NO_VOLUME.search(text) and "accumbens" not in text):
        return None
    return f"vol_{ALIASES.get(header_key(text), text)}{side}"


def is_known(header: str) -> bool:
    """Return whether this is plainly a tool's name for a structure, analysed or not."""
    name = column_of(header)
    if name is None or not name.startswith("vol_") or header.casefold().startswith("vol_"):
        return True
    return header_key(unsided(name)[len("vol_") :]) in FREESURFER_KINDS


def without_repeats(volumes: pd.DataFrame) -> pd.DataFrame:
    """Return a tool's volumes with `brain_ml`, and without the totals whose parts are there.

    SAMSEG and SynthSeg state no brain volume. It is the sum of their tissue, lesions included.
    """
    volumes = volumes.loc[:, (volumes.fillna(0) != 0).any()]
    regions = volumes.filter(regex="^vol_").columns
    volumes = volumes.drop(
        columns=[unsided(n) for n in regions if unsided(n) != n], errors="ignore"
    )
    tissue = [n for n in volumes.filter(regex="^vol_") if kind_of(n) is Kind.TISSUE]
    cortex = [name for name in tissue if unsided(name) == "vol_cerebral_cortex"]
    parcels = [name for name in tissue if not NO_PARCEL.search(name)]
    if "brain_ml" not in volumes and cortex and "vol_cerebral_white_matter_L" in tissue:
        parts = [name for name in tissue if name not in parcels]
        lesions = volumes.filter(["lesion_ml", "vol_wm_hypointensities"]).sum(axis=1)
        volumes = volumes.assign(brain_ml=volumes[parts].sum(axis=1, skipna=False) + lesions)
    parcels_by_side = Counter(name[-2:] for name in parcels)
    parcelled = [name for name in cortex if parcels_by_side[name[-2:]] >= PARCELS_FOR_A_CORTEX]
    return volumes.drop(columns=parcelled)
