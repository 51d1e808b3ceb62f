"""A registry's tables of treatments and events, as registries export them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.columns import read_columns
from bids_msresponse.cohort.drugs import Role, drugs_named
from bids_msresponse.cohort.labels import participant_key
from bids_msresponse.cohort.schema import Column, Type
from bids_msresponse.errors import InputError
from bids_msresponse.io.tables import refuse_rows

TREATMENT_COLUMNS = (
    schema.PARTICIPANT,
    schema.SITE,
    Column(
        "treatment",
        Type.TEXT,
        "The drug, by its generic or its brand name",
        synonyms=("drug", "drug_name", "dmt", "medication", "therapy", "treatment_name"),
        missing=schema.MISSING_WORDS,
    ),
    Column(
        "start",
        Type.DATE,
        "The first day of the course",
        synonyms=("start_date", "treatment_start", "date_started", "started", "from", "begin"),
    ),
    replace(
        schema.TREATMENT_DATES[1],
        name="end",
        description="The last day; empty while it lasts",
        synonyms=(
            "end_date",
            "stop",
            "stop_date",
            "treatment_end",
            "date_stopped",
            "stopped",
            "to",
        ),
    ),
)
EVENT_COLUMNS = (
    schema.PARTICIPANT,
    schema.SITE,
    Column(
        "date", Type.DATE, "The day of the event", synonyms=("event_date", "onset", "onset_date")
    ),
    Column(
        "event",
        Type.CATEGORY,
        "What happened",
        vocabulary={
            "relapse": ("relapses", "attack", "exacerbation", "schub", "poussée"),
            "steroids": (
                *("steroid", "corticosteroids", "methylprednisolone", "ivmp", "iv-steroids"),
                *("intravenous-steroids", "oral-steroids", "iv-corticosteroids", "corticosteroid"),
                *("iv-methylprednisolone", "oral-methylprednisolone", "steroid-course"),
            ),
            "edss": ("edss-score",),
        },
        synonyms=("event_type", "type"),
    ),
    Column("value", Type.NUMBER, "The score, for `edss`", synonyms=("score", "edss")),
)


def _name(source: Path | pd.DataFrame, kind: str) -> str:
    return source.name if isinstance(source, Path) else f"The {kind} table"


def read_treatments(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Read a row for each course, with `treatment` as a `Drug`, or None where there was none."""
    name = _name(source, "treatments")
    rows = read_columns(source, TREATMENT_COLUMNS, name=name, optional_date="end")
    if absent := [column for column in ("treatment", "start") if column not in rows]:
        raise InputError(f"{name} has no {absent[0]} column. Add one.")
    named = rows["treatment"].fillna("none").map(drugs_named)
    refuse_rows(
        named.map(len) > 1,
        lambda row: f"'{rows['treatment'].iloc[row]}' names several drugs. Give each its own row.",
    )
    refuse_rows(
        rows["treatment"].isna() & rows["start"].notna(),
        lambda _: "this course has no treatment. Name it, or write none.",
    )
    drug = named.map(lambda found: found[0])
    counts = drug.map(lambda found: found.role is not Role.NOT_DISEASE_MODIFYING).astype(bool)
    refuse_rows(
        counts & rows["start"].isna(),
        lambda row: f"{rows['treatment'].iloc[row]} has no start. Give its first day.",
    )
    refuse_rows(rows["end"] < rows["start"], lambda _: "the end is before the start. Correct it.")
    # Databases mark a course that lasts with an end such as 9999-12-31.
    today = pd.Timestamp.today()
    end = rows["end"].mask((rows["end"] > today) & (rows["start"] <= today))
    return rows.assign(
        treatment=drug.where(counts, None), start=rows["start"].where(counts), end=end
    )


def read_events(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Read a row for each relapse, course of steroids and EDSS."""
    rows = read_columns(source, EVENT_COLUMNS, ("date", "event"), _name(source, "events"))
    scored, value = rows["event"] == "edss", rows.reindex(columns=["value"])["value"]
    refuse_rows(
        scored & value.notna() & ~value.between(0, 10),
        lambda row: f"an EDSS of {value.iloc[row]:g} is outside 0 to 10. Correct it, or write n/a.",
    )
    refuse_rows(
        ~scored & (value == 0),
        lambda row: (
            f"a {rows['event'].iloc[row]} with a value of 0 may mean that there was none. Remove "
            "the row if so, or else empty its value."
        ),
    )
    return rows.assign(value=value.where(scored))[~scored | value.notna()]


@dataclass(frozen=True, eq=False)
class Registry:
    """The rows of `read_treatments` and `read_events`. Either may be lacking."""

    treatments: pd.DataFrame | None
    events: pd.DataFrame | None

    @classmethod
    def read(
        cls,
        treatments: Path | pd.DataFrame | None = None,
        events: Path | pd.DataFrame | None = None,
        dataset: Path | None = None,
    ) -> "Registry | None":
        """Read the tables that are given, or else the `dataset`'s own. None if there are none."""

        def own(name: str) -> Path | None:
            path = dataset / "phenotype" / f"{name}.tsv" if dataset else None
            return path if path and (path.exists() or path.is_symlink()) else None

        treatments = own("treatments") if treatments is None else treatments
        events = own("events") if events is None else events
        if treatments is None and events is None:
            return None
        return cls(
            None if treatments is None else read_treatments(treatments),
            None if events is None else read_events(events),
        )

    def refuse_strangers(self, labels: Collection[str]) -> None:
        """Refuse a table that names none of these patients: all would pass for never treated."""
        known = set(map(participant_key, labels))
        for rows in (self.treatments, self.events):
            if rows is None or rows.empty:
                continue
            if known.isdisjoint(rows["participant_id"].map(participant_key)):
                raise InputError(
                    f"{rows.index[0]}: neither {rows['participant_id'].iloc[0]} nor any other "
                    f"patient in this table has a visit with a date. The visits' labels are like "
                    f"{next(iter(labels))}. Use the same labels in both."
                )
