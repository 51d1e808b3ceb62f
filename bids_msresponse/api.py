"""The group level on pandas tables. The manual's page on the API has examples."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from bids_msresponse.cohort import pooling, reading
from bids_msresponse.errors import InputError
from bids_msresponse.request import GroupRequest
from bids_msresponse.settings import Window
from bids_msresponse.stats import analysis, saved_model
from bids_msresponse.stats.classifiers import model as model_file
from bids_msresponse.stats.classifiers.model import Model
from bids_msresponse.stats.results import Results
from bids_msresponse.workflows import group

__all__ = [
    "InputError",
    "Model",
    "Results",
    "Window",
    "analyse",
    "load_model",
    "pool",
    "read_cohort",
    "save_model",
    "score",
    "size_trial",
]


def _request(table: pd.DataFrame, settings: dict[str, Any]) -> GroupRequest:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"table is {table!r:.60}, not a DataFrame. Read it with read_cohort.")
    return GroupRequest.of(settings, source=table)


def read_cohort(path: str | Path, site: str = reading.DEFAULT_SITE) -> pd.DataFrame:
    """A cohort table from a .tsv, .csv (either gzipped) or .xlsx file. `site` fills gaps.

    Columns that the product does not know are named in a warning, and kept as they are written, so
    that `covariates`, `strata` and `subgroups` can name them. It may hold only timing, for
    `measures`.
    """
    return reading.read_cohort(
        Path(path), reading.Reading(site, keep_ignored=True, timing_only=True)
    )


def pool(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table of several. The keys are the sites of tables that do not name their own."""
    return pooling.pool(
        {
            site: reading.from_frame(table, site, reading.Reading(site, keep_ignored=True))
            for site, table in tables.items()
        }
    )


@threadpool_limits.wrap(1)
def analyse(table: pd.DataFrame, **settings: Any) -> Results:
    """Test whether the treatment works. Nothing is written.

    Parameters
    ----------
    table
        A cohort table: a row per visit, with the columns on the manual's page of that name.
    **settings
        The group level's flags, with underscores, as ``primary_only=True`` or ``window=(1, 2)``.
        `treatments`, `events`, `exclude` and each of `pool` may be a path or a DataFrame.

    Returns
    -------
    Results
        The `summary`, the `tables` by name, and the `model`, which is None without a verdict.

    Raises
    ------
    InputError
        If the table cannot be used, or a setting is unknown, ill-typed or out of range.
    """
    request = _request(table, settings)
    model = load_model(request.model) if request.model else None
    cohort, chosen = group.prepare(request)
    return group.answer(cohort, chosen, model, request.dry_run)


@threadpool_limits.wrap(1)
def size_trial(table: pd.DataFrame, **settings: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Size trials from a cohort's rates and noise. `table` and `settings` are as in `analyse`.

    Returns
    -------
    power, needed : DataFrame
        Power against the number of patients, and the patients needed for 80% and 90% power.
    """
    cohort, chosen = group.prepare(_request(table, settings))
    return analysis.size_trial(cohort.table, chosen)


def score(table: pd.DataFrame, model: Model, **settings: Any) -> pd.DataFrame:
    """Score patients with a trained model: a row per patient and period, as in `scores.tsv`.

    `table` and `settings` are as in `analyse`; those that choose visits apply.
    """
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r:.60}, not a model. Read it with load_model.")
    cohort, chosen = group.prepare(_request(table, settings))
    return saved_model.score(cohort.table, model, chosen).tables["scores"]


def save_model(model: Model, path: str | Path) -> None:
    """Write a model as JSON, in the format of `group/model.json`."""
    model_file.write_model(model, Path(path))


def load_model(path: str | Path) -> Model:
    """Read a model that `save_model` or the group level wrote."""
    return model_file.read_model(Path(path))
