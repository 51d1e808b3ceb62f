"""The paper's models: greedy forward selection on the same splits that score it."""

from dataclasses import dataclass, replace

import numpy as np

from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.stats.classifiers.evaluation import Concordance
from bids_msresponse.stats.classifiers.predictors import (
    GLOBAL_SETS,
    HIGH,
    JOINT,
    LOW,
    REGIONAL_SETS,
)
from bids_msresponse.stats.classifiers.signs import SIGN_CLASSIFIERS
from bids_msresponse.stats.periods import Periods


@dataclass(frozen=True, eq=False)
class Task:
    """A classifier, with the data and the splits that it is fitted to.

    Attributes
    ----------
    signs : (period, region) array
        As from `trajectories`.
    train, test : (split, period) bool arrays
    """

    signs: np.ndarray
    periods: Periods
    train: np.ndarray
    test: np.ndarray
    classifier: str
    seed: int

    def scores(self, columns: list[int]) -> np.ndarray:
        """Return (split, period) scores from those features."""
        fit = SIGN_CLASSIFIERS[self.classifier]
        return fit(self.signs[:, columns], self.periods.treated, self.train, self.test, self.seed)

    def split_aucs(self, scores: np.ndarray) -> np.ndarray:
        """Return each split's AUC on its test periods."""
        return Concordance.of(scores, self.test, self.periods).split_aucs

    def balanced(self, rng: np.random.Generator) -> "Task":
        """Return it with each training set's larger class subsampled to the smaller's size."""
        train, treated = np.zeros_like(self.train), self.periods.treated
        for kept, rows in zip(train, self.train, strict=True):
            classes = [np.flatnonzero(rows & (treated == c)) for c in (False, True)]
            for members in classes:
                kept[rng.permutation(members)[: min(map(len, classes))]] = True
        return replace(self, train=train)


@dataclass(frozen=True, eq=False)
class Selection:
    """The features that a search chose, in order.

    `steps` holds the splits' AUCs after each addition, and `alone` those of each candidate alone.
    """

    columns: list[int]
    steps: list[np.ndarray]
    alone: dict[int, np.ndarray]


def select_forward(
    task: Task, candidates: list[int], threads: int, stage: str = "", progress: Progress = silent
) -> Selection:
    """Add the candidate with the best mean AUC, until none improves it."""
    chosen: list[int] = []
    steps: list[np.ndarray] = []
    alone: dict[int, np.ndarray] = {}
    while remaining := [column for column in candidates if column not in chosen]:
        aucs = in_threads(
            lambda column: task.split_aucs(task.scores([*chosen, column])),
            remaining,
            threads,
            f"{stage}, feature {len(chosen) + 1}",
            progress,
        )
        alone = alone or dict(zip(remaining, aucs, strict=True))
        best = int(np.argmax([auc.mean() for auc in aucs]))
        if steps and aucs[best].mean() <= steps[-1].mean():
            break
        chosen.append(remaining[best])
        steps.append(aucs[best])
    return Selection(chosen, steps, alone)


def search(
    task: Task, sets: dict[str, np.ndarray], threads: int, stage: str, progress: Progress = silent
) -> dict[str, Selection]:
    """Select among the global measures, among the volumes and among the disconnections."""
    return {
        name: select_forward(task, sets[name].tolist(), threads, f"{stage}: {name}", progress)
        for name in ("global", *REGIONAL_SETS)
        if name in sets
    }


@dataclass(frozen=True, eq=False)
class SelectedModels:
    """One classifier's seven models and its joint one, with their (split, period) scores."""

    task: Task
    selections: dict[str, Selection]
    scores: dict[str, np.ndarray]

    @classmethod
    def fit(
        cls, task: Task, sets: dict[str, np.ndarray], selections: dict[str, Selection]
    ) -> "SelectedModels":
        """Fit them with features that are already selected.

        The best high-dimensional model is the mean of the regional two, weighted by their AUCs.
        """
        scores = {name: task.scores(sets[name].tolist()) for name in GLOBAL_SETS if name in sets}
        for name, selection in selections.items():
            scores[LOW if name == "global" else name] = task.scores(selection.columns)
        if regional := [name for name in REGIONAL_SETS if name in selections]:
            weights = [task.split_aucs(scores[name]).mean() for name in regional]
            scores[HIGH] = np.average([scores[name] for name in regional], axis=0, weights=weights)
            scores[JOINT] = task.scores([c for name in regional for c in selections[name].columns])
        return cls(task, selections, scores)
