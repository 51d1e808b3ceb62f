"""Steps 2 to 8 of Kanber et al. 2019: confounders, signs, splits, search and controls."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bids_msresponse.cohort.measures import Measures
from bids_msresponse.parallel import Progress
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.classifiers.signs import SIGN_CLASSIFIERS, trajectories
from bids_msresponse.stats.classifiers.splits import held_out_patients
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.lines import observed
from bids_msresponse.stats.paper.confounders import ConfounderRegression, on_paper_scale
from bids_msresponse.stats.paper.search import SelectedModels, Task, search

Fits = dict[str, SelectedModels]
"""By classifier."""


class Protocol:
    """The paper's procedure on one cohort, with one set of splits for all its models."""

    def __init__(self, design: Design, settings: Analysis, progress: Progress) -> None:
        self.design, self.study = design, design.compared
        self.settings, self.progress = settings, progress
        self.rng = np.random.default_rng(settings.seed)
        periods, patients = self.study.timed_periods, self.study.panel.n_patients
        self.periods = replace(periods, site=np.zeros_like(periods.site))  # The paper has no sites.
        held_out = held_out_patients(self.periods, patients, settings.splits, self.rng)
        self.test = held_out[:, periods.patient]

    def adjusted(self, sided: Measures) -> np.ndarray:
        """Return (visit, measure) values with the confounders regressed out."""
        return ConfounderRegression(self.study.visits, on_paper_scale(sided)).residuals

    def signs(self, values: np.ndarray) -> np.ndarray:
        """Return the (period, region) trajectories of (visit, measure) `values`."""
        lines = self.periods.lines(self.study.panel, observed(values))
        return trajectories(lines.slopes(np.nan_to_num(values)), self.study.sided.sides()[1])

    def fit(self, signs: np.ndarray, treated: np.ndarray, stage: str) -> Fits:
        """Search and fit with each classifier. `stage` names the work while it runs."""
        periods, sets, fits = replace(self.periods, treated=treated), self.study.sets, {}
        for classifier in SIGN_CLASSIFIERS:
            task = Task(signs, periods, ~self.test, self.test, classifier, self.settings.seed)
            found = search(task, sets, self.settings.n_cpus, f"{stage} {classifier}", self.progress)
            fits[classifier] = SelectedModels.fit(task, sets, found)
        return fits

    def fit_without_effect(self, stage: str) -> Fits:
        """Repeat the whole procedure, search included, on the cohort with the effect removed."""
        draw, sided = self.design.draw_null(self.periods, self.rng), self.study.sided
        flipped = self.study.sided_offsets.sign_flipped(sided.values, draw.signs)
        return self.fit(
            self.signs(self.adjusted(replace(sided, values=flipped))), draw.treated, stage
        )

    def shuffled_in_time(self, values: np.ndarray) -> np.ndarray:
        """Return each measure's values in another order within each period: the paper's null."""
        period = self.periods.of_visit
        order = np.argsort(period[:, None] + self.rng.random(values.shape), axis=0)
        shuffled = np.empty_like(values)
        shuffled[np.argsort(period, kind="stable")] = np.take_along_axis(values, order, axis=0)
        return shuffled

    def refitted(self, fits: Fits, change: Callable[[Task], Task]) -> Fits:
        """Fit the same selected features to each task, after that `change` to it."""
        return {
            classifier: SelectedModels.fit(change(fit.task), self.study.sets, fit.selections)
            for classifier, fit in fits.items()
        }
