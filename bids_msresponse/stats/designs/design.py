"""What every design provides, so that no other module has to ask which one it has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_msresponse.stats.contrast import Contrast
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.study import Study

MIN_PATIENTS = 8
"""In each group. With fewer, the sign flips cannot give a p-value below 0.01."""
CONFOUNDED = 0.8
"""The share of the treatment's variance that acquisitions alone may predict."""
SCANNER_COINCIDES = (
    "A change of scanner or protocol coincides with treatment in nearly every patient, so "
    "their effects cannot be told apart. Add patients who kept one acquisition throughout."
)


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
    """A way of comparing treated time with untreated time in `study`."""

    study: Study

    name: ClassVar[str]

    @property
    @abstractmethod
    def contrast(self) -> Contrast:
        """Each patient's evidence on the effect, and its null."""

    @abstractmethod
    def patients_needed(self) -> int:
        """Return how many more patients a verdict needs."""

    @abstractmethod
    def why_withheld(self) -> str | None:
        """Return the reason that this cohort can give no verdict, if there is one."""

    @abstractmethod
    def comparator_rates(self) -> np.ndarray:
        """Return each measure's yearly rate without the treatment."""

    @abstractmethod
    def draw_null(self, periods: Periods, rng: np.random.Generator) -> NullDraw:
        """Redraw those periods of the study without an effect."""

    @abstractmethod
    def course_groups(self) -> dict[str, np.ndarray]:
        """Return the groups whose mean courses are shown, as (patient,) masks by name."""
