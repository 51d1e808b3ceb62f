"""Synthetic cohort tables with a known effect, and the traps that real cohorts set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.simulate.clinic.course import PSEUDOATROPHY_YEARS

SCANNERS = (  # Name, maker, field strength and slice thickness.
    ("scanner1", "GE", 1.5, 6.0),
    ("scanner2", "Siemens", 1.5, 5.0),
    ("scanner3", "Philips", 1.5, 6.0),
    ("scanner4", "Siemens", 3.0, 3.0),
    ("scanner5", "Philips", 3.0, 3.0),
    ("scanner6", "GE", 3.0, 4.0),
)
AT_1_5_T, AT_3_T = (0, 3), (3, 6)  # Ranges of `SCANNERS`.
UNNAMED_SLICE_MM = (6.0, 5.0, 7.0, 3.0, 1.0, 4.0)  # Where only the voxels tell those apart.
PAPER_SHARES = (27 / 124, 16 / 124, 60 / 124)
# When a patient is seen, in the order of `Scenario.shares`.
BOTH_PERIODS, PRE_ONLY, POST_ONLY, ONE_VISIT = range(4)
VOLUME, DISCONNECTION = range(2)
LOBES = 6
MEAN_ICV_ML, ICV_SD_ML = 1450, 120


@dataclass(frozen=True)
class Scenario:
    """A synthetic cohort with straight courses, and one start of treatment for each patient.

    Attributes
    ----------
    regions : int
        Pairs of regions, each with a volume and a disconnection on both sides.
    affected : float
        The share of regions that treatment reaches.
    pre_years, post_years : float
        The mean length of each period.
    noise, decline : float
        A visit's error and a year's damage, as shares of a region's volume.
    correlation : float
        The share of the noise's variance that regions have in common.
    rate_spread : float
        The standard deviation of patients' own rates, as a share of the mean rate.
    post_only_slower : float
        How much slower the patients decline who are seen only after the start.
    missing : float
        The share of regions that a visit lacks.
    """

    patients: int = 124
    regions: int = 72
    effect: float = 0.0
    """The share of yearly damage that treatment stops in the regions it reaches."""
    affected: float = 0.3
    shares: tuple[float, float, float] = PAPER_SHARES
    """Patients with both periods, the earlier only and the later only. The rest have one visit."""
    pre_years: float = 2.5
    post_years: float = 2.5
    visits: tuple[float, ...] | None = None
    """One schedule for everyone, in place of the three settings above."""
    two_arm: bool = False
    shared_slowing: float = 0.0
    """A change of course at the start that has nothing to do with treatment."""
    pseudoatrophy: float = 0.0
    """The share of every volume that treatment takes in its first months, for good."""
    upgrades: float = 0.0
    """The share of patients who move to a 3 T scanner, mostly after the start."""
    scanner_column: bool = True
    heavy_tails: bool = False
    correlation: float = 0.3
    noise: float = 0.015
    decline: float = 0.008
    rate_spread: float = 0.25
    post_only_slower: float = 0.0
    missing: float = 0.0
    lesion_jumps: bool = False
    """Disconnection grows in rare steps instead of smoothly."""
    source: int = 0
    """Seeds what new patients share with old: the regions' rates and the treatment's reach."""
    site: int = 0
    """Seeds the scanners' offsets."""


def _schedule(s: Scenario, kind: int, rng: np.random.Generator) -> np.ndarray:
    """(visit,): one patient's years from the start of treatment."""
    if s.visits is not None:
        return np.array(s.visits, float)

    def period(years: float) -> np.ndarray:
        length = years * rng.uniform(0.5, 1.5)
        return np.sort([0.05, length, *rng.uniform(0.1, length, rng.poisson(1.2))])

    before = -period(s.pre_years)[::-1] if kind in (BOTH_PERIODS, PRE_ONLY) else np.empty(0)
    after = period(s.post_years) if kind in (BOTH_PERIODS, POST_ONLY) else np.empty(0)
    return rng.uniform(-1, 3, 1) if kind == ONE_VISIT else np.concatenate([before, after])


