"""The group level on pandas tables. The manual's page on the API has examples."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from bids_msresponse import limits
from bids_msresponse.cohort import pooling, reading
from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats import analysis, model_file
from bids_msresponse.stats.analysis import Results
from bids_msresponse.stats.scoring import Model

__all__ = [
    "InputError",
    "Model",
    "Results",
    "analyse",
    "load_model",
    "pool",
    "read_cohort",
    "save_model",
    "score",
    "size_trial",
]


def _analysis(settings: dict[str, Any]) -> Analysis:
    settings.setdefault("n_cpus", limits.allowed_cpus())
    return Analysis(**settings)


def read_cohort(path: str | Path, site: str = reading.DEFAULT_SITE) -> pd.DataFrame:
    """A cohort table from a .tsv, .csv (either gzipped) or .xlsx file. `site` fills gaps."""
    return reading.read_cohort(Path(path), site)


def pool(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table of several. The keys are the sites of tables that do not name their own."""
    return pooling.pool({site: reading.from_frame(t, site, site) for site, t in tables.items()})


@threadpool_limits.wrap(1)
def analyse(table: pd.DataFrame, **settings: Any) -> Results:
    """The verdict, tables and model. `settings` are the group level's flags, as `primary_only`."""
    return analysis.analyse(reading.from_frame(table), _analysis(settings))


@threadpool_limits.wrap(1)
def size_trial(table: pd.DataFrame, **settings: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Power against patients, and the patients needed for 80% and 90% power."""
    return analysis.size_trial(reading.from_frame(table), _analysis(settings))


def score(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """One row per patient and period, as in `scores.tsv`."""
    return analysis.score(reading.from_frame(table), model, Analysis()).tables["scores"]


def save_model(model: Model, path: str | Path) -> None:
    model_file.write_model(model, Path(path))


def load_model(path: str | Path) -> Model:
    return model_file.read_model(Path(path))
