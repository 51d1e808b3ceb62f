"""A cohort as arrays: who was scanned when, and on what."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bids_msresponse.cohort.acquisitions import acquisition_names
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.errors import InputError

CONTROL_NAMES = ("control", "placebo")


def summing(group: np.ndarray, groups: int) -> sparse.csr_array:
    """The matrix that sums rows by `group`, leaving out those where it is negative."""
    rows = np.flatnonzero(group >= 0)
    return sparse.csr_array((np.ones(len(rows)), (group[rows], rows)), (groups, len(group)))


def site_rows(site: np.ndarray) -> list[slice]:
    """Each site's run of rows, where `site` is sorted."""
    edges = np.flatnonzero(np.diff(site, prepend=-1, append=-1))
    return list(map(slice, edges, edges[1:]))


def ratio(numerator: np.ndarray, denominator: np.ndarray | np.floating) -> np.ndarray:
    """The quotient, and 0 where there is nothing to divide by."""
    return numerator * np.divide(
        1.0, denominator, out=np.zeros(np.shape(denominator)), where=denominator > 1e-12
    )


@dataclass(frozen=True, eq=False)
class Series:
    """Visits sorted by site, patient and time."""

    patient: np.ndarray
    years: np.ndarray
    acquisition: np.ndarray
    """Numbered within each site."""
    site: np.ndarray
    """Per patient."""
    treated: np.ndarray | None
    """Per patient, in a two-arm study."""
    patients: pd.DataFrame
    acquisitions: dict[str, list[str]]
    """Each site's acquisitions by name, in the order of their numbers."""

    @cached_property
    def by_patient(self) -> sparse.csr_array:
        return summing(self.patient, len(self.site))

    @cached_property
    def by_site(self) -> sparse.csr_array:
        return summing(self.site, len(self.acquisitions))

    @cached_property
    def spanning(self) -> np.ndarray:
        """Patients seen before and after the start on three days or more: a bend needs three."""
        times = pd.Series(self.years).groupby(self.patient)
        return ((times.min() < 0) & (times.max() > 0) & (times.nunique() >= 3)).to_numpy()


def treated_arm(table: pd.DataFrame, control_arm: str | None) -> pd.Series | None:
    """Whether each row is in the treated arm, or None where the table has no two arms."""
    arm = table["arm"].str.casefold() if "arm" in table else pd.Series(dtype=str)
    names = sorted(arm.dropna().unique())
    if len(names) < 2 and control_arm is None:
        return None
    wanted = [control_arm.casefold()] if control_arm else CONTROL_NAMES
    controls = [name for name in names if name in wanted]
    if not controls:
        raise InputError(f"The arms are {names}. Name the control among them with --control-arm.")
    if len(names) - len(controls) > 1:
        raise InputError(f"The arms are {names}. Keep the control and one treatment at a time.")
    return ~arm.isin(controls)


def to_series(table: pd.DataFrame, treated: pd.Series | None = None) -> Series:
    """For a table `in_order` whose visits all have a time."""
    first = ~table.duplicated(PATIENT_KEY).to_numpy()
    site, sites = pd.factorize(table["site"], sort=True)
    names, acquisition, known = acquisition_names(table), np.zeros(len(table), int), {}
    for number, label in enumerate(sites):
        acquisition[site == number], found = pd.factorize(names[site == number], sort=True)
        known[label] = found.tolist()
    return Series(
        patient=np.cumsum(first) - 1,
        years=table["years_from_treatment"].to_numpy(float),
        acquisition=acquisition,
        site=site[first],
        treated=None if treated is None else treated.to_numpy(bool)[first],
        patients=table.loc[first, PATIENT_KEY].reset_index(drop=True),
        acquisitions=known,
    )
