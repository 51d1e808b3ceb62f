"""The columns of the cohort table: each one's type, unit, range, vocabulary and synonyms.

The readers, the JSON dictionary of the fingerprints and the manual's page all come from here.
A range is what a sound value can be, not what is usual. It is there to catch another unit, or a
code such as -99 that stands for a missing value.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import pandas as pd

from bids_msresponse.io.tables import MISSING_WORDS

PATIENT_KEY = ["site", "participant_id"]
VISIT_KEY = [*PATIENT_KEY, "session_id"]
PROVENANCE = ("format_version", "atlas", "disconnection", "networks", "volumes_from")
"""Measures are comparable only where these agree. See `eligibility.provenance`."""
FIRST_NETWORKS = "a6945959"
"""The digest of the weights of release 0.1.0, whose tables do not state it."""
SCANS = {"t1w": "T1w", "flair": "FLAIR", "t2w": "T2w", "pdw": "PDw"}

YEAR_DAYS = 365.25
MAX_YEARS_FROM_TREATMENT = 40  # Clinical MRI is about this old.
MAX_YEARS_ON_TREATMENT = 50
MAX_SHARED_AGE = 89  # HIPAA and BIDS hold that a higher age can identify a patient.
MISSING_CODES = (9, 99, 999, 9999, 99999)
"""What statistics packages write for a missing value, with either sign."""


class Type(StrEnum):
    """What a column's cells hold."""

    TEXT = "text"
    CATEGORY = "category"
    NUMBER = "number"
    DATE = "date"


