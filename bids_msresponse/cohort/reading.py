"""The cohort table: its columns, and reading it in one spelling."""

import re
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import schema
from bids_msresponse.cohort.measures import is_measure
from bids_msresponse.cohort.schema import PATIENT_KEY, VISIT_KEY
from bids_msresponse.errors import InputError
from bids_msresponse.io.scans import pseudonym
from bids_msresponse.io.tables import MISSING_VALUE, read_table, tidy
from bids_msresponse.settings import FORMAT_VERSION

DEFAULT_SITE = "unnamed"  # Counts as no site, or two such tables would pool as one hospital.
LABELS = ["participant_id", "session_id"]
TEXT = {c.name: c.description for c in schema.COLUMNS if c.type in ("text", "category")}
NUMBERS = {
    c.name: c.description for c in schema.COLUMNS if c.type == "number" and c.name[-1] != "_"
}
MAKERS = {
    "siemens": "Siemens",
    "philips": "Philips",
    r"^ge\b|^gems|general electric": "GE",
    "canon|toshiba": "Canon",
    "hitachi|fujifilm": "Hitachi",
}
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
NO_AGENT = ("no", "n", "none", "false", "0", "0.0")
LIKE_A_DATE = r"(?:19|20)\d\d\D?[01]\d\D?[0-3]\d|[0-3]\d\D?[0-3]\d\D?(?:19|20)\d\d"


def is_number(column: str) -> bool:
    return column in NUMBERS or is_measure(column)


def _maker(name: str) -> str:
    return next(
        (short for pattern, short in MAKERS.items() if re.search(pattern, name, re.I)), name
    )


def _nominal_tesla(measured: float) -> float:
    """Makers report 2.89362 or 1.494; a few give gauss."""
    tesla = measured / 10_000 if measured > 100 else measured
    return round(2 * tesla) / 2 if tesla > 0.8 else round(tesla, 2)


def _one_spelling(table: pd.DataFrame) -> pd.DataFrame:
    spellings = {
        "sex": lambda s: (
            None if s.casefold() in MISSING_VALUE else {"W": "F"}.get(s[0].upper(), s[0].upper())
        ),
        "arm": lambda s: None if s == "NA" else s,
        "manufacturer": _maker,
        "qc_status": lambda s: re.sub("^(fail|bad|reject).*", "fail", s.casefold()),
        "field_strength": _nominal_tesla,
        "contrast_agent": lambda s: (
            None if s == "NA" else "no" if s.casefold() in NO_AGENT else "yes"
        ),
        "scanner": lambda s: re.sub(r"\d{4,}", lambda serial: "#" + pseudonym(serial[0]), s),
        "format_version": lambda s: re.sub(r"[.,]0$", "", s),
    }
    return table.assign(
        **{
            name: table[name].map(spell, na_action="ignore").astype(table[name].dtype)
            for name, spell in spellings.items()
            if name in table
        }
    )


def _check(table: pd.DataFrame, source: str) -> None:
    def refuse(bad: pd.Series, fault: str) -> None:
        if bad.any():
            visit = " ".join(table.loc[bad, LABELS].iloc[0].fillna("a row with no label"))
            raise InputError(f"{source}: {visit} {fault}")

    refuse(table["participant_id"].isna(), "has no participant_id. Fill it in on every row.")
    refuse(table.duplicated(VISIT_KEY), "is given twice. Keep one row per visit.")
    if "format_version" in table:
        version = pd.to_numeric(table["format_version"], errors="coerce")
        refuse(version > FORMAT_VERSION, "is in a newer format. Upgrade bids-msresponse.")
    if "arm" in table:
        arms = table["arm"].str.casefold().groupby([table["site"], table["participant_id"]])
        refuse(arms.transform("nunique") > 1, "is in two arms. Give each patient one arm.")
    lowest = table[[c for c in table.columns if is_measure(c)]].min()
    for column in lowest.index[lowest < 0]:
        refuse(table[column] < 0, f"has a negative {column}. Write n/a for a missing value.")
    refuse(
        table["years_from_treatment"].abs() > 100,
        "is over 100 years from treatment. Give years, not days.",
    )


def as_cohort(table: pd.DataFrame, source: str, site: str = DEFAULT_SITE) -> pd.DataFrame:
    """Only the known columns, in one spelling, with a site and a session on every row."""
    if table.empty:
        raise InputError(f"{source} has no rows. Check that it is the right file.")
    if "years_from_treatment" not in table:
        raise InputError(f"{source} has no years_from_treatment column. Add one.")
    measures = [c for c in table.columns if is_measure(c) and c not in NUMBERS]
    if not any(map(is_measure, table.columns)):
        raise InputError(
            f"{source} has no measure. Add brain_ml, lesion_ml, or vol_ or disc_ columns."
        )
    table = table.reindex(columns=table.columns.union(VISIT_KEY, sort=False)).astype(
        dict.fromkeys(VISIT_KEY, str)
    )
    totals = table["participant_id"].str.casefold().str.rstrip(":").isin(TOTALS)
    table = table[~totals & table.drop(columns="participant_id").notna().any(axis=1)]
    table["site"] = table["site"].groupby(table["site"].str.casefold()).transform("min")
    # Spreadsheets often hold a patient's site and arm on the first row only.
    if table.groupby("participant_id")["site"].nunique().max() == 1:
        table["site"] = table["site"].fillna(
            table.groupby("participant_id")["site"].transform("first")
        )
    table["site"] = table["site"].fillna(site).replace(DEFAULT_SITE, site)
    patients = table.groupby(PATIENT_KEY)
    if "arm" in table:
        table["arm"] = table["arm"].fillna(patients["arm"].transform("first"))
    if "years_on_treatment" in table:
        table["years_on_treatment"] = patients["years_on_treatment"].transform("max")
    table["session_id"] = table["session_id"].fillna(_visit_numbers(table))
    table = _one_spelling(table[[c for c in (*TEXT, *NUMBERS, *measures) if c in table]])
    _check(table, source)
    return table.reset_index(drop=True).copy()  # The copy joins the columns into one block.


def _visit_numbers(table: pd.DataFrame) -> pd.Series:
    order = table.groupby(PATIENT_KEY)["years_from_treatment"].rank(
        method="first", na_option="bottom"
    )
    return order.map("visit{:02.0f}".format).astype(str)


def read_cohort(path: Path, site: str = DEFAULT_SITE) -> pd.DataFrame:
    return as_cohort(read_table(path, "participant_id", is_number), path.name, site)


def from_frame(
    frame: pd.DataFrame, name: str = "The table", site: str = DEFAULT_SITE
) -> pd.DataFrame:
    return as_cohort(
        tidy(frame.reset_index(drop=True), name, "participant_id", is_number), name, site
    )


def shareable(table: pd.DataFrame) -> pd.DataFrame:
    """Without what could hold a date or a path: session labels made of dates, and free text."""
    dated = table["session_id"].str.contains(LIKE_A_DATE)
    sessions = table["session_id"].mask(dated, _visit_numbers(table))
    return table.assign(session_id=sessions).drop(columns="qc_reason", errors="ignore")
