"""The measures in a cohort table: their kinds, and the scale on which each changes linearly."""

import csv
import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.new_lesions import SINCE_PREVIOUS_VISIT, running_total
from bids_msresponse.io.shipped import RESOURCES

LESION_FLOOR_ML = 0.1  # Keeps the logarithm finite for a patient without lesions.
GROWTH_Z = 3.0  # Standard errors: a volume that is stable passes for growing once in 700 times.
_WHOLE_BRAIN = frozenset(name for name in schema.names(schema.MEASURES) if name[-1] != "_")


class Kind(StrEnum):
    """What a measure is of, which decides whether more of it is better."""

    TISSUE = "tissue"
    FLUID = "fluid"
    LESION = "lesion"
    DISCONNECTION = "disconnection"
    UNKNOWN = "unknown"

    @property
    def benefit(self) -> int:
        """+1 where a higher rate means less damage, -1 where it means more, 0 if not claimed."""
        return {Kind.TISSUE: 1, Kind.UNKNOWN: 0}.get(self, -1)


# FreeSurfer's aseg and aparc names, without side, letter case or punctuation.
_FREESURFER = {
    Kind.LESION: "wmhypointensities nonwmhypointensities lesion lesions",
    Kind.FLUID: "csf lateralventricle inflatvent 3rdventricle 4thventricle 5thventricle "
    "ventriclechoroidvol inferiorlateralventricle",
    Kind.UNKNOWN: "choroidplexus vessel unknown maskvol estimatedtotalintracranialvol etiv "
    "intracranial surfaceholes",
    Kind.TISSUE: "thalamus thalamusproper caudate putamen pallidum hippocampus amygdala "
    "accumbensarea ventraldc brainstem cerebellumcortex cerebellumwhitematter cerebralcortex "
    "cerebralwhitematter ccanterior ccmidanterior cccentral ccmidposterior ccposterior cortexvol "
    "cerebralwhitemattervol subcortgrayvol totalgrayvol brainsegvolnotvent "
    "bankssts caudalanteriorcingulate caudalmiddlefrontal cuneus entorhinal fusiform "
    "inferiorparietal inferiortemporal isthmuscingulate lateraloccipital lateralorbitofrontal "
    "lingual medialorbitofrontal middletemporal parahippocampal paracentral parsopercularis "
    "parsorbitalis parstriangularis pericalcarine postcentral posteriorcingulate precentral "
    "precuneus rostralanteriorcingulate rostralmiddlefrontal superiorfrontal superiorparietal "
    "superiortemporal supramarginal frontalpole temporalpole transversetemporal insula",
}
FREESURFER_KINDS = {name: kind for kind, names in _FREESURFER.items() for name in names.split()}
NOT_TISSUE = re.compile(
    r"ventric|lat_?vent|csf|fluid|plexus|lesion|intens|wmh|black_?hole|_(?:icv|tiv|pvs)(?:_|$)"
)
"""In a name that nothing declares, these are enough to doubt tissue, though not to claim a kind."""
SIDE_WORD = re.compile(r"(?<=[_.])(?:left|right|lh|rh)[_.]|[_.](?:left|right|lh|rh)$")
"""How other tools mark a side."""


def is_measure(column: str) -> bool:
    """Whether this header is of something that is analysed."""
    return column in _WHOLE_BRAIN or column.startswith(("vol_", "disc_"))


def is_volume(name: str) -> bool:
    """Whether this is the volume of the brain or of a region."""
    return name == "brain_ml" or name.startswith("vol_")


def is_logarithmic(name: str) -> bool:
    """Whether `linearised` takes its logarithm, so that its slope is a share a year."""
    return is_volume(name) or name == "lesion_ml"


def unsided(name: str) -> str:
    """The name that a region's two sides share.

    >>> [unsided(name) for name in ("vol_thalamus_L", "vol_right_thalamus", "vol_left")]
    ['vol_thalamus', 'vol_thalamus', 'vol_left']
    """
    if name.endswith(("_L", "_R")):
        return name[:-2]
    shared = SIDE_WORD.sub("", name, count=1)
    return shared if is_measure(shared) else name


def _region(name: str) -> str:
    """A volume's name as `FREESURFER_KINDS` spells it: without side, affixes or punctuation."""
    return re.sub(r"^vol_(?:ctx_)?|_volume$|[\W_]", "", unsided(name).casefold())


@cache
def _atlas_kinds() -> dict[str, Kind]:
    declared = {}
    atlas = (RESOURCES / "atlas.tsv").read_text("utf-8")
    for row in csv.DictReader(atlas.splitlines(), delimiter="\t"):
        declared[_region(f"vol_{row['key']}")] = Kind.FLUID if row["fluid"] == "1" else Kind.TISSUE
    return declared


def declared_kind(name: str) -> Kind | None:
    """A measure's kind by the schema, the built-in atlas or FreeSurfer; None for other volumes."""
    if name.startswith("disc_"):
        return Kind.DISCONNECTION
    if not name.startswith("vol_"):
        return Kind.TISSUE if name == "brain_ml" else Kind.LESION
    return FREESURFER_KINDS.get(_region(name)) or _atlas_kinds().get(_region(name))


def kind_of(name: str, grows: bool = False) -> Kind:
    """A measure's kind. An undeclared volume is tissue unless it `grows` or is `NOT_TISSUE`."""
    doubted = grows or NOT_TISSUE.search(name.casefold())
    return declared_kind(name) or (Kind.UNKNOWN if doubted else Kind.TISSUE)


