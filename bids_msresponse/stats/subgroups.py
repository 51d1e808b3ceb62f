"""Who responds? Each end point in each subgroup, and the test of interaction.

Every subgroup is analysed as a cohort of its own, with the whole cohort's end points. The null of
the interaction is one slowing s in all G subgroups, however their rates of damage differ. With d_g
and c_g a subgroup's difference and comparator's rate, the statistic is::

    Q = min over s of  sum over g of  (d_g + s * c_g)² / variance(d_g + s * c_g)

which is about χ² with G - 1 degrees of freedom. It is Cochran's Q in Fieller's form, so it needs
no division by a rate that may be near 0.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from bids_msresponse.cohort import traits
from bids_msresponse.errors import InputError
from bids_msresponse.stats.arrays import divide
from bids_msresponse.stats.classifiers.evaluation import Z95
from bids_msresponse.stats.designs.design import Design
from bids_msresponse.stats.end_points import Finding, Terms, find_effects
from bids_msresponse.stats.multiplicity import holm

RELABELLINGS = 1999
ANGLES = np.linspace(0, np.pi, 1441)
"""A slowing is the tangent of one of these, so the search covers every size."""
COLUMNS = [
    *("column", "subgroup", "patients", "end_point", "arm", "slowing", "low", "high"),
    *("rate_treated", "rate_comparator", "unit", "p_value", "p_interaction"),
]


def interaction_p(subgroups: list[Terms]) -> float:
    """Return the p-value of Q. Each subgroup's own null distribution corrects its variance."""
    if len(subgroups) < 2:
        return np.nan
    q = np.zeros(len(ANGLES))
    for own in subgroups:
        terms = np.outer(np.cos(ANGLES), own.difference) + np.outer(np.sin(ANGLES), own.comparator)
        terms /= np.linalg.norm(own.difference) or 1
        q += divide(terms.sum(axis=1) ** 2, (terms**2).sum(axis=1)) * (Z95 / own.critical) ** 2
    return float(scipy.stats.chi2.sf(q.min(), len(subgroups) - 1))


def _finding_among(
    design: Design, patients: np.ndarray, whole: Finding, rng: np.random.Generator
) -> Finding | None:
    """Analyse the (patient,) mask `patients` alone, or return None if they can give no verdict."""
    visits = design.study.visits[patients[design.study.panel.patient]].reset_index(drop=True)
    part = replace(design, visits=visits, settings=replace(design.settings, end_point=None))
    try:
        if part.why_withheld():
            return None
    except InputError:  # None of them had the drug, or was in the control arm.
        return None
    return find_effects(part, rng, RELABELLINGS, end_points=whole.end_points)


def _rows(design: Design, level: pd.Series, whole: Finding, rng: np.random.Generator) -> list[dict]:
    members = {name: (level == name).to_numpy() for name in level.cat.categories}
    findings = {name: _finding_among(design, own, whole, rng) for name, own in members.items()}
    rows = []
    for key in whole.terms:
        found = {name: own for name, own in findings.items() if own and key in own.terms}
        p_interaction = interaction_p([own.terms[key] for own in found.values()])
        for name, own in members.items():
            row = {"column": level.name, "subgroup": name, "patients": own.sum()}
            row |= {"end_point": key[0], "arm": key[1], "p_interaction": p_interaction}
            if name in found:
                effect = next(e for e in found[name].effects if (e.end_point, e.arm) == key)
                row |= vars(effect) | dict(zip(("low", "high"), effect.ci, strict=True))
            rows.append(row)
    return rows


def subgroup_effects(design: Design, whole: Finding, rng: np.random.Generator) -> pd.DataFrame:
    """Return `subgroups.tsv`. A subgroup that could give no verdict has a row without figures."""
    study = design.study
    columns = traits.at_baseline(study.visits, design.settings.subgroups, study.panel.years)
    rows = [
        row
        for name in columns
        for row in _rows(design, traits.as_groups(columns[name]), whole, rng)
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    table = table.astype(dict.fromkeys(["slowing", "low", "high"], float))
    tests = table.groupby(["column", "end_point", "arm"])["p_interaction"].first()
    adjusted = holm(tests).rename("p_interaction_familywise")
    return table.join(adjusted, on=list(tests.index.names))
