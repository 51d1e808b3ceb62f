"""The page's tables: the results' own, in words, with units and with few digits."""

from collections.abc import Callable

import pandas as pd

from bids_msresponse.reports.words import (
    STANDS_OUT_P,
    WHOLE_BRAIN_PATTERN,
    interval,
    name_of,
    number,
    p_value,
    percent,
    sized_for,
    with_unit,
)
from bids_msresponse.settings import PATTERN
from bids_msresponse.stats.designs.matched.covariates import CALENDAR
from bids_msresponse.stats.results import Results


def _estimates(rows: pd.DataFrame, value: str, words: Callable[[float], str] = number) -> list[str]:
    """Return a column with its `low` and `high`."""
    return [interval(*map(words, own)) for own in rows[[value, "low", "high"]].to_numpy()]


def _rates(rows: pd.DataFrame, column: str) -> pd.Series:
    unit = rows["unit"].fillna("").map(lambda unit: unit if unit.startswith("%") else f" {unit}")
    return (rows[column].map(number) + unit).where(rows[column].notna(), "")


def _whole(value: float) -> str:
    return number(value, 1)


def _mean_and_sd(rows: pd.DataFrame, digits: int = 3) -> pd.Series:
    means = rows["mean"].map(lambda mean: number(mean, digits))
    return means + " (" + rows["sd"].map(number) + ")"


def _arm_if_several(rows: pd.DataFrame) -> dict[str, pd.Series]:
    return {"Arm": rows["arm"]} if rows["arm"].nunique() > 1 else {}


def _labelled(rows: pd.DataFrame, columns: dict[str, object]) -> pd.DataFrame:
    """Return `columns` after each row's end point, and its arm if there are several."""
    labels = {"End point": rows["end_point"].map(name_of), **_arm_if_several(rows)}
    return pd.DataFrame(labels | columns)


def _effects(rows: pd.DataFrame, comparator: str, regional: bool) -> pd.DataFrame:
    """Return the end points, with the groups by their own names.

    Without `regional` measures, the pattern is that of the whole brain's.
    """
    if not regional:
        rows = rows.replace({"end_point": {PATTERN: WHOLE_BRAIN_PATTERN}})
    treated = rows["arm"].iloc[0] if rows["arm"].nunique() == 1 else "that arm"
    slowings = [text.replace("n/a", "") for text in _estimates(rows, "slowing", percent)]
    columns = {
        "Slowing (95% interval)": slowings,
        f"Rate, {treated}": _rates(rows, "rate_treated"),
        f"Rate, {comparator}": _rates(rows, "rate_comparator"),
        "p": rows["p_value"].map(p_value),
        "p, family-wise": rows["p_familywise"].map(p_value),
    }
    if rows["e_value"].notna().any():
        both = rows["e_value"].map(number) + " (" + rows["e_value_limit"].map(number) + ")"
        columns["E-value (of the nearer limit)"] = both.where(rows["e_value"].notna(), "")
    return _labelled(rows, columns)


def _baseline(rows: pd.DataFrame) -> pd.DataFrame:
    shares = (" (" + rows["share"].map(percent) + ")").where(rows["share"].notna(), "")
    cell = _mean_and_sd(rows).where(rows["mean"].notna(), rows["count"].astype(str) + shares)
    label = rows["characteristic"].map(with_unit) + (": " + rows["value"].astype(str)).fillna("")
    cells = pd.DataFrame({"": label, "arm": rows["arm"], "cell": cell})
    wide = cells.pivot_table("cell", "", "arm", "first", sort=False)
    return wide.rename_axis(columns=None).reset_index()


def _description(rows: pd.DataFrame) -> pd.DataFrame:
    cells = _mean_and_sd(rows).where(rows["mean"].notna(), rows["count"].map(_whole))
    return pd.DataFrame({"": rows["characteristic"].map(with_unit), "Count, or mean (SD)": cells})


def _balance(rows: pd.DataFrame) -> pd.DataFrame:
    table = {"At time zero": rows["covariate"].map(name_of)}
    is_year = rows["covariate"] == CALENDAR  # It takes no thousands mark.
    for stage in ("before", "after"):
        for group, heading in (("treated", "Starters"), ("comparator", "Comparators")):
            means = rows[f"{group}_{stage}"]
            years = means.map("{:.1f}".format, na_action="ignore").fillna("n/a")
            table[f"{heading}, {stage} weighting"] = means.map(number).mask(is_year, years)
    table["Ratio of variances after"] = rows["variance_ratio_after"].map(number)
    return pd.DataFrame(table)


def _dropouts(rows: pd.DataFrame) -> pd.DataFrame:
    counts = rows.loc[:, "arm":"stopped_treatment"].rename(columns=name_of)
    return counts.assign(**{"Follow-up missing": rows["missing_share"].map(percent)})


def _tipping_points(rows: pd.DataFrame) -> pd.DataFrame:
    columns: dict[str, object] = {
        "Slowing": rows["slowing"].map(percent),
        "If those who left did as controls": rows["slowing_if_like_control"].map(percent),
        "Tipping point": rows["tipping_point"].map(percent),
    }
    return _labelled(rows, columns)


def _new_lesions(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Arm": rows["arm"],
            "Patients": rows["patients"],
            "New lesions": rows["lesions"].map(_whole),
            "New lesions a year": rows["rate"].map(number),
            "Rate ratio (95% interval)": _estimates(rows, "rate_ratio"),
            "p": rows["p_value"].map(p_value),
        }
    )


