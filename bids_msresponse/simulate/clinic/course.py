"""The disease and its treatment, month by month, in synthetic patients.

Inflammation comes in episodes and fades with the years. Nothing here follows the estimators'
models: no course is a straight line, and every effect multiplies a rate that differs between
patients.

The rates are of the size that MS cohorts report: about 0.4 relapses and 2 new lesions a year.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

MONTH = 1 / 12
FIRST_YEAR, YEARS = 2010, 15
FIRST_LINE = -1
"""In place of a drug's number: the first-line treatment, or none."""

LESIONS_A_YEAR = 1.3
RELAPSES_PER_LESION = 0.2
EPISODES_A_YEAR, EPISODE_YEARS, EPISODE_ACTIVITY = 0.3, 1.2, 4.0
INFLAMMATORY_SHARE = 0.35
"""Of a typical patient's atrophy. It follows the rate of lesions; the rest is degeneration."""
USUAL_LESION_RATE = 2.0
LESION_ML = 0.12
FALSE_NEW_LESIONS = 0.1
"""Expected at each scan."""
BURDEN_PER_ML = 0.03
"""A region's disconnection is 1 - exp(-burden)."""
REBOUND_MONTHS = 6
PSEUDOATROPHY_YEARS = 0.12
"""The time constant of a drug's shrinking of the brain."""
RELAPSE_SWELLING, EPISODE_SWELLING, STEROID_SHRINKING = 0.005, 0.001, 0.008
"""As shares of the brain's volume. Steroids act only in the month in which they are given."""
SWELLING_LEFT_MONTHLY = 0.55
USUAL_AGE = 38
TRUTH_MONTHS = (5, 54)
"""The months after a start over which the true slowing is taken."""


@dataclass(frozen=True)
class Drug:
    """What a drug does.

    Attributes
    ----------
    lesions : float
        The share of new lesions, relapses and inflammatory atrophy that it prevents.
    degeneration : float
        The share of the other atrophy that it prevents.
    pseudoatrophy : float
        The share of brain volume that it takes at once, which is no damage.
    rebound : float
        The activity in the months after stopping it, as a multiple of the untreated one.
    """

    name: str
    lesions: float = 0.0
    degeneration: float = 0.0
    pseudoatrophy: float = 0.0
    rebound: float = 1.0


@dataclass(frozen=True)
class Practice:
    """How the clinic's doctors and patients behave. Chances are per occasion unless yearly."""

    switching: float = 1.0
    """How strongly relapses and new lesions drive a switch; at 0 it is at random."""
    fading: float = 0.07
    """The yearly decline of inflammation."""
    prompted_scans: float = 0.4
    """The chance that a relapse brings a scan within two months."""
    switches_without_scan: float = 0.05
    """The chance that a relapse brings a switch, with no scan first."""
    steroids: float = 0.6
    stopping_on_failure: float = 0.25
    yearly_dropout: float = 0.06
    """It doubles during an episode."""
    never_treated: float = 0.15


@dataclass(eq=False)
class Course:
    """What happened to each patient. Arrays are (month, patient) unless they say otherwise.

    Attributes
    ----------
    drug : int array
        The number of the drug taken, or `FIRST_LINE`.
    lesion_rate, degeneration : arrays
        Expected lesions a year, and degeneration as a multiple of the usual, without any drug.
    atrophy : array
        The month's true loss, in typical patients' years.
    swelling : array
        The brain's passing departure from its true volume, as a share.
    entry, age, duration, first_lesion_ml, treated_first : (patient,) arrays
        The month of the first scan, and the state then.
    """

    months: int
    entry: np.ndarray
    age: np.ndarray
    duration: np.ndarray
    first_lesion_ml: np.ndarray
    treated_first: np.ndarray
    drug: np.ndarray = field(init=False)
    followed: np.ndarray = field(init=False)
    scanned: np.ndarray = field(init=False)
    lesions: np.ndarray = field(init=False)
    relapsed: np.ndarray = field(init=False)
    steroids: np.ndarray = field(init=False)
    lesion_rate: np.ndarray = field(init=False)
    degeneration: np.ndarray = field(init=False)
    atrophy: np.ndarray = field(init=False)
    swelling: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        shape = self.months, len(self.entry)
        self.drug = np.full(shape, FIRST_LINE)
        self.followed, self.scanned, self.relapsed, self.steroids = np.zeros((4, *shape), bool)
        self.lesions = np.zeros(shape, int)
        self.lesion_rate, self.degeneration, self.atrophy, self.swelling = np.zeros((4, *shape))


def _atrophy_rate(lesion_rate: np.ndarray, degeneration: np.ndarray) -> np.ndarray:
    inflammation = lesion_rate / USUAL_LESION_RATE
    return INFLAMMATORY_SHARE * inflammation + (1 - INFLAMMATORY_SHARE) * degeneration


def _untreated_disease(course: Course, practice: Practice, rng: np.random.Generator) -> np.ndarray:
    """Fill in the rates without any drug, and who is followed. Returns the months of episodes."""
    months, patients = course.drug.shape
    episode = np.zeros((months, patients), bool)
    # Episodes are a two-state Markov chain, which starts in its steady state.
    odds = EPISODES_A_YEAR * EPISODE_YEARS
    state = np.less(rng.random(patients), odds / (1 + odds))
    for month in range(months):
        flips = np.where(state, MONTH / EPISODE_YEARS, MONTH * EPISODES_A_YEAR)
        episode[month] = state = state ^ (rng.random(patients) < flips)
    years = (np.arange(months)[:, None] - course.entry) * MONTH
    frailty = rng.lognormal(0, 0.6, patients) * np.exp(-0.015 * (course.age - USUAL_AGE))
    fading = np.exp(-practice.fading * np.maximum(years, -2))
    course.lesion_rate = LESIONS_A_YEAR * frailty * fading * np.where(episode, EPISODE_ACTIVITY, 1)
    course.degeneration = rng.lognormal(-0.05, 0.3, patients) * (1 + 0.01 * years)
    hazard = MONTH * practice.yearly_dropout * (1 + episode) * (years > 0)
    course.followed = (years >= 0) & (np.cumsum(rng.random(hazard.shape) < hazard, axis=0) == 0)
    return episode


