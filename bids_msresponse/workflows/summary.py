"""A patient's table and page: what the scans showed, joined to today's timing and covariates."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import reading, schema
from bids_msresponse.io.files import write_json, write_text
from bids_msresponse.io.folders import fingerprints_name, is_synthetic
from bids_msresponse.io.tables import write_table
from bids_msresponse.reports.participant import VisitView, participant_page
from bids_msresponse.settings import PRIVATE
from bids_msresponse.workflows.plan import Job


def _findings(job: Job, root: Path) -> Path:
    return root / PRIVATE / "findings" / f"{job.participant}.json"


def _write(job: Job, root: Path) -> None:
    rows, views = json.loads(_findings(job, root).read_bytes())
    table = pd.DataFrame(rows).join(job.clinical.dropna(axis=1, how="all"))
    columns = schema.in_schema_order(table.columns.union(["years_from_treatment"], sort=False))
    table = table.reindex(columns=columns).drop(columns="acq_time", errors="ignore")
    table = table.astype(dict.fromkeys(filter(reading.is_number, table.columns), float)).round(6)
    visits = [VisitView(**view) for view in views]
    page = participant_page(job.participant, visits, table, is_synthetic(job.dataset))
    path = root / fingerprints_name(job.participant)
    write_text(page, root / f"{job.participant}.html")
    write_json(schema.dictionary(table.columns), path.with_suffix(".json"))
    write_table(table, path)


def write_summary(job: Job, staged: Path, rows: list[dict], views: list[VisitView]) -> None:
    """`rows` and `views` are kept, so that a corrected date needs no scan processed again."""
    write_json([rows, list(map(asdict, views))], _findings(job, staged))
    _write(job, staged)


def refresh_summary(job: Job) -> None:
    """For a patient whose measures are up to date. Files that were only touched are noted too."""
    store = job.store
    with store.lock():
        old = store.record()
        new = replace(old, clinical=job.clinical_digest, digests=job.digests())
        if new != old and store.holds(job.key(new.digests)):
            _write(job, job.out)
            store.save(new)
