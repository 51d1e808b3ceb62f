"""The offsets that scanners and protocols add to the measures.

The model for one measure, at visit j of patient i, has no treatment term::

    y_ij = level_i + slope_i * t_ij + offset[acquisition_ij] + noise

So an offset is learned only from patients who changed acquisition, and never from differences
between patients. It is solved by the Frisch-Waugh-Lovell theorem: each patient's line is projected
out of the measure and of the acquisitions' indicators, which leaves one small least-squares problem
for each site. Measures that are missing at the same visits share that problem, so missing values
are left out exactly, and never imputed.
"""

import numpy as np
from scipy import sparse

from bids_msresponse.cohort.measures import Measures, is_volume
from bids_msresponse.stats.arrays import divide, sum_by
from bids_msresponse.stats.lines import observed
from bids_msresponse.stats.panel import Panel

RIDGE = 1e-7
"""Sets to zero the offsets that no patient's visits can reveal, and moves no other."""
ROUNDING = 1e-9


class OffsetModel:
    """The model above, for one cohort's visits and missing values.

    Offsets are kept in *slots*: `Panel.max_acquisitions` of them for each site.

    Attributes
    ----------
    lines : LineFits
        Each patient's line.
    slot : (visit,) int array
    reference : int
        The measure that stands for all where one will do: the one with the fewest missing values,
        of those that depend on the whole acquisition.
    """

    def __init__(self, panel: Panel, measures: Measures) -> None:
        self.panel, self.width = panel, panel.max_acquisitions
        self.slot = panel.site[panel.patient] * self.width + panel.acquisition
        self.by_slot = sum_by(self.slot, len(panel.acquisitions) * self.width)

        # A change of FLAIR alone gives volumes no offset of their own.
        self._merged = np.array(list(map(is_volume, measures.names)))
        self._merged &= (panel.volume_acquisition != panel.acquisition).any()
        present = np.isfinite(measures.values) if self._merged.any() else observed(measures.values)
        self.lines = panel.patient_lines(present)
        merged = self._merged[: present.shape[1]]
        self.reference = int(np.lexsort([-present.sum(axis=0), merged])[0])

        numbers: dict[tuple, int] = {}
        keys = zip(merged, (column.tobytes() for column in present.T), strict=True)
        pattern = [numbers.setdefault(key, len(numbers)) for key in keys]
        _, self._example, self._pattern = np.unique(pattern, return_index=True, return_inverse=True)
        self._by_patient = self._information_by_patient()

    def acquisition_of(self, measure: int) -> np.ndarray:
        """Return each visit's acquisition, as far as it bears on that measure."""
        return self.panel.volume_acquisition if self._merged[measure] else self.panel.acquisition

    def _information_by_patient(self) -> sparse.csr_array:
        """Return what each patient (column) adds to each entry of the information matrices (rows).

        For visits a and b of one patient, that is the entry of I - H, with H the hat matrix of the
        patient's line. It cancels for a patient who never changed acquisition.
        """
        panel, lines, patterns = self.panel, self.lines, len(self._example)
        first = panel.acquisition[np.searchsorted(panel.patient, panel.patient)]
        changed = panel.by_patient @ (panel.acquisition != first) > 0
        own = sum_by(np.where(changed[panel.patient], panel.patient, -1), panel.n_patients)
        a, b = (own.T @ own).nonzero()
        present, level, centred, slope = (
            weights[:, self._example]
            for weights in (
                lines.present,
                lines.level_weight,
                lines.centred_years,
                lines.slope_weight,
            )
        )
        entry = present[a] * ((a == b)[:, None] - level[b]) - centred[a] * slope[b]

        acquisition = np.column_stack([self.acquisition_of(m) for m in self._example])
        slot = (self.slot - panel.acquisition)[:, None] + acquisition
        entries_per_pattern = self.by_slot.shape[0] * self.width
        rows = slot[a] * self.width + acquisition[b] + entries_per_pattern * np.arange(patterns)
        columns = np.repeat(panel.patient[a], patterns)
        shape = (entries_per_pattern * patterns, panel.n_patients)
        return sparse.csr_array(sparse.coo_array((entry.ravel(), (rows.ravel(), columns)), shape))

    def _information(self, train: np.ndarray | None) -> np.ndarray:
        """Return the (pattern, site, offset, offset) information of the `train` patients."""
        weight = np.ones(self.panel.n_patients) if train is None else train.astype(float)
        blocks = (self._by_patient @ weight).reshape(len(self._example), -1, self.width, self.width)
        return blocks + RIDGE * np.eye(self.width)

    @property
    def information(self) -> np.ndarray:
        """(site, offset, offset): the reference's offsets' precision, where a visit's is 1."""
        return self._information(None)[self._pattern[self.reference]]

    def offsets(self, detrended: np.ndarray, train: np.ndarray | None = None) -> np.ndarray:
        """Estimate the offsets.

        Parameters
        ----------
        detrended : (visit, measure) array
            The measures less each patient's line, as from ``lines.residuals``.
        train : (patient,) bool array, optional
            The patients to learn from. By default, all.

        Returns
        -------
        (slot, measure) array
        """
        used = self.by_slot if train is None else self.by_slot * train[self.panel.patient]
        sums = used @ detrended
        if not self._merged.any():
            return self._solve(sums, train)
        shared = np.arange(len(sums))
        shared[self.slot] += self.panel.volume_acquisition - self.panel.acquisition
        sums = np.where(self._merged, sum_by(shared, len(sums)) @ sums, sums)
        offsets = self._solve(sums, train)
        return np.where(self._merged, offsets[shared], offsets)

    def _solve(self, sums: np.ndarray, train: np.ndarray | None) -> np.ndarray:
        """Solve each site's normal equations, for (slot, measure) sums of detrended values."""
        information, measures = self._information(train), sums.shape[1]
        by_site = sums.reshape(-1, self.width, measures)
        patterns = np.broadcast_to(self._pattern, measures)
        offsets, sizes = np.empty_like(by_site), np.bincount(patterns)
        for pattern in np.flatnonzero(sizes > 1):
            own = patterns == pattern
            offsets[..., own] = np.linalg.solve(information[pattern], by_site[..., own])
        # Scattered missing values give most measures a pattern of their own: one call solves all.
        alone = np.flatnonzero(sizes[patterns] == 1)
        by_measure = np.moveaxis(by_site[..., alone], -1, 0)[..., None]
        solved = np.linalg.solve(information[patterns[alone]], by_measure)
        offsets[..., alone] = np.moveaxis(solved[..., 0], 0, -1)
        return offsets.reshape(-1, measures)

    def corrected(self, values: np.ndarray) -> np.ndarray:
        """Return (visit, measure) `values` less their offsets; finite but void where missing."""
        values = np.nan_to_num(values)
        return values - self.offsets(self.lines.residuals(values))[self.slot]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return (visit, measure) `values` less lines and offsets. Rounding becomes an exact 0."""
        residuals = self.lines.residuals(self.corrected(values))
        return np.where(np.abs(residuals) > ROUNDING, residuals, 0)

    def sign_flipped(self, values: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Return `values` as they might have been with no effect: a wild bootstrap by patient.

        Each patient's departures from their site's mean rate are multiplied by that patient's
        entry of `signs`. Visit times, offsets, the shared decline, the size of the noise and the
        correlation between regions all stay as they are.
        """
        panel, lines = self.panel, self.lines
        corrected = self.corrected(values)
        own_rate = lines.slopes(corrected)
        site_rate = divide(
            panel.by_site @ (lines.precision * own_rate), panel.by_site @ lines.precision
        )
        departures = lines.centred_years * (own_rate - site_rate[panel.site])[panel.patient]
        departures += lines.residuals(corrected)
        return values + (signs - 1)[panel.patient, None] * departures
