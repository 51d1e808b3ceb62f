"""One cohort table of several, if they were measured alike and share no visit."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import is_measure
from bids_msresponse.cohort.reading import LABELS
from bids_msresponse.cohort.schema import PROVENANCE, VISIT_KEY
from bids_msresponse.errors import InputError


def _refuse_repeats(pooled: pd.DataFrame) -> None:
    """The same visit by label, or by content under another label. Rows are indexed by source."""
    measures = pooled[[c for c in pooled.columns if is_measure(c) and c != "lesion_count"]]
    # Five digits survive a spreadsheet, and the volumes of two real visits never all agree to them.
    content = np.log1p(measures.iloc[:, :12]).round(5)
    if measures.shape[1] < 6:
        content = content.assign(
            years=pooled["years_from_treatment"], patient=pooled["participant_id"]
        )
    telling = (measures.iloc[:, :12] > 0).any(axis=1)
    for keys in (pooled[VISIT_KEY], content[telling]):
        source = keys.index.to_frame()[0]
        first = source.groupby(pd.util.hash_pandas_object(keys, index=False).to_numpy()).transform(
            "first"
        )
        if (again := first != source).any():
            row = again.idxmax()
            raise InputError(
                f"{' '.join(pooled.loc[row, LABELS])} of {row[0]} is also in {first[row]} "
                f"({again.sum()} visits are). Give each visit once; if these are different "
                "people, give the tables different sites."
            )


def pool(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table of several that were measured alike. The keys name them in messages."""
    (first, reference), *others = tables.items()

    def made_with(table: pd.DataFrame) -> dict:
        stated = table.reindex(columns=PROVENANCE).dropna(axis=1, how="all")
        return {name: sorted(values.dropna().unique()) for name, values in stated.items()}

    for name, table in others:
        if made_with(table) != made_with(reference):
            raise InputError(
                f"{name} ({made_with(table) or 'no settings stated'}) cannot be pooled with "
                f"{first} ({made_with(reference) or 'no settings stated'}). Process both with the "
                "same atlas, disconnection rule and format version."
            )
        differing = list(filter(is_measure, table.columns.symmetric_difference(reference.columns)))
        if differing and not made_with(table):
            raise InputError(
                f"Only one of {first} and {name} has {differing[0]}. Pooled tables need the same "
                "measures."
            )
    pooled = pd.concat(tables)
    if others:
        _refuse_repeats(pooled)
    return pooled.reset_index(drop=True).copy()