class Level(StrEnum):
    """What a column describes."""

    PATIENT = "patient"
    VISIT = "visit"


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table that users write.

    Attributes
    ----------
    name
        The header that the product uses. One that ends in an underscore, as ``vol_``, stands for
        every header that starts with it.
    type, description
        What the cells hold.
    unit
        Of a number. A JSON dictionary's other `Units` are converted to it.
    range
        The lowest and the highest sound number, both allowed.
    vocabulary
        Each value of a category, with its other spellings. Anything else is refused.
    synonyms
        Other headers, compared without letter case or punctuation.
    missing
        Words that mean a missing value here, beyond those of the column's type.
    level
        Whether it describes the patient or the visit.
    shareable
        Whether a site may send it for pooling.
    """

    name: str
    type: Type
    description: str
    unit: str = ""
    range: tuple[float, float] | None = None
    vocabulary: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    synonyms: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    level: Level = Level.VISIT
    shareable: bool = True


Columns = tuple[Column, ...]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _number(
    name: str,
    description: str,
    unit: str,
    limits: tuple[float, float],
    synonyms: str = "",
    level: Level = Level.VISIT,
) -> Column:
    return Column(name, Type.NUMBER, description, unit, limits, {}, _words(synonyms), level=level)


YES, NO = _words("y true t 1"), _words("n false f 0")

PARTICIPANT = Column(
    "participant_id",
    Type.TEXT,
    "The patient's label",
    synonyms=_words("participant subject_id subject subjid patient_id patient usubjid"),
    level=Level.PATIENT,
)
SESSION = Column(
    "session_id",
    Type.TEXT,
    "The visit's label",
    synonyms=_words("session ses visit_id visit timepoint"),
)
SITE = Column(
    "site",
    Type.TEXT,
    "The hospital or study site",
    synonyms=_words("site_id site_name centre center centre_id center_id hospital"),
    level=Level.PATIENT,
)
AGE = _number("age", "Age at the start of treatment", "year", (0, 110), "age_years", Level.PATIENT)
ACQ_TIME = Column(
    "acq_time",
    Type.DATE,
    "The visit's date",
    synonyms=_words("acq_date acquisition_date scan_date mri_date visit_date mridt"),
    shareable=False,
)

PATIENT = (
    Column(
        "arm",
        Type.TEXT,
        "The trial arm",
        synonyms=_words(
            "group treatment treatment_arm treatment_group trial_arm study_arm study_group "
            "randomised_arm randomized_arm randomisation randomization allocation trt trt01p"
        ),
        # An arm may be called 0, 9 or "none".
        missing=(*MISSING_WORDS, *_words("n.a. not-known -9 -99 -999 -9999 99 999 9999")),
        level=Level.PATIENT,
    ),
    Column(
        "dose",
        Type.TEXT,
        "The dose of the patient's arm, as a number in any one unit, for the test of trend",
        synonyms=_words("dose_mg dosage"),
        missing=MISSING_WORDS,
        level=Level.PATIENT,
    ),
    Column(
        "sex",
        Type.CATEGORY,
        "The patient's sex",
        vocabulary={
            "F": _words("female woman w weiblich femme v vrouw mujer femenino femmina"),
            "M": _words("male man männlich homme h hombre masculino maschio"),
            "O": _words("other x d diverse divers intersex non-binary"),
        },
        synonyms=_words("gender patient_sex"),
        missing=_words("u undisclosed unspecified not-reported"),
        level=Level.PATIENT,
    ),
    AGE,
    _number(
        "disease_duration",
        "Duration of the disease at the start of treatment",
        "year",
        (-0.5, 80),  # A diagnosis is sometimes confirmed just after treatment began.
        "disease_duration_years",
        Level.PATIENT,
    ),
    _number(
        "edss",
        "Expanded Disability Status Scale, at the start of treatment",
        "",
        (0, 10),
        "edss_score baseline_edss edss_baseline",
        Level.PATIENT,
    ),
    _number(
        "years_on_treatment",
        "How long the treatment lasted",
        "year",
        (0, MAX_YEARS_ON_TREATMENT),
        level=Level.PATIENT,
    ),
)

TIMING = (
    _number(
        "years_from_treatment",
        "Time since treatment or randomisation started; negative before",
        "year",
        (-MAX_YEARS_FROM_TREATMENT, MAX_YEARS_FROM_TREATMENT),
        "years_since_treatment years_from_randomisation years_from_randomization",
    ),
    ACQ_TIME,
    _number("age_at_visit", "Age at the visit", "year", (0, 110), "age_at_scan age_at_mri"),
    _number("duration_at_visit", "Duration of the disease at the visit", "year", (-10, 80)),
    _number(
        "days_since_steroids",
        "Time since the last course of steroids",
        "day",
        (0, 30_000),
        "days_from_steroids days_after_steroids",
    ),
)

HISTORY = (
    _number(
        "days_from_first_visit", "Time since the patient's first visit", "day", (-30_000, 30_000)
    ),
    _number(
        "first_visit_year", "The calendar year of that visit", "", (1800, 2200), "", Level.PATIENT
    ),
    Column(
        "treatment_history",
        Type.TEXT,
        "Each course as [drug, start, end] in JSON, in days from the first visit",
        level=Level.PATIENT,
    ),
    Column(
        "event_history",
        Type.TEXT,
        "Each relapse, course of steroids and EDSS as [event, day, value], likewise",
        level=Level.PATIENT,
    ),
)
"""What the tables of treatments and events become. They hold no date."""

TREATMENT_DATES = (
    Column(
        "treatment_start",
        Type.DATE,
        "The first day of treatment; with `acq_time` it gives `years_from_treatment`",
        synonyms=_words("treatment_start_date randomisation_date randomization_date randdt"),
        level=Level.PATIENT,
        shareable=False,
    ),
    Column(
        "treatment_end",
        Type.DATE,
        "The last day of treatment, if it ended; it gives `years_on_treatment`",
        synonyms=_words("treatment_end_date treatment_stop"),
        missing=_words("ongoing current continuing continues present active still-on-treatment"),
        level=Level.PATIENT,
        shareable=False,
    ),
)


def _protocol(prefix: str, scan: str) -> tuple[Column, ...]:
    """What a sidecar says of how one scan was acquired."""
    return (
        Column(f"{prefix}_sequence", Type.TEXT, f"The {scan}'s pulse sequence"),
        _number(f"{prefix}_tr_ms", f"The {scan}'s repetition time", "ms", (0, 100_000)),
        _number(f"{prefix}_te_ms", f"The {scan}'s echo time", "ms", (0, 5_000)),
        _number(f"{prefix}_ti_ms", f"The {scan}'s inversion time", "ms", (0, 20_000)),
        _number(f"{prefix}_flip_degrees", f"The {scan}'s flip angle", "degree", (0, 360)),
        Column(
            f"{prefix}_gradient_correction",
            Type.CATEGORY,
            f"Whether the {scan} was corrected for the gradients' non-linearity",
            vocabulary={
                "no": (*NO, "none", "nd", "off"),
                "2d": ("dis2d",),
                "3d": ("dis3d",),
                "yes": (*YES, "on"),
                "unknown": ("?",),
            },
        ),
        Column(f"{prefix}_coil", Type.TEXT, f"The {scan}'s receive coil"),
    )


SCANNER = (
    Column(
        "scanner",
        Type.TEXT,
        "A label for the scanner; never its serial number",
        synonyms=_words(
            "scanner_id scanner_name scanner_label mri_scanner scanner_model "
            "ManufacturersModelName ManufacturerModelName"
        ),
    ),
    Column(
        "manufacturer",
        Type.TEXT,
        "The scanner's maker",
        synonyms=_words("vendor scanner_manufacturer scanner_vendor"),
    ),
    _number(
        "field_strength",
        "The scanner's nominal field strength",
        "T",
        (0.01, 12),
        "MagneticFieldStrength tesla field_strength_t",
    ),
    Column(
        "software",
        Type.TEXT,
        "The version of the scanner's software",
        synonyms=_words("SoftwareVersions software_version scanner_software"),
    ),
    Column(
        "contrast_agent",
        Type.CATEGORY,
        "Whether the T1w had a contrast agent",
        vocabulary={
            "yes": YES
            + _words(
                "with with-contrast contrast post post-contrast post-gd post-gad enhanced "
                "contrast-enhanced ce + +c c+ gd gd+ +gd gad gado gadolinium gadobutrol "
                "gadoterate gadoteridol gadovist gadavist dotarem clariscan prohance multihance "
                "magnevist omniscan"
            ),
            "no": NO
            + _words(
                "none without without-contrast non-contrast no-contrast pre pre-contrast pre-gd "
                "pre-gad unenhanced non-enhanced native plain -c c- gd- -gd"
            ),
            "unknown": _words("? unk not-known"),
        },
        synonyms=_words("contrast gadolinium ContrastBolusIngredient ContrastBolusAgent"),
    ),
    *(column for prefix, scan in SCANS.items() for column in _protocol(prefix, scan)),
)
"""What the sidecars say, unless a sessions file says otherwise."""

GEOMETRY = tuple(
    column
    for prefix, scan in SCANS.items()
    for column in (
        _number(f"{prefix}_voxel_mm3", f"The {scan}'s voxel volume", "mm^3", (0.001, 500)),
        _number(
            f"{prefix}_slice_mm", f"The distance between the {scan}'s slices", "mm", (0.05, 50)
        ),
    )
)

PROCESSING = (
    Column("volume_contrasts", Type.TEXT, "The scans that volumes come from, as `T1w+FLAIR`"),
    Column("lesion_contrasts", Type.TEXT, "The scans in which the network found the lesions"),
    Column(
        "skull_stripped",
        Type.CATEGORY,
        "Whether the scans that volumes come from lack the skull, and so keep the scanner's errors",
        vocabulary={"yes": YES, "no": NO, "partly": ()},
    ),
    Column("lesion_source", Type.TEXT, "Who drew the lesions: the network, or the user"),
    Column(
        "qc_status",
        Type.CATEGORY,
        "Whether the visit passed quality control; one that did not is not analysed",
        vocabulary={
            "pass": (
                *_words("passed passed-qc qc-pass qc-passed ok good excellent acceptable accept"),
                *_words("accepted usable include included yes y true 1"),
            ),
            "fail": (
                *_words("failed failed-qc qc-fail qc-failed bad poor reject rejected unusable"),
                *_words("unacceptable not-ok no n false 0"),
            ),
            "excluded": ("exclude",),
        },
        synonyms=_words("qc qc_result qc_pass qc_passed quality_control"),
    ),
    Column("qc_reason", Type.TEXT, "Why the visit failed", shareable=False),
    Column(
        "synthetic",
        Type.CATEGORY,
        "Whether the visit is simulated, and describes no real patient",
        vocabulary={"yes": YES, "no": NO},
    ),
    Column(
        "format_version",
        Type.TEXT,
        "The version of this table's format and of the measures' definitions",
    ),
    Column("atlas", Type.TEXT, "The atlas that the regions come from"),
    Column(
        "disconnection",
        Type.TEXT,
        "The disconnection rule, with a digest of the user's tractograms",
    ),
    Column("networks", Type.TEXT, "A digest of the weights of the networks that made the measures"),
    Column("volumes_from", Type.TEXT, "The other tool that the volumes come from, if any"),
)

QUALITY = tuple(
    _number(f"qc_{name}", description, "", limits)
    for name, description, limits in (
        ("template_match", "Correlation of the scan's deep detail with the template's", (-1, 1)),
        ("flair_match", "Share of the FLAIR's variance that the aligned T1w explains", (-1, 1)),
        ("coverage", "Share of the brain inside the scan", (0, 1)),
        (
            "contrast",
            "How much darker fluid is than white matter (brighter, on T2w), where brain is 1",
            (-50, 50),
        ),
        ("visit_match", "Local correlation with another of the patient's visits", (-1, 1)),
        (
            "change_mismatch",
            "Residual after registration to the other visits, over the contrast",
            (0, 50),
        ),
        ("repeated_slices", "Number of slices that repeat the one before", (0, 1000)),
        ("slice_gap", "Largest jump between slices, against other visits, in slices", (-10, 10)),
        ("ghosting", "Signal that motion threw into the air, where brain is 1", (0, 50)),
        (
            "scale_percent",
            "Scanner's error of volume against the patient's mean, in per cent; removed",
            (-100, 100),
        ),
        (
            "distortion_mm",
            "Scanner's distortion beyond that, as a root mean square in mm; removed",
            (0, 100),
        ),
        ("atlas_overlap", "Soft Dice of the patient's tissue with the registered atlas", (0, 1)),
        ("brain_fraction", "Brain volume over intracranial volume", (0, 2)),
    )
)

MAX_HEAD_ML = 3000  # About twice the mean intracranial volume of adults.
ICV = _number(
    "icv_ml",
    "Intracranial volume",
    "mL",
    (0, MAX_HEAD_ML),
    "tiv_ml etiv_ml intracranial_volume_ml total_intracranial_volume_ml",
    Level.PATIENT,
)
MEASURES = (
    _number(
        "brain_ml",
        "Brain tissue, without the ventricles",
        "mL",
        (0, MAX_HEAD_ML),
        "brain_volume_ml whole_brain_volume_ml total_brain_volume_ml",
    ),
    _number(
        "lesion_ml",
        "Lesion volume",
        "mL",
        (0, 800),
        "lesion_volume_ml t2_lesion_volume_ml total_lesion_volume_ml flair_lesion_volume_ml",
    ),
    _number("lesion_count", "Number of separate lesions", "", (0, 900), "t2_lesion_count"),
    _number(
        "new_lesion_count",
        "Number of lesions that are new or enlarged since the previous visit that shows lesions",
        "",
        (0, 900),
        "new_lesions new_t2_lesions new_t2_lesion_count new_or_enlarging_t2_lesions",
    ),
    _number("new_lesion_ml", "Volume of those new or enlarged lesions", "mL", (0, 800)),
    _number("vol_", "Volume of", "mL", (0, MAX_HEAD_ML)),
    _number("disc_", "Disconnection, from 0 to 1, of", "", (0, 1)),
)

COLUMNS = (
    PARTICIPANT,
    SESSION,
    SITE,
    *PATIENT,
    *TIMING,
    *TREATMENT_DATES,
    *HISTORY,
    *SCANNER,
    *GEOMETRY,
    *PROCESSING,
    *QUALITY,
    ICV,
    *MEASURES,
)
"""The whole cohort table, in the order in which it is written."""
_BY_NAME = {column.name: column for column in COLUMNS}


def names(columns: Iterable[Column]) -> list[str]:
    """The columns' headers."""
    return [column.name for column in columns]