def _noise(s: Scenario, visits: int, rng: np.random.Generator) -> np.ndarray:
    """(visit, region, side) noise of unit size, shared by the brain, by lobes and by sides."""
    lobes = rng.standard_normal((visits, LOBES, 1))[:, np.arange(s.regions) % LOBES]
    shared = 0.8 * rng.standard_normal((visits, 1, 1)) + 0.6 * lobes
    own = 0.5 * rng.standard_normal((visits, s.regions, 1))
    own = own + 0.87 * rng.standard_normal((visits, s.regions, 2))
    noise = np.sqrt(s.correlation) * shared + np.sqrt(1 - s.correlation) * own
    if s.heavy_tails:
        noise *= np.sqrt(1 / rng.chisquare(3, (visits, 1, 1)))
        noise *= np.sqrt(3 / rng.chisquare(5, noise.shape))
    return noise


def _in_jumps(exposure: np.ndarray, patient: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same expected course, made of one lesion a year that each cut a fifth of the regions."""
    steps = np.diff(exposure, axis=0, prepend=0) * (np.diff(patient, prepend=-1) == 0)[:, None]
    usual = np.maximum(steps.max(axis=1, keepdims=True), 1e-9)
    hits = rng.binomial(rng.poisson(usual), 0.2 * np.clip(steps / usual, 0, 1))
    total = np.cumsum(5 * hits * rng.exponential(1, (len(hits), 1)), axis=0)
    return total - total[np.searchsorted(patient, patient)]


@dataclass(frozen=True, eq=False)
class _Regions:
    """What all patients of one source and site share. A measure is `VOLUME` or `DISCONNECTION`."""

    size_ml: np.ndarray
    """(region,)"""
    pace: np.ndarray
    """(measure, region): the factor on `Scenario.decline`."""
    noisiness: np.ndarray
    """(measure, region): the factor on `Scenario.noise`."""
    reached: np.ndarray
    """(measure, region): whether treatment acts there."""
    offsets: np.ndarray
    """(scanner, measure, region), in units of `Scenario.noise`."""


@dataclass(frozen=True, eq=False)
class _Visits:
    """Who is seen, when and on which scanner."""

    kind: np.ndarray
    """(patient,): from `BOTH_PERIODS` to `ONE_VISIT`."""
    treated: np.ndarray
    """(patient,)"""
    patient: np.ndarray
    """(visit,), in rising order."""
    years: np.ndarray
    """(visit,), from the start of treatment."""
    scanner: np.ndarray
    """(visit,): indices into `SCANNERS`."""


def _regions(s: Scenario) -> _Regions:
    source = np.random.default_rng([s.source, 2])
    size_ml = source.lognormal(1.6, 0.6, s.regions)
    pace, noisiness = source.uniform(0.5, 1.5, (2, 2, s.regions))
    affected = np.arange(s.regions) < s.affected * s.regions
    reached = source.permuted(np.tile(affected, (2, 1)), axis=1)
    site = np.random.default_rng([s.source, s.site, 3])
    draws = site.standard_normal((len(SCANNERS), 2, s.regions + 1))
    offsets = draws[..., 1:] + 0.7 * draws[..., :1]  # Each region's own, and one for all.
    return _Regions(size_ml, pace, noisiness, reached, offsets)


def _visits(s: Scenario, rng: np.random.Generator) -> _Visits:
    kind = np.searchsorted(np.cumsum(s.shares), (np.arange(s.patients) + 0.5) / s.patients)
    schedules = [_schedule(s, k, rng) for k in kind]
    patient = np.repeat(np.arange(s.patients), [len(times) for times in schedules])
    years = np.concatenate(schedules).round(3)
    treated = rng.permutation(s.patients) % 2 == 0 if s.two_arm else np.ones(s.patients, bool)

    moves = rng.random(s.patients) < s.upgrades
    before_upgrade = rng.integers(*AT_1_5_T, s.patients)
    first = np.where(moves, before_upgrade, rng.integers(0, len(SCANNERS), s.patients))
    moved = moves[patient] & (years > rng.normal(0.8, 1.0, s.patients)[patient])
    scanner = np.where(moved, rng.integers(*AT_3_T, s.patients)[patient], first[patient])
    return _Visits(kind, treated, patient, years, scanner)


def _deviations(
    s: Scenario, regions: _Regions, visits: _Visits, rng: np.random.Generator
) -> list[np.ndarray]:
    """For each measure, (visit, region, side): the patient's level, the damage and the error."""
    patient, years = visits.patient, visits.years
    speed = 1 + s.rate_spread * rng.standard_normal(s.patients)
    speed *= np.where(visits.kind == POST_ONLY, 1 - s.post_only_slower, 1)
    treated, deviations = visits.treated[patient, None], []
    for measure, sign in ((VOLUME, -1), (DISCONNECTION, 1)):
        stopped = s.shared_slowing + s.effect * treated * regions.reached[measure]
        exposure = years[:, None] - stopped * np.maximum(years, 0)[:, None]
        if measure == DISCONNECTION and s.lesion_jumps:
            exposure = _in_jumps(exposure, patient, rng)
        own = speed[:, None] + s.rate_spread * rng.standard_normal((s.patients, s.regions))
        damage = s.decline * regions.pace[measure] * own[patient] * exposure
        error = regions.noisiness[measure][:, None] * _noise(s, len(years), rng)
        error += regions.offsets[visits.scanner, measure, :, None]
        level = 0.07 * rng.standard_normal((s.patients, s.regions, 2))[patient]
        deviations.append(level + sign * damage[..., None] + s.noise * error)
    return deviations


def _descriptive_columns(s: Scenario, visits: _Visits, rng: np.random.Generator) -> dict:
    """Labels, timing, covariates, acquisition and arm."""
    patient = visits.patient
    columns = {
        "participant_id": [f"sub-{number + 1:05d}" for number in patient],
        "session_id": [f"ses-{n + 1:02d}" for count in np.bincount(patient) for n in range(count)],
        "years_from_treatment": visits.years,
        "synthetic": "yes",
        "age": rng.uniform(20, 60, s.patients).round(1)[patient],
        "sex": rng.choice(["F", "F", "M"], s.patients)[patient],
        "disease_duration": rng.gamma(6, 1, s.patients).round(1)[patient],
        "edss": (rng.integers(2, 14, s.patients) / 2)[patient],
    }
    name, maker, tesla, slice_mm = (
        np.array(part)[visits.scanner] for part in zip(*SCANNERS, strict=True)
    )
    if s.scanner_column:
        columns |= {"scanner": name, "manufacturer": maker, "field_strength": tesla}
    else:
        slice_mm = np.array(UNNAMED_SLICE_MM)[visits.scanner]
    for contrast in ("t1w", "flair"):
        columns |= {f"{contrast}_voxel_mm3": slice_mm, f"{contrast}_slice_mm": slice_mm}
    if s.two_arm:
        columns["arm"] = np.where(visits.treated, "drug", "placebo")[patient]
    return columns


def simulate_cohort(s: Scenario, seed: int) -> pd.DataFrame:
    """A synthetic cohort table. New seeds give new patients from the same source.

    All steps draw on one generator, so their order decides which cohort a seed gives.
    """
    rng = np.random.default_rng([seed, 1])
    regions, visits = _regions(s), _visits(s, rng)
    patient, years, size_ml = visits.patient, visits.years, regions.size_ml
    deviations = _deviations(s, regions, visits, rng)

    icv = rng.normal(MEAN_ICV_ML, ICV_SD_ML, s.patients)[patient]
    shrunk = -np.expm1(-np.maximum(years, 0) / PSEUDOATROPHY_YEARS) * visits.treated[patient]
    scale = icv / MEAN_ICV_ML * (1 - s.pseudoatrophy * shrunk)
    volumes = size_ml[:, None] * np.exp(deviations[VOLUME]) * scale[:, None, None]
    disconnection = np.clip(0.35 + 0.8 * deviations[DISCONNECTION], 0, 1)
    burden = deviations[DISCONNECTION].mean(axis=(1, 2))
    error = s.noise * rng.standard_normal((3, len(years)))
    load = rng.lognormal(2, 0.7, s.patients)[patient]
    columns = _descriptive_columns(s, visits, rng) | {
        "icv_ml": icv,
        "brain_ml": volumes.sum(axis=(1, 2)) * np.exp(0.1 * error[0]) * 1000 / (2 * size_ml.sum()),
        "lesion_ml": load * np.exp(8 * burden + 4 * error[1]),
        "lesion_count": np.round(np.maximum(20 + 2 * load + 250 * burden + 120 * error[2], 0)),
    }
    lost = rng.random(volumes.shape[:2]) < s.missing
    if s.missing > 0:
        lost[visits.scanner == 0, :3] = True  # One scanner's slab is too short.
    for prefix, values in (("vol", volumes), ("disc", disconnection)):
        values[lost] = np.nan
        for region, side in np.ndindex(s.regions, 2):
            columns[f"{prefix}_region{region + 1:02d}_{'LR'[side]}"] = values[:, region, side]
    return pd.DataFrame(columns)