class Care(Protocol):
    """Whoever decides on scans and drugs. `drug` is what each patient takes this month."""

    drug: np.ndarray

    def begin_month(self, month: int) -> None:
        """Set `drug`."""

    def end_month(self, month: int) -> None:
        """Mark who is scanned, once the month's lesions and relapses are known."""


def simulate_course(
    entry: np.ndarray,
    months: int,
    drugs: Sequence[Drug],
    practice: Practice,
    care: Callable[[Course], Care],
    rng: np.random.Generator,
) -> Course:
    """Follow patients from their (patient,) months of `entry`, while `care` gives them `drugs`."""
    patients = len(entry)
    course = Course(
        months=months,
        entry=entry,
        age=np.clip(rng.normal(USUAL_AGE, 9, patients), 18, 65),
        duration=rng.gamma(2, 2.5, patients),
        first_lesion_ml=rng.lognormal(1.3, 0.8, patients),
        treated_first=rng.random(patients) >= practice.never_treated,
    )
    episode = _untreated_disease(course, practice, rng)
    doctors = care(course)
    # The last entry, which FIRST_LINE selects, does nothing.
    lesions, degeneration, pseudoatrophy, rebound = np.array(
        [(d.lesions, d.degeneration, d.pseudoatrophy, d.rebound) for d in (*drugs, Drug(""))]
    ).T
    own_shrinking = rng.uniform(0.5, 1.5, patients)
    shrunk, to_shrink, oedema = np.zeros((3, patients))
    for month in range(len(course.drug)):
        doctors.begin_month(month)
        drug = course.drug[month] = doctors.drug
        earlier_drug = course.drug[max(month - REBOUND_MONTHS, 0)]
        rate = course.lesion_rate[month] * (1 - lesions[drug])
        rate *= np.where(earlier_drug != drug, rebound[earlier_drug], 1)
        course.lesions[month] = rng.poisson(rate * MONTH)
        relapsed = rng.random(patients) < RELAPSES_PER_LESION * rate * MONTH
        course.relapsed[month] = relapsed
        course.steroids[month] = relapsed & (rng.random(patients) < practice.steroids)
        degeneration_left = course.degeneration[month] * (1 - degeneration[drug])
        course.atrophy[month] = MONTH * _atrophy_rate(rate, degeneration_left)

        to_shrink = np.maximum(to_shrink, pseudoatrophy[drug] * own_shrinking)
        shrunk += (to_shrink - shrunk) * (1 - np.exp(-MONTH / PSEUDOATROPHY_YEARS))
        oedema = SWELLING_LEFT_MONTHLY * oedema + RELAPSE_SWELLING * relapsed
        course.swelling[month] = oedema + EPISODE_SWELLING * episode[month] - shrunk
        course.swelling[month] -= STEROID_SHRINKING * course.steroids[month]
        doctors.end_month(month)
    return course


def true_slowing(course: Course, drug: Drug, comparator: Drug, number: int = 0) -> dict[str, float]:
    """Return the counterfactual share of damage that `drug`, of that `number`, prevents.

    In the `TRUTH_MONTHS` of its starters, their expected damage is compared with what it would have
    been on `comparator`, taken for the same months. Any rebound after stopping counts against each.
    The share is of the comparator's damage in the months of taking. New lesions are as a reader
    counts them, false ones included.
    """
    taking = course.drug == number
    since_start = np.cumsum(np.cumsum(taking, axis=0) > 0, axis=0)
    counted = course.followed & (since_start >= TRUTH_MONTHS[0]) & (since_start <= TRUTH_MONTHS[1])
    rebounding = np.roll(taking, REBOUND_MONTHS, axis=0) & ~taking & (since_start > 0)
    false_lesions = FALSE_NEW_LESIONS * course.scanned.sum() / (MONTH * course.followed.sum())

    def damage(given: Drug) -> np.ndarray:
        """Return the expected (end point, month, patient) rates, in the order of `names`."""
        rate = course.lesion_rate * (1 - given.lesions * taking)
        rate *= np.where(rebounding, given.rebound, 1)
        atrophy = _atrophy_rate(rate, course.degeneration * (1 - given.degeneration * taking))
        growth = LESION_ML * rate * course.followed
        lesion_ml = course.first_lesion_ml + MONTH * np.cumsum(growth, axis=0)
        cut = growth * np.exp(-BURDEN_PER_ML * lesion_ml)
        return np.array([rate + false_lesions, atrophy, cut, atrophy, growth / lesion_ml])

    own, other = damage(drug), damage(comparator)
    prevented = (other - own)[:, counted & (taking | rebounding)].sum(axis=1)
    shares = prevented / other[:, counted & taking].sum(axis=1)
    names = "new_lesions", "atrophy", "disconnection", "brain_volume", "lesion_volume"
    return dict(zip(names, shares.tolist(), strict=True))
