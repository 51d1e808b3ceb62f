"""The choices that decide a run's results. Imports nothing heavy, so `--help` stays quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bids_msresponse.errors import InputError
from bids_msresponse.flags import Settings, WithPlusSign, flag

DEFAULT_ATLAS = "neuromorphometrics"
DEFAULT_SPACE = "MNI152NLin2009aSym"
FORMAT_VERSION = 2  # Of fingerprint tables, and of what their measures mean.
RESULTS_VERSION = 1  # Of `summary.json` and `model.json`.
DESIGNS = ("two-arm", "multi-arm", "matched", "before-after")
PROTOCOLS = ("calibrated", "paper")
STAY = "stay"
PATTERN = "pattern"
END_POINTS = {
    "new_lesions": "new lesions",
    "atrophy": "regional atrophy",
    "disconnection": "disconnection",
    "brain_volume": "loss of brain volume",
    "lesion_volume": "growth of lesion volume",
    PATTERN: "the pattern of change",
}
"""With their names in words."""
USUAL_SLOWINGS = (0.3, 0.5)
PRIVATE = ".bids-msresponse"  # In the output folder: locks, records, work files and caches.


class Window(NamedTuple):
    """The span of visits to keep, in years from the start of treatment; negative is before it."""

    earliest: float
    latest: float

    @classmethod
    def of(cls, years: tuple[float, float]) -> "Window":
        """From `--window PRE POST`, the years kept before and after the start.

        A number with a sign is a time from the start, so `1 1` and `-1 1` are both -1 to +1, and
        `+0.5 2` starts half a year into treatment. `2 -1` mixes the two readings, and is refused.
        """
        pre, post = years
        earliest = float(pre) if isinstance(pre, WithPlusSign) else -abs(pre) + 0.0
        if earliest > post or pre > 0 > post:
            raise InputError(
                f"window {pre:g} {post:g} ends before it starts. Give the years before and after "
                "the start, as 1 2, or both times with their signs, as -3 -1 or +0.5 +2."
            )
        return cls(earliest, float(post))

    def __str__(self) -> str:
        return f"{self.earliest:+g} to {self.latest:+g} years from the start of treatment"


def _columns(help: str) -> Any:
    return flag(str, help, default=(), metavar="COLUMN", count="+")


@dataclass(frozen=True)
class Analysis(Settings):
    """Settings of the group level that the statistics receive."""

    drug: tuple[str, ...] = flag(
        str,
        "the treatment in question, for the matched design; several names are one class",
        default=(),
        count="+",
    )
    versus: tuple[str, ...] = flag(
        str,
        "compare with patients who started one of these; the default, stay, is with those who "
        "changed nothing",
        default=(STAY,),
        count="+",
    )
    end_point: str | None = flag(
        str,
        "the one end point that decides the verdict (default: all, with a family-wise p-value)",
        choices=tuple(END_POINTS),
    )
    rebaseline: float = flag(
        float,
        "how long volumes may settle after a start; 0 turns it off (default {default:g})",
        default=0.5,
        metavar="YEARS",
        low=0,
        high=2,
    )
    protocol: str = flag(
        str,
        "calibrated (default), or the analysis of Kanber et al. 2019",
        default="calibrated",
        choices=PROTOCOLS,
    )
    primary_only: bool = flag(
        bool, "only the verdict, the primary model and their tables", default=False
    )
    splits: int = flag(int, "train/test splits (default {default})", default=500, low=1, high=1e5)
    flips: int = flag(
        int,
        "no-effect refits behind each model's p-value (default {default})",
        default=199,
        low=1,
        high=1e5,
    )
    alpha: float | None = flag(
        float,
        "significance level (default 0.05, and 0.01 in the paper's simulated trials)",
        low=0.001,
        high=0.5,
    )
    null_repeats: int = flag(
        int, "no-effect repeats of the paper's whole search (default {default})", default=1, low=0
    )
    window: Window | None = flag(
        float,
        "years kept before and after the start, as 1 2; with signs, the span, as -3 -1 or +0.5 +2",
        metavar=("PRE", "POST"),
        count=2,
        record=Window,
    )
    control_arm: str | None = flag(str, "the control arm's name, unless it is control or placebo")
    on_treatment: bool = flag(
        bool, "in a trial, leave out visits after treatment stopped", default=False
    )
    covariates: tuple[str, ...] = _columns("baseline columns to adjust for")
    strata: tuple[str, ...] = _columns("the columns that randomisation was stratified by")
    subgroups: tuple[str, ...] = _columns("baseline columns to give each end point by")
    slowing: tuple[float, ...] = flag(
        float,
        "size trials for these shares of damage prevented (default 0.3 0.5)",
        default=(),
        count="+",
        low=0.01,
        high=1,
    )
    effect_fraction: float | None = flag(
        float,
        "size trials for this share of the observed effect, taking it to be the drug's",
        low=0.01,
        high=10,
    )
    dropout: float = flag(
        float, "size trials for this share leaving a year", default=0.0, low=0, high=0.9
    )
    allocation: float = flag(
        float,
        "size trials for this many treated per control (default {default:g})",
        default=1.0,
        low=0.1,
        high=10,
    )
    trial_visits: tuple[float, ...] | None = flag(
        float,
        "size trials for these visit times (default: the cohort's own)",
        metavar="YEARS",
        count="+",
        low=-50,
        high=50,
    )
    seed: int = flag(
        int,
        "the same seed gives the same tables, whatever --n-cpus is (default {default})",
        default=0,
        low=0,
        both_levels=True,
    )
    n_cpus: int = 1
    """The threads or processes that the request's cores and memory allow."""
    plan_digest: str | None = None
    """The SHA-256 of the plan that these settings follow."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.other_drugs and not self.drug:
            raise InputError("--versus needs --drug, the treatment in question.")
        if 0 < len(self.other_drugs) < len(self.versus):
            raise InputError(f"--versus takes {STAY} or drugs' names, not both. Run each alone.")

    @property
    def other_drugs(self) -> tuple[str, ...]:
        """The drugs that `versus` names; none, for staying."""
        return tuple(name for name in self.versus if name.casefold() != STAY)

    @property
    def verdict_alpha(self) -> float:
        """The significance level of the verdict."""
        return self.alpha or 0.05

    @property
    def paper_alpha(self) -> float:
        """The significance level of the paper's simulated trials, by default its own."""
        return self.alpha or 0.01

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The baseline columns that any setting names."""
        return (*self.covariates, *self.strata, *self.subgroups)

    @property
    def sized_slowings(self) -> tuple[float, ...]:
        """Those that trials are sized for. There are none if only the observed effect is asked."""
        return self.slowing or (() if self.effect_fraction else USUAL_SLOWINGS)


@dataclass(frozen=True)
class Processing(Settings):
    """Settings of the participant level that decide what its outputs hold."""

    atlas: str = flag(
        str,
        "{default} (default), a TemplateFlow atlas as NAME or NAME:VARIANT, or a label image "
        "with its TSV",
        default=DEFAULT_ATLAS,
        metavar="NAME|FILE",
    )
    tractogram: tuple[Path, ...] = flag(
        Path,
        ".tck or .trk files in the default template's space; several are averaged",
        default=(),
        count="+",
    )
    disconnection: str = flag(
        str,
        "the share of streamlines cut (default), or whether any is",
        default="share",
        choices=("share", "any"),
    )
    output_space: str = flag(
        str, "a TemplateFlow template (default {default}, built in)", default=DEFAULT_SPACE
    )