@dataclass(frozen=True, eq=False)
class Measures:
    """A cohort's measures, on the scale of `linearised`."""

    names: list[str]
    values: np.ndarray
    """(visits, measures), NaN where missing."""
    growing: frozenset[str] = frozenset()
    """Undeclared regions, by their `unsided` names, that plainly grow with time."""

    @cached_property
    def kinds(self) -> list[Kind]:
        """Each measure's kind."""
        return [kind_of(name, unsided(name) in self.growing) for name in self.names]

    @cached_property
    def benefit(self) -> np.ndarray:
        """(measures,) +1 where a higher rate is less damage, -1 where more, 0 if not claimed."""
        return np.array([kind.benefit for kind in self.kinds], int)

    def sides(self) -> tuple[list[str], np.ndarray]:
        """The regions' names, and a (measures, regions) matrix that is 1 for a region's sides."""
        region, names = pd.factorize(np.array([unsided(name) for name in self.names]))
        return names.tolist(), np.eye(len(names))[region]

    def merged(self) -> "Measures":
        """Left and right averaged. A visit that lacks either side lacks the region."""
        names, member = self.sides()
        missing = np.isnan(self.values)
        mean = np.where(missing, 0, self.values) @ (member / member.sum(axis=0))
        mean[missing @ member > 0] = np.nan
        return Measures(names, mean, self.growing)


def intracranial_ml(table: pd.DataFrame) -> np.ndarray:
    """Each visit's divisor. A gap takes the patient's median, so it cannot make a step.

    A patient with none takes the table's median. That changes no slope, and keeps their levels
    among the others', for the analyses that adjust for them.
    """
    if "icv_ml" not in table:
        return np.ones(len(table))
    icv = table["icv_ml"].where(table["icv_ml"] > 0)
    usual = icv.groupby([table["site"], table["participant_id"]]).transform("median")
    return icv.fillna(usual).fillna(icv.median()).fillna(1.0).to_numpy(float)


def visit_years(table: pd.DataFrame) -> pd.Series:
    """Each visit's time in years, from an origin that a patient's visits share.

    It is the time from the first visit, where a history gives that. Otherwise it is the time from
    treatment; in a table without any, the date; and failing that, the age.
    """
    if "days_from_first_visit" in table:
        others = visit_years(table.drop(columns="days_from_first_visit"))
        return (table["days_from_first_visit"] / schema.YEAR_DAYS).fillna(others)
    for name in ("years_from_treatment", "acq_time", "age_at_visit"):
        if name in table and table[name].notna().any():
            if name == "acq_time":
                return (table[name] - table[name].min()).dt.days / schema.YEAR_DAYS
            return table[name]
    return pd.Series(np.nan, table.index)


def on_linear_scale(table: pd.DataFrame, names: list[str]) -> np.ndarray:
    """(visits, measures): log(volume / intracranial volume), and other measures as they are.

    Lesion volume first gains `LESION_FLOOR_ML`. Any other volume of 0 is missing.
    """
    values = table[names].to_numpy(float, copy=True)
    if "lesion_ml" in names:
        values[:, names.index("lesion_ml")] += LESION_FLOOR_ML
    logged = np.array([is_logarithmic(name) for name in names], bool)
    volumes = values[:, logged]
    values[:, logged] = np.log(np.where(volumes > 0, volumes, np.nan))
    values[:, logged] -= np.log(intracranial_ml(table))[:, None]
    return values


def _grows(table: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Whether each column of `values` (visits, measures) plainly rises with time.

    Each patient gives u = sum((t - mean t) * (y - mean y)), the numerator of their least-squares
    slope. Patients are independent, so z = sum(u) / sqrt(sum(u^2)) is the score test of no trend,
    with a variance that is robust to repeated visits. Visits on different scanners are not
    compared, lest an upgrade pass for growth. Treatment plays no part.
    """
    patient = table.groupby(schema.PATIENT_KEY, sort=False).ngroup().to_numpy()
    alike = table.columns.intersection([*schema.PATIENT_KEY, "scanner", "field_strength"])
    series = table.groupby(list(alike), sort=False, dropna=False).ngroup().to_numpy()
    both = pd.DataFrame(np.column_stack([visit_years(table), values]))
    centred = both - both.groupby(series).transform("mean")
    scores = centred.iloc[:, 1:].mul(centred[0], axis=0).groupby(patient).sum().to_numpy()
    return scores.sum(axis=0) > GROWTH_Z * np.sqrt((scores**2).sum(axis=0))


def linearised(table: pd.DataFrame) -> Measures:
    """The measures of a cohort table that is `in_order`, sorted by name and `on_linear_scale`.

    New lesions become their running total, whose slope is their rate.
    """
    names = sorted(filter(is_measure, table.columns))
    values = on_linear_scale(table, names)
    for name in table.columns.intersection(SINCE_PREVIOUS_VISIT):
        values[:, names.index(name)] = running_total(table, name)
    present = np.isfinite(values).any(axis=0)
    names, values = np.array(names, str)[present].tolist(), values[:, present]
    undeclared = [k for k, name in enumerate(names) if declared_kind(name) is None]
    grows = _grows(table, values[:, undeclared])
    growing = (unsided(names[k]) for k, rises in zip(undeclared, grows, strict=True) if rises)
    return Measures(names, values, frozenset(growing))
