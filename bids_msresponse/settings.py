"""The choices that a run is made with. Imports nothing heavy, so `--help` stays quick."""

from dataclasses import dataclass
from pathlib import Path

from bids_msresponse.errors import InputError

DEFAULT_ATLAS = "neuromorphometrics"
DEFAULT_SPACE = "MNI152NLin2009aSym"
FORMAT_VERSION = 1
PROTOCOLS = ("calibrated", "paper")
PRIVATE = ".bids-msresponse"  # In the output folder: locks, records, work files and caches.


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

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise InputError(f"protocol is '{self.protocol}'. Choose one of {PROTOCOLS}.")
        if (
            min(self.splits, self.flips, self.effect_fraction) <= 0
            or not 0 < self.verdict_alpha < 1
        ):
            raise InputError(
                "splits, flips and effect_fraction must be positive, and alpha below 1."
            )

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
