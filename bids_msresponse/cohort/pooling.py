"""One cohort table of several, if they were measured alike and share no visit."""

import pandas as pd

from bids_msresponse.cohort import duplicates, schema
from bids_msresponse.cohort.labels import one_spelling, participant_key, session_key, site_key
from bids_msresponse.cohort.measures import is_measure, visit_years
from bids_msresponse.cohort.schema import PATIENT_KEY, PROVENANCE, VISIT_KEY
from bids_msresponse.cohort.timing import check_years
from bids_msresponse.errors import InputError


def _made_with(table: pd.DataFrame) -> dict[str, list[str]]:
    stated = table.reindex(columns=PROVENANCE).dropna(axis=1, how="all")
    return {str(name): sorted(values.dropna().unique()) for name, values in stated.items()}


def _are_alike(one: dict[str, list[str]], other: dict[str, list[str]]) -> bool:
    """Format versions may differ, each with its networks. `provenance` checks each site's."""
    versions = [made.get("format_version") for made in (one, other)]
    free = {"format_version", "networks"} if all(versions) and versions[0] != versions[1] else set()
    return all(one.get(name) == other.get(name) for name in PROVENANCE if name not in free)


def _refuse_unlike(tables: dict[str, pd.DataFrame]) -> None:
    (first, reference), *others = tables.items()
    for name, table in others:
        if not _are_alike(_made_with(table), _made_with(reference)):
            raise InputError(
                f"{name} ({_made_with(table) or 'no settings stated'}) cannot be pooled with "
                f"{first} ({_made_with(reference) or 'no settings stated'}). Process both with the "
                "same atlas, disconnection rule, networks and format version."
            )
        differing = list(filter(is_measure, table.columns.symmetric_difference(reference.columns)))
        if differing and not _made_with(table):
            raise InputError(
                f"Only one of {first} and {name} has {differing[0]}. Pooled tables need the same "
                "measures."
            )


def _refuse_shared_visits(pooled: pd.DataFrame, source: pd.Series) -> None:
    """Refuse a visit that two sources have, by its labels, or by its content under other labels."""
    content = duplicates.content(pooled)
    timed = content.assign(years=visit_years(pooled), patient=pooled["participant_id"])
    for keys in (
        pooled[VISIT_KEY],
        content[duplicates.digits(content) >= duplicates.TELLING_DIGITS],
        timed[(content.drop(columns=content.filter(like="count")) > 0).any(axis=1)],
    ):
        own = source[keys.index]
        first = own.groupby(pd.util.hash_pandas_object(keys, index=False)).transform("first")
        if (again := first != own).any():
            row = again.idxmax()
            raise InputError(
                f"{' '.join(pooled.loc[row, VISIT_KEY[1:]])} of {own[row]} is also in {first[row]} "
                f"({again.sum()} in all). Give each visit once; if these are different "
                "people, give the tables different sites."
            )


def pool(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table of several that were measured alike.

    Parameters
    ----------
    tables
        Cohort tables, as `reading` gives them, by the names that messages call them.

    Raises
    ------
    InputError
        If their provenance or measures differ, they share a visit, or one's times are not years.
    """
    _refuse_unlike(tables)
    pooled = pd.concat(tables.values(), ignore_index=True)
    if len(tables) == 1:
        return pooled
    source = pd.Series(list(tables)).repeat(list(map(len, tables.values())))
    source = source.reset_index(drop=True)
    pooled["site"] = one_spelling(pooled["site"], site_key)
    pooled["participant_id"] = one_spelling(
        pooled["participant_id"], participant_key, pooled["site"]
    )
    pooled["session_id"] = one_spelling(
        pooled["session_id"], session_key, *(pooled[name] for name in PATIENT_KEY)
    )
    _refuse_shared_visits(pooled, source)
    placed = pooled.set_axis(
        source + ", row " + (source.groupby(source).cumcount() + 1).astype(str)
    )
    duplicates.refuse_copied_patients(placed)
    duplicates.refuse_split_patients(placed)
    check_years(placed, "The pooled tables")
    return schema.in_column_order(pooled).copy()
