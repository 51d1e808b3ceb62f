"""A patient's table and page: what the scans showed, joined to today's timing and covariates."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.fingerprints import DECIMALS, forget_changes
from bids_msresponse.io.files import write_json, write_text
from bids_msresponse.io.tables import write_table
from bids_msresponse.reports.patient_page.views import VisitView
from bids_msresponse.settings import PRIVATE
from bids_msresponse.workflows.job import Job


def _findings(job: Job, root: Path) -> Path:
    return root / PRIVATE / "findings" / f"{job.participant}.json"


def _with_days(table: pd.DataFrame, clinical: pd.DataFrame) -> pd.DataFrame:
    """With `days_from_first_visit` from the dates, where no history has given it."""
    if "days_from_first_visit" in table:
        return table
    dates = pd.to_datetime(clinical.reindex(columns=["acq_time"])["acq_time"])
    days = (dates - dates.min()) / pd.Timedelta(days=1)
    return table.join(days.rename("days_from_first_visit"))


def _table(job: Job, rows: list[dict]) -> pd.DataFrame:
    """The visits' measures with their timing and covariates, as the schema has them. No dates."""
    table = pd.DataFrame(rows).join(job.clinical.dropna(axis=1, how="all"))
    if job.synthetic:
        table["synthetic"] = "yes"
    columns = schema.in_schema_order(table.columns.union(["years_from_treatment"], sort=False))
    table = table.reindex(columns=columns).drop(columns="acq_time", errors="ignore")
    known = filter(None, map(schema.column, table.columns))
    table = table.astype({c.name: float for c in known if c.type == schema.Type.NUMBER})
    return table.round(DECIMALS)


def _write(job: Job, root: Path) -> None:
    # Drawing loads many libraries, which a run with nothing to rewrite can do without.
    from bids_msresponse.reports.patient_page.page import participant_page

    rows, views = json.loads(_findings(job, root).read_bytes())
    table = _table(job, rows)
    visits = TypeAdapter(list[VisitView]).validate_python(views)
    page, dictionary, fingerprints = (root / name for name in job.summary_files)
    shown = _with_days(table, job.clinical)
    write_text(participant_page(job.participant, visits, shown, job.synthetic), page)
    write_json(schema.dictionary(table.columns), dictionary)
    write_table(table, fingerprints)


def write_summary(job: Job, staged: Path, rows: list[dict], views: list[VisitView]) -> None:
    """Write a patient's table, its dictionary and their page under `staged`.

    Parameters
    ----------
    rows, views
        For each of the job's visits, its measures and what the page shows of it. They are kept, so
        that a corrected date needs no scan processed again.
    """
    write_json([rows, list(map(asdict, views))], _findings(job, staged))
    _write(job, staged)


def refresh_summary(job: Job) -> None:
    """For a patient whose measures are up to date: rewrite the table and the page if they are not.

    Scans that were only touched are noted, so that no later run reads them again.
    """
    store = job.store
    with store.lock():
        old = store.record()
        if not job.is_current():  # Another run has replaced them meanwhile.
            return
        whole = store.holds(old.key) and old.table == job.table_digest()
        if not whole or old.clinical != job.summary_digest:
            _write(job, job.out)
        new = replace(
            old,
            clinical=job.summary_digest,
            digests=job.digests(),
            sizes=store.sizes(old.files),
            table=job.table_digest(),
        )
        if new != old:
            store.save(new)
        forget_changes(job.out, job.participant)
