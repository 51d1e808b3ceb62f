"""Which scans are time zeros of the emulated trial, step by step."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.cohort.histories import Histories
from bids_msresponse.stats.designs.matched.archive import Archive
from bids_msresponse.stats.designs.matched.time_zeros import STAYED
from bids_msresponse.stats.study import Study

LEAST_PRECISION = 0.1
"""Of a slope, in years²: two scans five months apart."""
LEAST_SHARE_UNSWITCHED = 0.1
"""Of a site's patients. With fewer who never switch, it archived only those who did."""
LEAST_RELATIVE_RISK, TELLING_RELAPSES = 0.25, 5
"""If so many non-starters would have relapsed even at this share of the starters' risk, and none
is on record, then theirs were not recorded."""
RELAPSES_ON_RECORD = "the site has relapses on record for all its patients"


@dataclass(frozen=True, eq=False)
class Eligibility:
    """The outcome of the steps, as masks over every scan.

    Attributes
    ----------
    at_risk : (scan,) bool array
        Whether the patient could have started the drug there, whatever they did.
    treated, compared : (scan,) bool arrays
        Whether they did, and whether the scan is in the comparison, in either group.
    stays_count : (scan,) bool array
        Whether the site has patients who never switch. Without them, staying only means that the
        switch is still to come, and so that the disease is about to do badly.
    steps : DataFrame
        `eligibility.tsv`: the scans, patients and starters left after each step.
    last_step : (patient,) str array
        The step at which each patient's last scan went, or nothing if one is compared.
    """

    at_risk: np.ndarray
    treated: np.ndarray
    compared: np.ndarray
    stays_count: np.ndarray
    steps: pd.DataFrame
    last_step: np.ndarray


def _has_relapses(study: Study, histories: Histories, ever: np.ndarray) -> np.ndarray:
    """Return, by site, whether relapses are on record, and not only for those who `ever` start."""
    site, sites = study.panel.site, len(study.panel.acquisitions)
    relapsed = np.isfinite(histories.relapses.years[:, 0])
    starters, others = (np.bincount(site, group, sites) for group in (ever, ~ever))
    among_starters, among_others = (np.bincount(site, relapsed & g, sites) for g in (ever, ~ever))
    expected = others * among_starters / np.maximum(starters, 1) * LEAST_RELATIVE_RISK
    return (among_starters + among_others > 0) & (
        (among_others > 0) | (expected < TELLING_RELAPSES)
    )


def eligibility(archive: Archive, drug: list[int], versus: list[int]) -> Eligibility:
    """Apply the steps to every scan.

    `drug` and `versus` are the numbers of the drugs in question and of those that they are compared
    with. With no `versus`, the comparison is with staying.
    """
    scans, study, histories = archive.scans, archive.study, archive.histories
    calendar, followed = archive.calendar, archive.precision >= LEAST_PRECISION
    patient, patients = scans.patient, study.panel.n_patients
    site = study.panel.site[patient]
    first_start, _ = histories.first_course([*drug, *versus])
    treated = np.isin(scans.decision, drug)
    comparator = np.isin(scans.decision, versus or [STAYED])
    kept, steps, last_step = np.ones(len(scans), bool), [], np.full(patients, "", object)

    def require(step: str, met: np.ndarray) -> None:
        """Keep only the scans at which it is `met`, and count who is left."""
        nonlocal kept
        before, kept = np.bincount(patient, kept, patients) > 0, kept & met
        last_step[before & (np.bincount(patient, kept, patients) == 0)] = step
        counts = [len(np.unique(patient[kept & group])) for group in (kept, treated, comparator)]
        steps.append((step, kept.sum(), *counts))

    def where_some(group: np.ndarray, key: np.ndarray) -> np.ndarray:
        """Return the scans that share their `key` with a kept scan of the `group`."""
        return np.isin(key, key[kept & group])

    require("a scan with a date and a treatment history", kept)
    recorded = _has_relapses(study, histories, np.isfinite(first_start))
    require(RELAPSES_ON_RECORD, recorded[site])
    require("the drugs in question not yet had", scans.years <= first_start[patient])
    require("an earlier scan, to show what is new", np.diff(patient, prepend=-1) == 0)
    switches = (histories.start >= 0) & np.isfinite(histories.start)
    unswitched = pd.Series(~switches.any(axis=1)).groupby(study.panel.site).mean().to_numpy()
    stays_count = unswitched[site] >= LEAST_SHARE_UNSWITCHED
    if not versus:
        require("the site has patients who never switched", stays_count)
    first_use = pd.Series(np.where(kept & treated, calendar, np.inf)).groupby(site).transform("min")
    # Calendar time is known only to the year.
    require("the drug was in use at the site by then", calendar >= first_use.to_numpy() - 1)
    require("on a treatment from which someone started it", where_some(treated, scans.current))
    at_risk = kept & followed
    require(f"started it, or {'the other' if versus else 'changed nothing'}", treated | comparator)
    require("two later scans to give a slope", followed)
    require("the site has both groups", where_some(treated, site) & where_some(comparator, site))
    columns = ["step", "time_zeros", "patients", "starters", "comparators"]
    return Eligibility(
        at_risk, treated, kept, stays_count, pd.DataFrame(steps, columns=columns), last_step
    )


def census(archive: Archive) -> pd.DataFrame:
    """Return `drugs.tsv`: for each drug, who had it, and who could be compared against staying."""
    histories, rows = archive.histories, []
    for number, name in enumerate(histories.drugs):
        last = eligibility(archive, [number], []).steps.iloc[-1]
        treated = (histories.drug == number).any(axis=1).sum()
        rows.append((name, treated, last["starters"], last["comparators"]))
    table = pd.DataFrame(rows, columns=["treatment", "patients", "starters", "comparators"])
    return table.sort_values("starters", ascending=False, kind="stable", ignore_index=True)
