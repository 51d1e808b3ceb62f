"""The small records that designs and end points report, and that `Results` gathers."""

from dataclasses import dataclass
from enum import StrEnum

import pandas as pd


class Verdict(StrEnum):
    """The answer. The manual's page on the verdict says what each shows."""

    EFFECT = "effect"
    CHANGED = "changed"
    NOT_DETECTED = "not-detected"
    WITHHELD = "withheld"


class Direction(StrEnum):
    """How damage goes on treatment."""

    SLOWER = "slower"
    FASTER = "faster"
    MIXED = "mixed"


Limits = tuple[float | None, float | None]
"""95% limits. One that the data do not bound is None."""


@dataclass(frozen=True)
class Effect:
    """The treatment's effect on one end point. The pattern has only p-values and a direction.

    Attributes
    ----------
    slowing, ci
        The share of the comparator's damage that is prevented; negative is harm. It is None where
        the comparator shows no damage to take a share of.
    rate_treated, rate_comparator, difference, difference_ci
        In `unit`.
    e_value, e_value_limit
        Under the matched design, how strong a hidden cause of switching would have to be to explain
        away the estimate, and the limit of its interval that is nearer to 0.
    p_value, p_familywise
        Alone, and allowing for all end points and arms. The intervals come from the first test.
    """

    end_point: str
    arm: str
    p_value: float
    p_familywise: float
    direction: Direction
    slowing: float | None = None
    ci: Limits = (None, None)
    rate_treated: float | None = None
    rate_comparator: float | None = None
    difference: float | None = None
    difference_ci: Limits = (None, None)
    unit: str | None = None
    e_value: float | None = None
    e_value_limit: float | None = None


@dataclass(frozen=True)
class Wording:
    """How a design is put into words.

    Attributes
    ----------
    question : str
        What was compared, as a title.
    treated, comparator : str
        The groups' names, as in `alphamab` and `placebo`.
    found, not_found : str
        The start of the verdict's sentence, in either case.
    limit : str
        What the design cannot show, in a sentence.
    remarks : tuple of str
        Sentences that the figures cannot be read without, whatever the verdict.
    total_volumes : bool
        Whether the rates of volumes include any pseudoatrophy.
    """

    question: str
    treated: str
    comparator: str
    found: str
    not_found: str
    limit: str
    remarks: tuple[str, ...] = ()
    total_volumes: bool = False


@dataclass(frozen=True)
class Sentences:
    """The verdict in words: what was found, each arm's sizes, and how to read them."""

    finding: str
    sizes: tuple[str, ...]
    remarks: tuple[str, ...]
    limit: str

    def __str__(self) -> str:
        return " ".join(filter(None, (self.finding, *self.sizes, *self.remarks, self.limit)))


@dataclass(frozen=True)
class Recheck:
    """The before-after test on other visits. Its p-value is None where too few patients remain."""

    p_value: float | None
    patients: int
    direction: Direction | None = None


@dataclass(frozen=True)
class Overlap:
    """How far the matched design's groups could be made alike.

    Attributes
    ----------
    starters, comparators : int
        Patients with a time zero in each group. One patient can be in both.
    effective_starters, effective_comparators : float
        How many of them the weights amount to (Kish's effective sample size, by patient).
    share_of_starters : float
        The starters' mean weight: the share of them for whom there are like comparators.
    largest_imbalance : float
        The largest standardised difference after weighting.
    """

    starters: int
    comparators: int
    effective_starters: float
    effective_comparators: float
    share_of_starters: float
    largest_imbalance: float


@dataclass(frozen=True, eq=False)
class Checks:
    """What a design reports of its own assumptions. Each design fills in its own fields.

    Attributes
    ----------
    without_months_around_start, sham_before, sham_after : Recheck
        Of a before-after study.
    baseline_p : float
        Of a trial: the test that its arms were alike before randomisation.
    eligibility, balance, propensity : DataFrame
        Of the matched design: the files of those names.
    overlap : Overlap
        Of the matched design.
    """

    without_months_around_start: Recheck | None = None
    sham_before: Recheck | None = None
    sham_after: Recheck | None = None
    baseline_p: float | None = None
    eligibility: pd.DataFrame | None = None
    balance: pd.DataFrame | None = None
    propensity: pd.DataFrame | None = None
    overlap: Overlap | None = None


@dataclass(frozen=True, eq=False)
class Secondary:
    """What a trial reports beside its verdict. The data frames are the files of those names.

    `trend` has the effects at the highest dose, if they grow in proportion to the dose.
    """

    baseline: pd.DataFrame | None = None
    dropouts: pd.DataFrame | None = None
    tipping_points: pd.DataFrame | None = None
    new_lesions: pd.DataFrame | None = None
    brain_change: pd.DataFrame | None = None
    trend: tuple[Effect, ...] = ()
