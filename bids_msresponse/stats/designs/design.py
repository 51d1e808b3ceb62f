"""What every design provides, so that no other module has to ask which one it has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import Admission
from bids_msresponse.cohort.measures import is_measure, is_volume
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.contrast import Contrast, Estimate, permuted_within
from bids_msresponse.stats.description import describe_cohort, without_slopes
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.records import Checks, Effect, Secondary, Verdict, Wording
from bids_msresponse.stats.settling import Pseudoatrophy, settled_years
from bids_msresponse.stats.study import Study

MIN_PATIENTS = 8
"""In each group. With fewer, the sign flips cannot give a p-value below 0.01."""
CONFOUNDED = 0.8
"""The share of the treatment's variance that acquisitions alone may predict."""
SCANNER_COINCIDES = (
    "A change of scanner or protocol coincides with treatment in nearly every patient, so "
    "their effects cannot be told apart. Add patients who kept one acquisition throughout."
)
FLAIR_COINCIDES = (
    "Only volumes are analysed, because a change in how lesions were imaged or drawn coincides "
    "with treatment."
)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a design estimates of every measure. The patients are those of `contrast`.

    Attributes
    ----------
    comparator : Estimate
        The yearly rate that the treated would have had under the comparator.
    step : Estimate
        The step at the start of treatment; 0, with no error, for a measure that has none.
    """

    contrast: Contrast
    comparator: Estimate
    step: Estimate


@dataclass(frozen=True, eq=False)
class NullDraw:
    """The cohort as it might have been without an effect, for classifiers to be refitted to.

    Attributes
    ----------
    treated : (period,) bool array
    signs : (patient,) array
        What each patient's departures are multiplied by, as in `OffsetModel.sign_flipped`.
    """

    treated: np.ndarray
    signs: np.ndarray


@dataclass(frozen=True, eq=False)
class Design(ABC):
    """A way of comparing treated time with untreated time.

    Attributes
    ----------
    visits : DataFrame
        The rows of the cohort table that `admit` let in, `in_order`.
    remarks : tuple of str
        What was given up so that a verdict could be had, in sentences.
    """

    visits: pd.DataFrame
    settings: Analysis
    remarks: tuple[str, ...] = ()

    name: ClassVar[str]
    detected: ClassVar[Verdict] = Verdict.EFFECT
    """The most that the design can say."""
    observational: ClassVar[bool] = False
    """Whether a hidden cause of treatment could explain an effect, so that E-values apply."""
    future_trial: ClassVar[str] = "two-arm"
    """The kind of trial that is sized first."""
    scheduled: ClassVar[bool] = True
    """Whether the times of `study` are from one start, so that a trial could keep them."""
    no_visits: ClassVar[str]
    """Why there is no verdict where no visit has a time."""

    @classmethod
    @abstractmethod
    def admit(cls, table: pd.DataFrame, settings: Analysis) -> Admission:
        """Choose the visits of a cohort table that the design can use."""

    @property
    @abstractmethod
    def study(self) -> Study:
        """All of `visits`."""

    @property
    @abstractmethod
    def evidence(self) -> Evidence:
        """The estimates, which need a design that does not withhold its verdict."""

    @abstractmethod
    def patients_needed(self) -> int:
        """Return how many more patients a verdict needs."""

    @abstractmethod
    def why_withheld(self) -> str | None:
        """Return the reason that this cohort can give no verdict, if there is one."""

    @abstractmethod
    def wording(self) -> Wording:
        """Return the words that the verdict and the report use for this design."""

    def checks(self, rng: np.random.Generator | None = None) -> Checks:
        """Return the design's own checks: without `rng`, only those that look at no effect."""
        return Checks()

    @cached_property
    def comparisons(self) -> dict[str, Evidence]:
        """The estimates of each treated arm, by its name. Most designs have one."""
        return {self.wording().treated: self.evidence}

    @property
    def contrast(self) -> Contrast:
        """Each patient's evidence on the effect, and its null."""
        return self.evidence.contrast

    @cached_property
    def pseudoatrophy(self) -> Pseudoatrophy | None:
        """The step in volume at the start, if one was estimated."""
        return Pseudoatrophy.of(self.study.measures, self.evidence.step)

    @property
    def classified_from(self) -> float:
        """The years after time zero at which volumes enter the classifiers' slopes.

        Waiting costs them much of a short period, so they wait only for a step that is evident.
        """
        evident = self.pseudoatrophy and self.pseudoatrophy.evident
        return settled_years(self.settings.rebaseline) if evident else 0.0

    @property
    def compared(self) -> Study:
        """The treated and untreated periods that are compared, with every visit in them."""
        return self.study

    @cached_property
    def classified(self) -> Study:
        """`compared`, as the classifiers take it: with no evident step in its slopes."""
        return self.compared.from_rebaseline(self.classified_from)

    def narrowed(self) -> Self:
        """Return the design on as many measures as can give a verdict, which is usually all."""
        if self.why_withheld() == SCANNER_COINCIDES and any(map(is_volume, self.visits.columns)):
            lesions = [c for c in self.visits.columns if is_measure(c) and not is_volume(c)]
            visits = self.visits.drop(columns=lesions).assign(lesion_contrasts="", lesion_source="")
            volumes = type(self)(visits, self.settings, (*self.remarks, FLAIR_COINCIDES))
            if volumes.why_withheld() != SCANNER_COINCIDES:
                return volumes
        return self

    def outline(self) -> str:
        """Say what would be compared, without looking at any effect."""
        untreated, treated = np.bincount(self.study.periods.treated, minlength=2)
        return (
            f"There are {untreated} untreated (pre or control) and {treated} treated (post) slopes."
        )

    def unjudged_slopes(self) -> pd.DataFrame:
        """Return `slopes.tsv` for a cohort whose verdict is withheld."""
        return self.study.slope_table()

    def describe(self) -> pd.DataFrame:
        """Return `description.tsv`."""
        return describe_cohort(self.study)

    def unused_patients(self) -> pd.DataFrame:
        """Return left-out rows for the patients who were admitted but add nothing."""
        return without_slopes(self.study)

    def draw_null(self, periods: Periods, rng: np.random.Generator) -> NullDraw:
        """Redraw those periods of `compared` without an effect, by permuting them within sites."""
        panel = self.compared.panel
        treated = permuted_within(periods.treated, panel.site[periods.patient], 1, rng)[0]
        return NullDraw(treated, np.ones(panel.n_patients))

    def groups(self) -> dict[str, np.ndarray]:
        """Return the groups of `compared` by name, as (patient,) masks, the comparator first."""
        treated, wording = self.compared.division.treated[:, 1], self.wording()
        return {wording.comparator: ~treated, wording.treated: treated}

    def group_sizes(self) -> dict[str, int]:
        """Return the number of patients in each group."""
        return {name: int(members.sum()) for name, members in self.groups().items()}

    def years_treated(self) -> np.ndarray:
        """Return each visit's years on the treatment, for sizing trials from `study`.

        It is at most 0 at an untreated visit, and NaN at one that is to play no part.
        """
        return self.study.panel.years

    def secondary(
        self, table: pd.DataFrame, effects: list[Effect], rng: np.random.Generator
    ) -> Secondary:
        """Return what is reported beside the `effects`. `table` has everyone, admitted or not."""
        return Secondary()