def _brain_change(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Years": rows["years"].map(number),
            "Arm": rows["arm"],
            "Patients": rows["patients"],
            "Mean change (SD), %": _mean_and_sd(rows, digits=2),
            "Against the control (95% interval), points": _estimates(rows, "difference"),
            "p": rows["p_value"].map(p_value),
        }
    )


def _regions(rows: pd.DataFrame) -> pd.DataFrame:
    stands_out = rows["p_familywise"] <= STANDS_OUT_P
    return pd.DataFrame(
        {
            "Measure": rows["measure"].map(name_of),
            **_arm_if_several(rows),
            "Rate untreated": _rates(rows, "rate_untreated"),
            "Rate treated": _rates(rows, "rate_treated"),
            "Difference (95% interval)": _estimates(rows, "change"),
            "Stands out among all regions": stands_out.map({True: "yes", False: ""}),
        }
    )


def _subgroups(rows: pd.DataFrame) -> pd.DataFrame:
    columns: dict[str, object] = {
        "Subgroup": rows["column"].map(name_of) + ": " + rows["subgroup"].astype(str),
        "Patients": rows["patients"],
        "Slowing (95% interval)": _estimates(rows, "slowing", percent),
        "Interaction p": rows["p_interaction"].map(p_value),
        "Interaction p, family-wise": rows["p_interaction_familywise"].map(p_value),
    }
    return _labelled(rows, columns)


def _hazards(rows: pd.DataFrame) -> pd.DataFrame:
    if "group" in rows:
        first = {"Group": rows["group"]}
    else:
        first = {"End point": rows["end_point"].map(name_of)}
    table = pd.DataFrame(first | {"Patients": rows["patients"], "Worsened": rows["worsened"]})
    if "risk_at_2_years" in rows:
        table["Patient-years at risk"] = rows["patient_years"].map("{:,.0f}".format)
        table["Risk at 2 years"] = rows["risk_at_2_years"].map(percent)
    table["Hazard ratio (95% interval)"] = _estimates(rows, "hazard_ratio")
    table["p"] = rows["p_value"].map(p_value)
    if "p_familywise" in rows:
        table["p, family-wise"] = rows["p_familywise"].map(p_value)
    return table


def _sites(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Site": rows["site"],
            "Patients": rows["patients"],
            "Effect (95% interval), in a visit's noise a year": _estimates(rows, "effect"),
            "p": rows["p_value"].map(p_value),
            "AUC, trained elsewhere": rows["auc_left_out"].map(number),
        }
    )


def _sample_sizes(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.drop_duplicates(["design", "end_point", "slowing", "power"])
    slowing = rows["slowing"].map(sized_for).str.capitalize()
    cells = pd.DataFrame(
        {
            "Design": rows["design"].map(name_of),
            "Decided by": rows["end_point"].map(name_of),
            "case": slowing + ", " + rows["power"].map(percent) + " power",
            "cell": _estimates(rows, "patients", _whole),
        }
    )
    wide = cells.pivot_table("cell", ["Design", "Decided by"], "case", "first", sort=False)
    return wide.rename_axis(columns=None).reset_index()


def _models(rows: pd.DataFrame) -> pd.DataFrame:
    metrics = rows.filter(["accuracy", "sensitivity", "specificity", "f_score", "matthews"])
    table = {"Model": rows["name"].map(name_of), "AUC": rows["auc"].map(number)}
    table |= {"Low": rows["low"].map(number), "High": rows["high"].map(number)}
    if "null_auc" in rows:
        table["AUC with no effect"] = rows["null_auc"].map(number)
    if "p_value" in rows:
        table["p"] = rows["p_value"].map(p_value)
    return pd.DataFrame(table).join(metrics.map(number).rename(columns=name_of))


def _headed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.rename(columns=name_of)


IN_WORDS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "baseline": _baseline,
    "description": _description,
    "eligibility": _headed,
    "drugs": _headed,
    "balance": _balance,
    "dropouts": _dropouts,
    "tipping_points": _tipping_points,
    "new_lesions": _new_lesions,
    "brain_change": _brain_change,
    "regions": _regions,
    "subgroups": _subgroups,
    "worsening": _hazards,
    "prediction": _hazards,
    "sites": _sites,
    "models": _models,
    "dimensions": _headed,
    "scores": _headed,
    "left_out": _headed,
    "paper/table2_time_shuffled": _models,
    "paper/table3_confounders": _headed,
    "paper/subsampled": _models,
}


def answer_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Return the tables of the first screen, by the names of their files."""
    tables = {}
    if results.trials and len(results.trials.needed):
        tables["sample_sizes"] = _sample_sizes(results.trials.needed)
    if results.wording:
        regional = bool(results.cohort.filter(regex="^(vol|disc)_").notna().any(axis=None))
        comparator = results.wording.comparator
        for name in ("effects", "trend"):
            if name in results.tables:
                tables[name] = _effects(results.tables[name], comparator, regional)
    return tables


def other_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Return the rest that have rows, likewise."""
    found = {name: rows for name, rows in results.tables.items() if name in IN_WORDS and len(rows)}
    tables = {name: IN_WORDS[name](rows.reset_index(drop=True)) for name, rows in found.items()}
    if "dropouts" in tables and results.cohort.filter(["years_on_treatment"]).isna().all(axis=None):
        tables["dropouts"][name_of("stopped_treatment")] = "none recorded"
    return tables