def column(name: str) -> Column | None:
    """The cohort table's column with this exact header, such as `age` or `vol_thalamus_L`."""
    prefix, _, region = name.partition("_")
    if region and (family := _BY_NAME.get(f"{prefix}_")):
        return replace(family, name=name, description=f"{family.description} {region}")
    return _BY_NAME.get(name)


def in_schema_order(headers: Iterable[str]) -> list[str]:
    """Those of `headers` that the schema knows, in its order; regions keep theirs, and are last."""
    position = {name: k for k, name in enumerate(_BY_NAME)}
    return sorted(filter(column, headers), key=lambda name: position.get(name, len(position)))


def in_column_order(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its columns `in_schema_order`, and then any of the user's own."""
    known = in_schema_order(table.columns)
    return table[[*known, *table.columns.difference(known, sort=False)]]


def dictionary(headers: Iterable[str]) -> dict[str, dict]:
    """The BIDS data dictionary of a table with these headers."""
    entries = {}
    for known in filter(None, map(column, headers)):
        entry = {
            "Description": known.description,
            "Units": known.unit,
            "Levels": {value: value for value in known.vocabulary},
        }
        entries[known.name] = {key: value for key, value in entry.items() if value}
    return entries


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """The one order of rows, so that the order they came in changes no result."""
    times = [name for name in ("years_from_treatment", "acq_time") if name in table]
    return table.sort_values([*PATIENT_KEY, *times, "session_id"], ignore_index=True)
