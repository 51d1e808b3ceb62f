"""The choices that a run is made with. Imports nothing heavy, so `--help` stays quick."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_ATLAS = "neuromorphometrics"
DEFAULT_SPACE = "MNI152NLin2009aSym"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Analysis:
    """Settings of the group level; the manual's options page describes each."""

    protocol: str = "calibrated"
    primary_only: bool = False
    splits: int = 500
    flips: int = 199
    alpha: float | None = None
    null_repeats: int = 1
    window: tuple[float, float] | None = None
    control_arm: str | None = None
    effect_fraction: float = 1.0
    trial_visits: tuple[float, ...] | None = None
    seed: int = 0
    n_cpus: int = 1

    @property
    def verdict_alpha(self) -> float:
        return self.alpha or 0.05

    @property
    def trial_alpha(self) -> float:
        return self.alpha or 0.01


@dataclass(frozen=True)
class Processing:
    """Settings of the participant level that decide what its outputs hold."""

    atlas: str = DEFAULT_ATLAS
    tractograms: tuple[Path, ...] = ()
    disconnection: str = "share"
    output_space: str = DEFAULT_SPACE
