"""What a synthetic clinic keeps: its tables of visits, treatments and events."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import YEAR_DAYS
from bids_msresponse.io.tables import write_table
from bids_msresponse.simulate.clinic.course import (
    BURDEN_PER_ML,
    FALSE_NEW_LESIONS,
    FIRST_LINE,
    FIRST_YEAR,
    LESION_ML,
    MONTH,
    YEARS,
    Course,
    Drug,
    Practice,
    simulate_course,
    true_slowing,
)
from bids_msresponse.simulate.clinic.doctors import Doctors
from bids_msresponse.simulate.clinic.regions import Regions

MONTH_DAYS = YEAR_DAYS / 12
START_DAY, RELAPSE_DAY, STEROID_DAY, SCAN_DAY = 2, 8, 11, 24
"""The order of things within a month."""
SCANNERS = np.array(["older 1.5 T", "newer 1.5 T", "3 T"])
THREE_TESLA = 2
UPGRADE_MONTH = 100
USUAL_ICV_ML, USUAL_BRAIN_ML = 1450, 1100
FLUID_SWELLING = -4.0
"""Ventricles give way, several times over, to a brain that swells."""


@dataclass(frozen=True)
class Clinic:
    """A synthetic clinic. By default, neither of its drugs does anything."""

    patients: int = 400
    drug: Drug = Drug("alphamab")
    other_drug: Drug = Drug("betamod")
    practice: Practice = Practice()
    regions: Regions = field(default_factory=Regions.of_atlas)
    unrecorded_upgrade: bool = False
    """Whether every scanner's offset changes on one date, of which no column tells."""
    scanners_change: bool = True
    counts_new_lesions: bool = True


@dataclass(frozen=True, eq=False)
class ClinicData:
    """A clinic's tables, as `group` takes them, and the truth that they hide.

    The truth is the drug's slowing of each end point, against staying and against the other drug.
    """

    visits: pd.DataFrame
    treatments: pd.DataFrame
    events: pd.DataFrame
    against_stay: dict[str, float]
    against_other_drug: dict[str, float]


def _labels(patient: np.ndarray) -> list[str]:
    return [f"sub-{number + 1:05d}" for number in patient]


def _dates(month: np.ndarray, day: int) -> pd.DatetimeIndex:
    return pd.Timestamp(FIRST_YEAR, 1, 1) + pd.to_timedelta(np.round(month * MONTH_DAYS + day), "D")


