"""A cohort as panel data: who was scanned when, where, and with which acquisition."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bids_msresponse.cohort.acquisitions import acquisition_names, volume_acquisition_names
from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.stats.arrays import runs_of, sum_by
from bids_msresponse.stats.lines import LineFits

MIN_DAYS_FOR_A_CHANGE_OF_SLOPE = 3


@dataclass(frozen=True, eq=False)
class Panel:
    """Visits sorted by site, patient and time. Patients and sites are numbered in that order.

    Attributes
    ----------
    patient, years, acquisition : (visit,) arrays
        Each visit's patient, its time from time zero, and its acquisition's number in its site.
    volume_acquisition : (visit,) int array
        The acquisition as far as volumes go. Those that differ only in what volumes are not made
        from, such as the FLAIR, take the lowest of their numbers.
    site : (patient,) int array
    patients : DataFrame
        Each patient's `site` and `participant_id`.
    acquisitions : dict
        Each site's acquisitions by name, in the order of their numbers.
    """

    patient: np.ndarray
    years: np.ndarray
    acquisition: np.ndarray
    volume_acquisition: np.ndarray
    site: np.ndarray
    patients: pd.DataFrame
    acquisitions: dict[str, list[str]]

    @classmethod
    def of(cls, visits: pd.DataFrame, names: pd.Series | None = None) -> "Panel":
        """Build it from a cohort table that is `in_order` and has a time on every row.

        `names` are the visits' acquisitions, where they have been matched to a saved model's.
        """
        first = ~visits.duplicated(PATIENT_KEY).to_numpy()
        site, sites = pd.factorize(visits["site"], sort=True)
        names = acquisition_names(visits) if names is None else names
        acquisition, by_site = np.zeros(len(visits), int), {}
        for label, rows in zip(sites, runs_of(site), strict=True):
            acquisition[rows], found = pd.factorize(names.iloc[rows], sort=True)
            by_site[label] = found.tolist()
        alike = [site, volume_acquisition_names(visits).to_numpy()]
        return cls(
            patient=np.cumsum(first) - 1,
            years=visits["years_from_treatment"].to_numpy(float),
            acquisition=acquisition,
            volume_acquisition=pd.Series(acquisition).groupby(alike).transform("min").to_numpy(),
            site=site[first],
            patients=visits.loc[first, PATIENT_KEY].reset_index(drop=True),
            acquisitions=by_site,
        )

    @property
    def n_patients(self) -> int:
        """The number of patients."""
        return len(self.site)

    @property
    def max_acquisitions(self) -> int:
        """The largest number of acquisitions that a site has."""
        return max(map(len, self.acquisitions.values()))

    @cached_property
    def by_patient(self) -> sparse.csr_array:
        """The (patient, visit) matrix that sums over each patient's visits."""
        return sum_by(self.patient, self.n_patients)

    @cached_property
    def by_site(self) -> sparse.csr_array:
        """The (site, patient) matrix that sums over each site's patients."""
        return sum_by(self.site, len(self.acquisitions))

    @cached_property
    def spans_start(self) -> np.ndarray:
        """(patient,): seen before and after time zero, on enough days to show a change of slope."""
        years = pd.Series(self.years).groupby(self.patient)
        enough = years.nunique() >= MIN_DAYS_FOR_A_CHANGE_OF_SLOPE
        return ((years.min() < 0) & (years.max() > 0) & enough).to_numpy()

    def patient_lines(self, present: np.ndarray | None = None) -> LineFits:
        """Return one line for each patient, through the (visit, measure) values `present`."""
        return LineFits(self.patient, self.n_patients, self.years, present)
