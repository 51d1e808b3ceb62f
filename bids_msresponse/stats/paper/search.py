"""The paper's models: greedy forward selection on the same splits that score it."""

from dataclasses import dataclass, replace

import numpy as np

from bids_msresponse.parallel import Progress, in_threads, silent
from bids_msresponse.stats.comparison import HIGH, LOW, REGIONAL, SIGN_CLASSIFIERS
from bids_msresponse.stats.evaluation import Performance
from bids_msresponse.stats.periods import Periods
from bids_msresponse.stats.predictors import GLOBAL_SETS


@dataclass(frozen=True, eq=False)
class Task:
    """Trajectories, the splits of their periods, and a classifier."""

    signs: np.ndarray
    periods: Periods
    train: np.ndarray
    test: np.ndarray
    classifier: str
    seed: int

    def scores(self, columns: list[int]) -> np.ndarray:
        fit = SIGN_CLASSIFIERS[self.classifier]
        return fit(self.signs[:, columns], self.periods.label, self.train, self.test, self.seed)

    def split_aucs(self, scores: np.ndarray) -> np.ndarray:
        return Performance.of(scores, self.test, self.periods).split_aucs

    def balanced(self, rng: np.random.Generator) -> "Task":
        """With each training set's larger class subsampled to the size of the smaller."""
        train, label = np.zeros_like(self.train), self.periods.label
        for kept, rows in zip(train, self.train, strict=True):
            classes = [np.flatnonzero(rows & (label == c)) for c in (False, True)]
            for members in classes:
                kept[rng.permutation(members)[: min(map(len, classes))]] = True
        return replace(self, train=train)


@dataclass(frozen=True, eq=False)
class Selection:
    columns: list[int]
    steps: list[np.ndarray]
    """Each split's AUC after each addition."""
    alone: dict[int, np.ndarray]
    """The same for every candidate by itself."""


def select_forward(
    task: Task, candidates: list[int], threads: int, stage: str = "", progress: Progress = silent
) -> Selection:
    """Add the candidate with the best mean AUC until none improves it."""
    chosen: list[int] = []
    steps: list[np.ndarray] = []
    alone: dict[int, np.ndarray] = {}
    while left := [c for c in candidates if c not in chosen]:
        aucs = in_threads(
            lambda c: task.split_aucs(task.scores([*chosen, c])),
            left,
            threads,
            f"{stage}, feature {len(chosen) + 1}",
            progress,
        )
        alone = alone or dict(zip(left, aucs, strict=True))
        best = int(np.argmax([auc.mean() for auc in aucs]))
        if steps and aucs[best].mean() <= steps[-1].mean():
            break
        chosen.append(left[best])
        steps.append(aucs[best])
    return Selection(chosen, steps, alone)


def search(
    task: Task, sets: dict[str, np.ndarray], threads: int, stage: str, progress: Progress = silent
) -> dict[str, Selection]:
    return {
        name: select_forward(task, sets[name].tolist(), threads, f"{stage}: {name}", progress)
        for name in ("global", *REGIONAL)
        if name in sets
    }


def model_scores(
    task: Task, sets: dict[str, np.ndarray], selections: dict[str, Selection]
) -> dict[str, np.ndarray]:
    """The seven predictor sets and the joint model, with the features already selected."""
    scores = {name: task.scores(sets[name].tolist()) for name in GLOBAL_SETS if name in sets}
    for name, selection in selections.items():
        scores[LOW if name == "global" else name] = task.scores(selection.columns)
    if regional := [name for name in REGIONAL if name in selections]:
        weights = [task.split_aucs(scores[name]).mean() for name in regional]
        scores[HIGH] = np.average([scores[name] for name in regional], axis=0, weights=weights)
        scores["joint"] = task.scores([c for name in regional for c in selections[name].columns])
    return scores
