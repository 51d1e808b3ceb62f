"""Pseudoatrophy: the step that a drug makes at its start, which is no change of slope.

A drug that stops inflammation takes the water out of a swollen brain within months. And lesions
that formed before a drug could act still show on its first scan. So volumes and counts of lesions
get a step at each start, complete by `--rebaseline`. Its course is unknown, so those measures are
not used at visits made while it is under way.
"""

from dataclasses import dataclass

import numpy as np

from bids_msresponse.cohort.measures import Kind, Measures, is_volume
from bids_msresponse.cohort.new_lesions import SINCE_PREVIOUS_VISIT
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.contrast import Estimate

SETTLED_SHARE = 0.8
"""Of `--rebaseline`. A scan that is booked for six months is often made at five."""
LONGEST_STEP_YEARS = 1.0
"""Pseudoatrophy is mostly over in six months, but with some drugs it takes the first year."""
LEAST_INFORMATION_KEPT = 0.1
"""With a smaller share left once the step is allowed for, visits cannot tell it from a slope."""
EVIDENT_Z = 2.58
"""A step is evident at p = 0.01."""


def settled_years(rebaseline: float) -> float:
    """Return the time from a start at which a visit counts as being after the step."""
    return SETTLED_SHARE * rebaseline


def settles(measure: str) -> bool:
    """Return whether that measure gets a step."""
    return is_volume(measure) or measure in ("lesion_count", *SINCE_PREVIOUS_VISIT)


def with_step(measures: Measures, rebaseline: float) -> np.ndarray:
    """Return which of the `measures` get a step, as a mask. None do where `rebaseline` is 0."""
    return np.array([rebaseline > 0 and settles(name) for name in measures.names])


@dataclass(frozen=True)
class Pseudoatrophy:
    """The step in the brain's volume, or else in the mean region's, in per cent."""

    measure: str
    percent: float
    ci: tuple[float, float]

    @classmethod
    def of(cls, measures: Measures, step: Estimate) -> "Pseudoatrophy | None":
        """Summarise each measure's `step`, or return None if no volume of tissue has one."""
        names = np.array(measures.names)
        used = (np.array(measures.kinds) == Kind.TISSUE) & (step.standard_error > 0)
        whole = used & (names == "brain_ml")
        used = whole if whole.any() else used
        if not used.any():
            return None
        value = 100 * float(step.value[used].mean())
        margin = 100 * Z95 * float(np.linalg.norm(step.influence[:, used].mean(axis=1)))
        name = "brain volume" if whole.any() else "the mean region"
        return cls(name, value, (value - margin, value + margin))

    @property
    def evident(self) -> bool:
        """Whether it is clearly not 0."""
        return abs(self.percent) > EVIDENT_Z * (self.ci[1] - self.percent) / Z95
