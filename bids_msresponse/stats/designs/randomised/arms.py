"""A trial's arms, their doses, and the strata within which they could have been exchanged."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.io.names import natural
from bids_msresponse.io.tables import numbers_if_all

CONTROL_NAMES = ("control", "placebo")
DOSE_IN_NAME = re.compile(r"(?<![\w.,])(\d+(?:\.\d+)?)[ _]?(mg/kg|mg|mcg|ug|µg|g|iu)\b")
SMALL_SITE_PER_ARM = 4
"""A site with fewer patients for each arm would often lack one, and lose its patients."""
UNEVEN_SITES_P = 0.01
"""Of a chi-squared test of the small sites' arms. Below it, those sites stay apart."""


def arm_names(table: pd.DataFrame) -> list[str]:
    """Return the table's arms in lower case, sorted."""
    return sorted(table["arm"].str.casefold().dropna().unique()) if "arm" in table else []


def _control_names(control_arm: str | None) -> tuple[str, ...]:
    return (control_arm.casefold(),) if control_arm else CONTROL_NAMES


def refuse_unclear_control(table: pd.DataFrame, control_arm: str | None) -> None:
    """Refuse a table unless just one of its arms is the control."""
    names = arm_names(table)
    if len(set(names).intersection(_control_names(control_arm))) != 1:
        raise InputError(f"The arms are {names}. Name the control among them with --control-arm.")


@dataclass(frozen=True, eq=False)
class Arms:
    """The arms' `names`, with the control first, and each patient's `number` among them."""

    names: list[str]
    number: np.ndarray

    @classmethod
    def of(cls, visits: pd.DataFrame, control_arm: str | None) -> "Arms":
        """Take them from visits that all have an arm. Active arms go in the order of names."""
        written = visits.groupby(PATIENT_KEY)["arm"].first()
        spelling = written.groupby(written.str.casefold()).min()
        usual = _control_names(control_arm)
        control = next((name for name in usual if name in spelling.index), usual[0])
        active = sorted(spelling.index.drop(control, errors="ignore"), key=natural)
        keys = [control, *active]
        number = pd.Index(keys).get_indexer(pd.Index(written.str.casefold()))
        return cls([spelling.get(key, key) for key in keys], number)

    def doses(self, visits: pd.DataFrame) -> np.ndarray | None:
        """Return each arm's dose over the highest, or None without three different doses.

        They come from the `dose` column, or else from names that differ only in their dose, as
        `10 mg` and `30 mg` do. A control without one has none of the drug.
        """
        doses = _doses_in(self.names)
        if "dose" in visits and visits["dose"].notna().any():
            by_arm = visits.groupby(PATIENT_KEY)["dose"].first().groupby(self.number)
            written = by_arm.first().reindex(range(len(self.names)))
            numbers = numbers_if_all(written)
            doses = (
                _doses_in(written.fillna("")) if numbers is None else numbers.to_numpy(copy=True)
            )
            if (by_arm.nunique() > 1).any() or not (doses[1:] >= 0).all():
                raise InputError(
                    "The dose column does not give each arm one dose. Give every treated patient "
                    "the dose that they were randomised to, as a number."
                )
        doses[0] = np.nan_to_num(doses[0])
        return doses / doses.max() if len(np.unique(doses)) > 2 and doses.max() > 0 else None


def _doses_in(texts: Iterable[str]) -> np.ndarray:
    """Return each text's dose, or NaN. All are NaN unless those after the first are else alike."""
    texts = [text.casefold() for text in texts]
    alike = len({DOSE_IN_NAME.sub(r"\2", text) for text in texts[1:]}) == 1
    stated = map(DOSE_IN_NAME.findall, texts)
    return np.array([float(own[0][0]) if len(own) == 1 and alike else np.nan for own in stated])


def site_groups(site: np.ndarray, arms: Arms) -> np.ndarray:
    """Return each patient's site, with all small sites as one.

    That keeps the patients of a multicentre trial whose site happens to lack an arm. It is not done
    where small sites' arms are more uneven than chance makes them, since their differences would
    then pass for the treatment's.
    """
    small = np.bincount(site)[site] < SMALL_SITE_PER_ARM * len(arms.names)
    counts = pd.crosstab(site[small], arms.number[small])
    if min(counts.shape) < 2 or scipy.stats.chi2_contingency(counts).pvalue < UNEVEN_SITES_P:
        return site
    return np.where(small, -1, site)


def strata_of(site: np.ndarray, arms: Arms, factors: pd.DataFrame) -> np.ndarray:
    """Return each patient's stratum: their `site_groups`, crossed with the user's `factors`."""
    keys = [site_groups(site, arms), *(factors[name].to_numpy() for name in factors)]
    return pd.Series(site).groupby(keys, dropna=False).ngroup().to_numpy()