def _running_total(increments: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """Sum (visit, column) `increments` over each patient's visits so far."""
    return pd.DataFrame(increments).groupby(patient).cumsum().to_numpy()


def _volumes(
    clinic: Clinic, course: Course, scanner: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the (visit, region + 1) logarithms of volumes, relative to the usual."""
    regions, (patient, month) = clinic.regions, np.nonzero(course.scanned.T)
    shape = clinic.patients, len(regions.names) + 1
    loss = np.cumsum(course.atrophy * course.followed, axis=0)[month, patient]
    own_pace = 1 + 0.25 * rng.standard_normal(shape) * (np.arange(shape[1]) < len(regions.names))
    swells = np.append(np.where(regions.fluid, FLUID_SWELLING, 1), 1)
    offsets = rng.choice(regions.offsets, 2 * len(SCANNERS))
    upgraded = clinic.unrecorded_upgrade & (month >= UPGRADE_MONTH)
    # Two samples, each with a random sign, keep real noise's correlations and most of its tails.
    samples = rng.choice(regions.noise, (2, len(patient)))
    samples = samples * rng.choice([-1, 1], (2, len(patient), 1))
    own_size = 0.05 * rng.standard_normal(shape)
    return (
        own_size[patient]
        - loss[:, None] * regions.yearly_loss * own_pace[patient]
        + course.swelling[month, patient, None] * swells
        + offsets[scanner]
        + 0.5 * offsets[len(SCANNERS) + scanner] * upgraded[:, None]
        + samples.sum(axis=0) / np.sqrt(2)
    )


def _lesion_measures(
    clinic: Clinic, course: Course, scanner: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the columns of lesions and disconnection. The 3 T scanner shows more of both."""
    patient, month = np.nonzero(course.scanned.T)
    first, visits = np.diff(patient, prepend=-1) > 0, len(patient)
    so_far = np.cumsum(course.lesions, axis=0)[month, patient]
    new = np.where(first, 0, np.diff(so_far, prepend=0))
    new_ml = rng.gamma(new, LESION_ML)
    at_entry, finer = course.first_lesion_ml[patient], 1 + 0.05 * (scanner == THREE_TESLA)
    count, ml = _running_total(np.column_stack([new, new_ml]), patient).T
    columns = {
        "lesion_ml": (at_entry + ml) * finer * rng.lognormal(0, 0.06, visits),
        "lesion_count": np.round(
            (5 * at_entry**0.8 + count) * finer * rng.lognormal(0, 0.05, visits)
        ),
        "new_lesion_count": np.where(first, np.nan, new + rng.poisson(FALSE_NEW_LESIONS, visits)),
    }
    tissue = np.array(clinic.regions.names)[~clinic.regions.fluid]
    reach = np.random.default_rng(0).uniform(0.5, 1.5, len(tissue))
    # A lesion cuts a few regions' tracts badly, and most hardly at all.
    cuts = 0.1 * rng.gamma(10 * BURDEN_PER_ML * new_ml[:, None] * reach)
    burden = BURDEN_PER_ML * at_entry[:, None] * reach + _running_total(cuts, patient)
    noise = 0.04 * rng.standard_normal((visits, 1)) + 0.05 * rng.standard_normal(burden.shape)
    disconnection = 1 - np.exp(-burden * finer[:, None] * np.exp(noise))
    return columns | {f"disc_{n}": v for n, v in zip(tissue, disconnection.T, strict=True)}


def visits_table(clinic: Clinic, course: Course, rng: np.random.Generator) -> pd.DataFrame:
    """Measure every scan of the `course`, as that clinic's scanners would."""
    patient, month = np.nonzero(course.scanned.T)
    years = (month - course.entry[patient]) * MONTH
    # Each patient moves to the 3 T scanner some day, and sooner once they are on a strong drug.
    moves = rng.uniform(40, 260, clinic.patients)[patient] - 40 * (course.drug[month, patient] >= 0)
    first_scanner = rng.integers(0, THREE_TESLA, clinic.patients)[patient]
    scanner = np.where(clinic.scanners_change & (month > moves), THREE_TESLA, first_scanner)
    icv = rng.normal(USUAL_ICV_ML, 120, clinic.patients)[patient]
    volumes = np.exp(_volumes(clinic, course, scanner, rng)) * icv[:, None] / USUAL_ICV_ML
    names = clinic.regions.names
    sizes_ml = np.random.default_rng(0).lognormal(1.5, 0.6, len(names))
    table = pd.DataFrame(
        {
            "participant_id": _labels(patient),
            "session_id": [
                f"ses-{n + 1:02d}" for n in pd.Series(patient).groupby(patient).cumcount()
            ],
            "acq_time": _dates(month, SCAN_DAY),
            "age_at_visit": course.age[patient] + years,
            "duration_at_visit": course.duration[patient] + years,
            "sex": rng.choice(["F", "F", "M"], clinic.patients)[patient],
            "scanner": SCANNERS[scanner],
            "synthetic": "yes",
            "icv_ml": icv,
            "brain_ml": USUAL_BRAIN_ML * volumes[:, -1],
            **_lesion_measures(clinic, course, scanner, rng),
            **{f"vol_{name}": sizes_ml[k] * volumes[:, k] for k, name in enumerate(names)},
        }
    ).copy()  # The copy joins the columns into one block.
    return table if clinic.counts_new_lesions else table.drop(columns="new_lesion_count")


def _treatments(clinic: Clinic, course: Course) -> pd.DataFrame:
    """One row for each course. The first-line one began before the first scan."""
    patient, month = np.nonzero(np.diff(course.drug, axis=0, prepend=FIRST_LINE).T)
    names = np.array([clinic.drug.name, clinic.other_drug.name, ""])
    first_line = np.flatnonzero(course.treated_first)
    began = course.entry - np.ceil(6 * course.duration)
    changes = pd.DataFrame(
        {
            "participant_id": _labels(np.append(first_line, patient)),
            "treatment": ["interferon beta"] * len(first_line)
            + [*names[course.drug[month, patient]]],
            "start": _dates(np.append(began[first_line], month), START_DAY),
        }
    ).sort_values(["participant_id", "start"], ignore_index=True)
    changes["end"] = changes.groupby("participant_id")["start"].shift(-1) - pd.Timedelta(days=1)
    return changes[changes["treatment"] != ""].reset_index(drop=True)


def events_table(course: Course, rng: np.random.Generator) -> pd.DataFrame:
    """Relapses and steroids from two years before the first scan, and an EDSS at each scan."""
    months = np.arange(len(course.drug))[:, None]
    recorded = course.followed | ((months >= course.entry - 24) & (months < course.entry))
    disability = 1 + 0.12 * course.duration + 0.15 * np.cumsum(course.atrophy * course.followed, 0)
    disability += 0.2 * np.cumsum(course.relapsed & recorded, axis=0)
    edss = np.clip(np.round(2 * rng.normal(disability, 0.4)) / 2, 1, 9)
    tables = []
    for event, happened, day in (
        ("relapse", course.relapsed & recorded, RELAPSE_DAY),
        ("steroids", course.steroids & recorded, STEROID_DAY),
        ("edss", course.scanned, SCAN_DAY),
    ):
        patient, month = np.nonzero(happened.T)
        value = edss[month, patient] if event == "edss" else np.nan
        rows = {"participant_id": _labels(patient), "date": _dates(month, day), "event": event}
        tables.append(pd.DataFrame(rows | {"value": value}))
    return pd.concat(tables).sort_values(["participant_id", "date"], ignore_index=True)


def simulate_archive(clinic: Clinic, seed: int) -> ClinicData:
    """Simulate one archive of that clinic. New seeds give new patients and scanner offsets."""
    rng = np.random.default_rng([seed, 4])
    entry = rng.integers(0, 12 * (YEARS - 3), clinic.patients)  # Everyone can be followed 3 years.
    drugs = clinic.drug, clinic.other_drug
    doctors = partial(Doctors, practice=clinic.practice, rng=rng)
    course = simulate_course(entry, 12 * YEARS, drugs, clinic.practice, doctors, rng)
    return ClinicData(
        visits_table(clinic, course, rng),
        _treatments(clinic, course),
        events_table(course, rng),
        against_stay=true_slowing(course, clinic.drug, Drug("first line")),
        against_other_drug=true_slowing(course, clinic.drug, clinic.other_drug),
    )


def write_archive(archive: ClinicData, folder: Path) -> list[Path]:
    """Write the visits, the treatments and the events in `folder`, and return their paths."""
    paths = [folder / f"{name}.tsv" for name in ("visits", "treatments", "events")]
    for path in paths:
        table = getattr(archive, path.stem)
        write_table(table.round(dict.fromkeys(table.select_dtypes("number"), 5)), path)
    return paths
