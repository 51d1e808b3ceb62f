"""What an analysis found, as typed records, and as `summary.json` and the tables show it."""

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from bids_msresponse.cohort.schema import PATIENT_KEY, VISIT_KEY
from bids_msresponse.settings import RESULTS_VERSION
from bids_msresponse.stats.classifiers.comparison import ModelComparison
from bids_msresponse.stats.classifiers.model import Model
from bids_msresponse.stats.disability import Disability
from bids_msresponse.stats.records import (
    Checks,
    Direction,
    Effect,
    Secondary,
    Sentences,
    Verdict,
    Wording,
)
from bids_msresponse.stats.settling import Pseudoatrophy
from bids_msresponse.stats.sites import SiteEffects
from bids_msresponse.stats.trials.sizing import TrialSizes

if TYPE_CHECKING:
    from bids_msresponse.stats.paper.tables import PaperTables


EFFECT_COLUMNS = [
    *("end_point", "arm", "slowing", "low", "high", "rate_treated", "rate_comparator", "unit"),
    *("difference", "difference_low", "difference_high", "direction", "p_value", "p_familywise"),
    *("e_value", "e_value_limit"),
]
IN_SUMMARY = (
    *("drugs", "eligibility", "dropouts", "tipping_points", "new_lesions", "subgroups"),
    *("worsening", "prediction", "sites", "sample_sizes"),
)
"""The short tables that `summary.json` repeats."""


@dataclass(frozen=True)
class Primary:
    """The p-value behind the verdict, and the primary model's AUC with its 95% limits."""

    model: str
    auc: float | None
    ci: list[float] | None
    p_value: float
    direction: Direction


@dataclass(frozen=True, eq=False)
class Results:
    """Everything that the group level finds. A field is None where that step did not run.

    The data frames are the files of the same name, which the manual's page on outputs describes.
    """

    protocol: str
    design: str
    alpha: float
    patients: int
    visits: int
    verdict: Verdict
    reason: str
    cohort: pd.DataFrame
    left_out: pd.DataFrame
    patients_needed: int | None = None
    plan_digest: str | None = None
    primary: Primary | None = None
    wording: Wording | None = None
    sentences: Sentences | None = None
    groups: dict[str, int] = field(default_factory=dict)
    effects: tuple[Effect, ...] = ()
    pseudoatrophy: Pseudoatrophy | None = None
    checks: Checks = field(default_factory=Checks)
    secondary: Secondary = field(default_factory=Secondary)
    subgroups: pd.DataFrame | None = None
    disability: Disability | None = None
    model: Model | None = None
    drugs: pd.DataFrame | None = None
    slopes: pd.DataFrame | None = None
    description: pd.DataFrame | None = None
    regions: pd.DataFrame | None = None
    scores: pd.DataFrame | None = None
    course: pd.DataFrame | None = None
    sites: SiteEffects | None = None
    comparison: ModelComparison | None = None
    paper: "PaperTables | None" = None
    trials: TrialSizes | None = None

    @property
    def detected(self) -> bool:
        """Whether the verdict is `effect` or `changed`."""
        return self.verdict in (Verdict.EFFECT, Verdict.CHANGED)

    @cached_property
    def contributing(self) -> pd.DataFrame:
        """The visits of `cohort` that are not left out, alone or with their whole patient."""
        whole = self.left_out["session_id"].isna()
        rows = self.cohort[VISIT_KEY].merge(
            self.left_out.loc[whole, PATIENT_KEY].astype(str), how="left_anti"
        )
        return rows.merge(self.left_out.loc[~whole, VISIT_KEY].astype(str), how="left_anti")

    @property
    def models(self) -> pd.DataFrame | None:
        """`models.tsv`, from whichever protocol ran."""
        source = self.comparison or self.paper
        return source.models if source else None

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by its path under `group/` without `.tsv`."""
        named = {own.name: getattr(self, own.name) for own in fields(self)} | vars(self.checks)
        named |= vars(self.secondary) | (vars(self.disability) if self.disability else {})
        for name, effects in (("effects", self.effects), ("trend", self.secondary.trend)):
            named[name] = _effects_table(effects) if effects else None
        named |= {"models": self.models, "sites": self.sites and self.sites.table}
        if self.comparison:
            named |= {"dimensions": self.comparison.dimensions, "roc": self.comparison.roc}
        if self.trials:
            named |= {"trial": self.trials.power, "sample_sizes": self.trials.needed}
        if self.paper:
            named |= {f"paper/{name}": table for name, table in vars(self.paper).items()}
            del named["paper/models"]  # It is `models` already.
        if self.protocol == "paper" and self.course is not None:
            named |= {"paper/table6_cohort": self.description, "paper/figure4_course": self.course}
        return {name: table for name, table in named.items() if isinstance(table, pd.DataFrame)}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        checks = {
            name: asdict(check) if is_dataclass(check) and not isinstance(check, type) else check
            for name, check in vars(self.checks).items()
            if not isinstance(check, pd.DataFrame | None)
        }
        recheck = {"without_months_around_start": checks.pop("without_months_around_start", None)}
        summary: dict[str, Any] = {
            "format_version": RESULTS_VERSION,
            "protocol": self.protocol,
            "design": self.design,
            "patients": self.patients,
            "visits": self.visits,
            "groups": self.groups,
            "verdict": self.verdict.value,
            "reason": self.reason,
            "primary": self.primary and asdict(self.primary) | recheck,
            "effects": [_effect_summary(effect) for effect in self.effects],
            "pseudoatrophy": self.pseudoatrophy and asdict(self.pseudoatrophy),
            **checks,
            "models": [] if self.models is None else _model_summaries(self.models),
            "alpha": self.alpha,
            "plan": self.plan_digest and {"sha256": self.plan_digest},
        }
        if self.patients_needed is not None:
            summary["patients_needed"] = self.patients_needed
        if self.secondary.trend:
            summary["trend"] = [_effect_summary(effect) for effect in self.secondary.trend]
        if self.sites:
            summary["heterogeneity"] = asdict(self.sites.heterogeneity)
        for name in (name for name in IN_SUMMARY if name in self.tables):
            summary[name] = self.tables[name].to_dict("records")
        if self.comparison:
            summary["high_against_low"] = self.comparison.dimensions.to_dict("records")
        return summary


def _effect_summary(effect: Effect) -> dict[str, Any]:
    return asdict(effect) | {"ci": list(effect.ci), "difference_ci": list(effect.difference_ci)}


def _effects_table(effects: tuple[Effect, ...]) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, effects))
    table[["low", "high"]] = table["ci"].tolist()
    table[["difference_low", "difference_high"]] = table["difference_ci"].tolist()
    words = ["end_point", "arm", "unit", "direction"]
    table = table[EFFECT_COLUMNS]
    return table.astype({name: str if name in words else float for name in EFFECT_COLUMNS})


def _model_summaries(models: pd.DataFrame) -> list[dict]:
    keys = ["name", "predictors", "classifier", "auc", "null_auc", "p_value", "note"]
    limits = models[["low", "high"]].to_numpy().tolist()
    return models.reindex(columns=keys).assign(ci=limits).to_dict("records")
