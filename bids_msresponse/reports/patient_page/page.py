"""Putting a patient's page together."""

from collections.abc import Callable

import pandas as pd

from bids_msresponse.imaging.quality import LIMITS
from bids_msresponse.reports.page import data_uri, render
from bids_msresponse.reports.patient_page import timeline
from bids_msresponse.reports.patient_page.views import VisitView


def _overview(table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Return a row for each visit, in words. Columns that are empty throughout are left out."""

    def shown(column: str, words: Callable[..., str]) -> pd.Series:
        return table.reindex(columns=[column])[column].map(words, na_action="ignore")

    columns = {
        "Visit": labels,
        "Years from treatment": shown("years_from_treatment", "{:z.2f}".format),
        "Quality": shown("qc_status", {"pass": "passed", "fail": "failed"}.__getitem__),
        "Scanner and protocol": timeline.scanner_names(table),
        "Volumes from": shown("volume_contrasts", lambda names: names.replace("+", ", ")),
        "Intracranial, ml": shown("icv_ml", "{:.0f}".format),
        "Brain, ml": shown("brain_ml", "{:.1f}".format),
        "Lesions, ml": shown("lesion_ml", "{:.2f}".format),
        "Lesions": shown("lesion_count", "{:.0f}".format),
        "New or enlarged": shown("new_lesion_count", "{:.0f}".format),
    }
    return pd.DataFrame(columns).dropna(axis=1, how="all")


def _comparable(visits: list[VisitView]) -> dict[str, list[VisitView]]:
    """Return, for each contrast that two or more visits show, those visits."""
    by_contrast: dict[str, list[VisitView]] = {}
    for visit in visits:
        for contrast in visit.pictures.aligned:
            by_contrast.setdefault(contrast, []).append(visit)
    return {contrast: own for contrast, own in by_contrast.items() if len(own) > 1}


def participant_page(
    participant: str, visits: list[VisitView], table: pd.DataFrame, synthetic: bool
) -> str:
    """Return the page as self-contained HTML.

    `table` has the cohort table's row for each of `visits`.
    """
    labels = {v.name: v.name.removeprefix(participant).strip("_ ") or participant for v in visits}
    quality = table.filter(regex="^qc_(?!status|reason)").rename(
        columns=lambda name: name.removeprefix("qc_")
    )
    figure = timeline.timeline(table)
    return render(
        "participant.html",
        title=participant,
        synthetic=synthetic,
        labels=labels,
        overview=_overview(table, list(labels.values())),
        timeline=figure and data_uri(figure),
        brain_error=timeline.BRAIN_ERROR,
        lesion_error=timeline.LESION_ERROR,
        visits=visits,
        comparable=_comparable(visits),
        qualities=quality.to_dict("records") or [{}] * len(visits),
        limits=LIMITS,
        unmeasured=table.filter(regex="^vol_").isna().sum(axis=1).tolist(),
    )
