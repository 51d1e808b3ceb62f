"""What a cohort says of each end point without treatment: its rate, and how that varies.

A patient's slope over visits with precision S has the variance::

    spread + noise / S

For a count of new lesions, a random walk takes the place of the noise. The parts are estimated by
moments. A regional end point's weights must be learned, and a small trial learns them badly. So
they are fitted to sets of patients of several sizes, and each time judged on the other patients.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.composites import REGIONAL, Composite, composites
from bids_msresponse.stats.contrast import MIN_NOISE_DEGREES_OF_FREEDOM
from bids_msresponse.stats.designs.design import MIN_PATIENTS
from bids_msresponse.stats.lines import LineFits
from bids_msresponse.stats.study import Study
from bids_msresponse.stats.trends import Trends
from bids_msresponse.stats.trials.schedules import random_walk_variance

FOLDS = 10
TRAINING_FOLDS = (1, 2, 4, 9)
"""The sizes of the sets that weights are fitted to, in folds."""
MOST_TRAINING_PATIENTS = 400


@dataclass(frozen=True, eq=False)
class Rate:
    """An end point's yearly rate of damage, and its variances in units of that rate squared.

    Attributes
    ----------
    mean, error : float
        In the end point's unit. Damage is positive.
    noise, spread : arrays
        Of a visit and of patients' own rates, with weights learned from so many `residuals`.
    counted : float
        Of a year's count; 0 for a measurement.
    """

    mean: float
    error: float
    residuals: np.ndarray
    noise: np.ndarray
    spread: np.ndarray
    counted: float


@dataclass(frozen=True, eq=False)
class Courses:
    """A cohort's straight stretches: each patient's untreated time, and their settled treated time.

    `years_treated` is as from `Design.years_treated`, and `settled` is in years.
    """

    study: Study
    years_treated: np.ndarray
    settled: float

    @cached_property
    def _stretch(self) -> np.ndarray:
        """(visit,): twice its patient's number, plus 1 if treated; -1 if it is in none."""
        treated = self.years_treated > 0
        used = (self.years_treated <= 0) | (self.years_treated >= self.settled)
        return np.where(used, 2 * self.study.panel.patient + treated, -1)

    def _lines(self, present: np.ndarray) -> LineFits:
        panel = self.study.panel
        return LineFits(self._stretch, 2 * panel.n_patients, panel.years, present)

    @cached_property
    def _all_lines(self) -> LineFits:
        return self._lines(self.study.offsets.lines.present)

    @cached_property
    def untreated(self) -> bool:
        """Whether enough patients have an untreated slope for the rates to be theirs."""
        return self._all_lines.has_slope[::2].any(axis=1).sum() >= MIN_PATIENTS

    @cached_property
    def reference(self) -> np.ndarray:
        """(stretch,): whether it gives the rates. All give the noise."""
        treated = np.tile([False, True], self.study.panel.n_patients)
        return self._all_lines.has_slope.any(axis=1) & ~(self.untreated & treated)

    @cached_property
    def _trends(self) -> Trends:
        return Trends(self._all_lines, self.study.corrected)

    def end_points(self, chosen: np.ndarray | None = None) -> dict[str, Composite]:
        """Return the end points, with weights learned from the `chosen` stretches or from all."""
        informative = self._all_lines.has_slope[self.reference].sum(axis=0) >= MIN_PATIENTS
        measures, trends = self.study.measures, self._trends
        informative = np.broadcast_to(informative, len(measures.names))
        return composites(measures, informative, trends.mean_rate(chosen), trends.noise(chosen))

    def _damage(self, composite: Composite) -> tuple[LineFits, np.ndarray]:
        values, present = composite.of_visits(self.study)
        return self._lines(present), -composite.benefit * values

    def _weight(self, lines: LineFits) -> np.ndarray:
        precision = lines.precision[:, 0]
        return precision / (precision + np.median(precision[precision > 0]))

    def correlation(self, end_points: list[Composite]) -> np.ndarray:
        """Return the correlation of patients' slopes between those end points."""
        columns = []
        for lines, values in map(self._damage, end_points):
            slopes, weight = lines.slopes(values)[:, 0], self._weight(lines) * self.reference
            columns.append(weight * (slopes - np.average(slopes, weights=weight)))
        return np.atleast_2d(np.nan_to_num(np.corrcoef(columns)))

    def _walk(self, lines: LineFits) -> tuple[np.ndarray, np.ndarray]:
        """Return what a random walk of variance 1 a year gives each (stretch, 1) line.

        That is the variance of its slope, and its sum of squared residuals.
        """
        years = self.study.panel.years
        slope, level = (
            lines.total @ random_walk_variance(weights[:, 0], self._stretch, years)[:, None]
            for weights in (lines.slope_weight, lines.level_weight)
        )
        elapsed = years - pd.Series(years).groupby(self._stretch).transform("min").to_numpy()
        squares = lines.total @ (lines.present * elapsed[:, None])
        return slope, squares - lines.visits * level - lines.precision * slope

    def _rate(self, lines: LineFits, values: np.ndarray, judged: np.ndarray, count: bool) -> Rate:
        """Estimate one `Rate` from (visit, fit) `values`, each on its (stretch, fit) `judged`.

        Treated stretches tell of the variances too, as far as their own rate is like the untreated.
        """
        slopes, weight = lines.slopes(values), self._weight(lines)[:, None] * judged
        groups = [weight * own[:, None] for own in (self.reference, ~self.reference)]
        means = [float(divide((own * slopes).sum(), own.sum())) for own in groups]
        mean = max(means[0], 1e-12)
        departures = slopes - np.where(self.reference, *means)[:, None]
        error = np.linalg.norm((groups[0] * departures).sum(axis=1)) / groups[0].sum()
        remaining = np.where(self.reference, 1, np.clip(means[1] / mean, 0, 1))[:, None]

        # `within` is the noise, or the variance of a year's count, which falls with its rate.
        in_slope, in_residuals = lines.total @ lines.slope_weight**2, lines.degrees_of_freedom
        if count:
            in_slope, in_residuals = (remaining * part for part in self._walk(lines))
        within = (weight**2 * departures**2).sum() / (weight**2 * in_slope).sum()
        if lines.degrees_of_freedom.sum() >= MIN_NOISE_DEGREES_OF_FREEDOM:
            squares = lines.total @ lines.residuals(values) ** 2
            within = (squares * judged).sum() / (in_residuals * judged).sum()
        elif count:
            within = mean
        between = (weight * remaining) ** 2 * (departures**2 - within * in_slope)
        spread = max(between.sum() / (weight**2 * remaining**4).sum(), 0)
        noise, counted = (0, within) if count else (within, 0)
        noise, spread, counted = np.array([noise, spread, counted]) / mean**2
        return Rate(means[0], error, np.ones(1), np.array([noise]), np.array([spread]), counted)

    def rates(self, rng: np.random.Generator) -> dict[str, tuple[Composite, Rate]]:
        """Return each end point that shows damage, with its rate."""
        found, whole = {}, self.end_points()
        for name, composite in whole.items():
            lines, values = self._damage(composite)
            every_stretch = np.ones((len(self.reference), 1))
            found[name] = self._rate(lines, values, every_stretch, composite.counted)
        if regional := [name for name in whole if name in REGIONAL]:
            found |= self._cross_fitted({name: whole[name] for name in regional}, rng)
        return {name: (whole[name], rate) for name, rate in found.items() if rate.mean > 0}

    def _cross_fitted(
        self, whole: dict[str, Composite], rng: np.random.Generator
    ) -> dict[str, Rate]:
        """Return the rates of regional end points, each fit judged on patients that it left out.

        Patients stand in a random circle. Each fit's training set is an arc of it, and the arcs
        begin a fold apart.
        """
        study, lines = self.study, self._all_lines
        sloped = np.flatnonzero(lines.has_slope.any(axis=1).reshape(-1, 2).any(axis=1))
        place = np.full(study.panel.n_patients, np.inf)
        place[sloped] = rng.permutation(len(sloped))
        place = np.repeat(place, 2)
        shifted = np.nan_to_num(place, posinf=0)[:, None] + np.arange(FOLDS) * len(sloped) / FOLDS
        spare = np.maximum(lines.degrees_of_freedom, lines.has_slope).max(axis=1)
        residuals, by_size = [], {name: list[Rate]() for name in whole}
        for folds in TRAINING_FOLDS:
            size = np.clip(folds / FOLDS * len(sloped), MIN_PATIENTS / 2, MOST_TRAINING_PATIENTS)
            trained = (shifted % len(sloped) < size) & np.isfinite(place)[:, None]
            fits = [self.end_points(chosen) for chosen in trained.T]
            residuals.append((spare @ trained).mean())
            for name, composite in whole.items():
                weights = [fit.get(name, composite).weights_in(study.measures) for fit in fits]
                values = -composite.benefit * study.filled @ np.transpose(weights)
                own_lines, _ = self._damage(composite)
                by_size[name].append(self._rate(own_lines, values, ~trained, count=False))
        return {
            name: Rate(
                mean=own[-1].mean,
                error=own[-1].error,
                residuals=np.array(residuals),
                noise=np.concatenate([rate.noise for rate in own]),
                spread=np.concatenate([rate.spread for rate in own]),
                counted=0.0,
            )
            for name, own in by_size.items()
        }
