"""The columns of the cohort table."""

import pandas as pd

PATIENT_KEY = ["site", "participant_id"]
VISIT_KEY = [*PATIENT_KEY, "session_id"]


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    """The one order of rows, so that the order they came in changes no result."""
    keys = [*PATIENT_KEY, "years_from_treatment", "session_id"]
    return table.sort_values(keys, ignore_index=True)
