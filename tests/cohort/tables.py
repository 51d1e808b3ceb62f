"""Small synthetic cohort tables, read back from a file as a user would give them."""

import json

from bids_msresponse.cohort.eligibility import admit
from bids_msresponse.cohort.reading import from_frame, read_cohort
from tests.helpers import cohort


def small(seed=0, **scenario):
    return cohort(seed, **{"patients": 12, "regions": 2} | scenario)


def from_file(folder, table, dictionary=None):
    table.to_csv(folder / "cohort.tsv", sep="\t", index=False, na_rep="n/a")
    if dictionary:
        (folder / "cohort.json").write_text(json.dumps(dictionary))
    return read_cohort(folder / "cohort.tsv")


def with_cell(table, column, value, row=3):
    """A copy with one cell changed. Row 3 is line 5 of its file."""
    table = table.reindex(columns=table.columns.union([column], sort=False))
    table = table.astype({column: object})
    table.loc[row, column] = value
    return table


def causes(table, **settings):
    """Why each left-out row is, by its position."""
    return admit(from_frame(table, "table"), **settings).left_out["cause"].to_dict()
