"""The matched design's time zeros, estimate and reasons to withhold, put together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_msresponse.cohort.eligibility import Admission, LeftOut, Rule, admit_visits
from bids_msresponse.cohort.histories import clock, has_histories
from bids_msresponse.errors import InputError
from bids_msresponse.settings import Analysis
from bids_msresponse.stats.designs.design import MIN_PATIENTS, Design, Evidence
from bids_msresponse.stats.designs.matched.archive import Archive
from bids_msresponse.stats.designs.matched.covariates import history_at
from bids_msresponse.stats.designs.matched.eligibility import (
    RELAPSES_ON_RECORD,
    Eligibility,
    eligibility,
)
from bids_msresponse.stats.designs.matched.exposure import exposure
from bids_msresponse.stats.designs.matched.g_estimation import FollowUp, g_estimate
from bids_msresponse.stats.designs.matched.pairs import match_pairs, paired_study
from bids_msresponse.stats.designs.matched.propensity import Propensity
from bids_msresponse.stats.designs.matched.time_zeros import STAYED, TimeZeros
from bids_msresponse.stats.lines import observed
from bids_msresponse.stats.records import Checks, Wording
from bids_msresponse.stats.settling import settled_years
from bids_msresponse.stats.study import Study

MIN_STARTERS = 2 * MIN_PATIENTS
"""In each group. The history has some thirty terms, so a trial's least number is too few."""
MIN_STARTERS_OF_OTHER_DRUG = 10
MOST_OTHER_DRUGS = 4
LEAST_SHARE_OF_STARTERS = 0.15
"""With less overlap than this, the estimate would be for a few untypical starters."""
LARGEST_IMBALANCE = 0.25
"""Rubin's (2001) limit on a standardised difference, past which regression cannot be trusted."""
LEAST_SHARE_OF_PRECISION = 0.25
"""A measure whose missing visits leave its slope less than this is unknown at that time zero."""


@dataclass(frozen=True, eq=False)
class Matched(Design):
    """Patients who started `settings.drug`, against like ones who stayed or started another."""

    name, observational, scheduled = "matched", True, False
    no_visits = (
        "No visit has both a date and a treatment history. Give the visits an acq_time, and give "
        "--treatments and --events."
    )

    @classmethod
    def admit(cls, table: pd.DataFrame, settings: Analysis) -> Admission:
        if not has_histories(table):
            raise InputError(
                "--drug needs the patients' treatments, and an acq_time for their visits. Give "
                "--treatments FILE, or add phenotype/treatments.tsv to the dataset."
            )
        if settings.window:
            raise InputError("--window does not apply with --drug, which has many time zeros.")
        unknown = Rule(
            LeftOut.NO_HISTORY, table["treatment_history"].isna(), "no treatment history"
        )
        # A scan after steroids still shows what the doctor saw. It is only no follow-up.
        admitted = admit_visits(table.assign(days_since_steroids=np.nan), clock(table), [unknown])
        steroids = table.filter(["days_since_steroids"])
        cohort = admitted.cohort.drop(columns="days_since_steroids").join(steroids)
        return replace(admitted, analysed=cohort.loc[admitted.analysed.index], cohort=cohort)

    @cached_property
    def archive(self) -> Archive:
        """The visits and the histories."""
        return Archive.of(self.visits, settled_years(self.settings.rebaseline))

    @property
    def study(self) -> Study:
        return self.archive.study

    @cached_property
    def _drugs(self) -> tuple[list[int], list[int]]:
        """The numbers of the drugs in question, and of those that they are compared with."""
        numbers_of = self.archive.histories.numbers_of
        drug, versus = numbers_of(self.settings.drug), numbers_of(self.settings.other_drugs)
        if set(drug) & set(versus):
            raise InputError("--drug and --versus name the same treatment. Give it to one of them.")
        return drug, versus

    @cached_property
    def _eligibility(self) -> Eligibility:
        return eligibility(self.archive, *self._drugs)

    @cached_property
    def _zeros(self) -> TimeZeros:
        return self.archive.scans.where(self._eligibility.at_risk)

    @cached_property
    def _precision_weight(self) -> np.ndarray:
        """Long follow-up is worth more, up to the point where patients' own rates differ."""
        precision = self.archive.precision[self._zeros.visit]
        return precision / (precision + np.median(precision))

    @cached_property
    def _history(self) -> pd.DataFrame:
        return history_at(
            self._zeros, self.archive, self.settings.covariates + self.settings.strata
        )

    def _decision(self, rows: np.ndarray, drugs: list[int]) -> Propensity:
        """Fit the chance of starting one of `drugs`, at the time zeros in the mask `rows`."""
        zeros = self._zeros
        return Propensity.fit(
            rows=np.flatnonzero(rows),
            patient=zeros.patient,
            treated=np.isin(zeros.decision, drugs),
            precision_weight=self._precision_weight,
            history=self._history,
            site=self.study.panel.site[zeros.patient],
        )

    @cached_property
    def propensity(self) -> Propensity:
        """The decision between the drug and its comparator."""
        return self._decision(self._eligibility.compared[self._zeros.visit], self._drugs[0])

    def _other_decisions(self) -> dict[tuple[int, ...], Propensity]:
        """Return the decision to start each other drug, whose effect has to be taken out too.

        The commonest have their own, and the rest share one. So does the drug compared with.
        """
        zeros, (drug, versus) = self._zeros, self._drugs
        counted = self._eligibility.stays_count[zeros.visit]
        starts = pd.Series(zeros.decision[counted & (zeros.decision >= 0)]).value_counts()
        starts = starts.drop([*drug, *versus], errors="ignore")
        own = starts.index[starts >= MIN_STARTERS_OF_OTHER_DRUG][:MOST_OTHER_DRUGS].tolist()
        rest = [
            d for d in range(len(self.archive.histories.drugs)) if d not in (*drug, *versus, *own)
        ]
        stayed, decisions = counted & (zeros.decision == STAYED), {}
        for drugs in (versus, *([one] for one in own), rest):
            started = counted & np.isin(zeros.decision, drugs)
            if min(started.sum(), stayed.sum()) >= MIN_STARTERS_OF_OTHER_DRUG:
                decisions[tuple(drugs)] = self._decision(started | stayed, drugs)
        return decisions

    @cached_property
    def evidence(self) -> Evidence:
        study, zeros, (drug, versus) = self.study, self._zeros, self._drugs
        others, with_steps = self._other_decisions(), self.settings.rebaseline > 0
        lines, visit = self.archive.follow_up(zeros, observed(study.measures.values))
        values, full_precision = self.archive.corrected, self.archive.precision[zeros.visit, None]
        later = FollowUp(
            lines=lines,
            changes=values[visit] - values[zeros.visit[lines.group]],
            exposures=[
                exposure(self.archive, list(own), zeros, lines.group, visit)
                for own in (drug, *others)
            ],
            known=lines.precision >= LEAST_SHARE_OF_PRECISION * full_precision,
            with_steps=with_steps,
        )
        decisions = [self.propensity, *others.values()]
        return g_estimate(later, decisions, self._precision_weight, study, tuple(versus) in others)

    @cached_property
    def compared(self) -> Study:
        """Matched pairs of a starter and a comparator."""
        propensity, zeros = self.propensity, self._zeros.where(self.propensity.rows)
        site = self.study.panel.site[zeros.patient]
        rows = np.sort(match_pairs(propensity, self.archive.calendar[zeros.visit], site), axis=None)
        return paired_study(self.archive, zeros.where(rows), propensity.treated[rows])

    def patients_needed(self) -> int:
        last = self._eligibility.steps.iloc[-1]
        return int(sum(max(MIN_STARTERS - last[group], 0) for group in ("starters", "comparators")))

    def why_withheld(self) -> str | None:
        steps = self._eligibility.steps
        if not self.archive.activity_measure:
            return (
                "Doctors switch patients whose scans show new lesions, and this table has no "
                "measure of lesions, so the groups cannot be made alike. Add new_lesion_count."
            )
        if not steps.set_index("step")["time_zeros"][RELAPSES_ON_RECORD]:
            return (
                "Doctors switch patients who relapse, and relapses are not on record, or only for "
                "those who started the drug, so the groups cannot be made alike. Give every "
                "patient's relapses with --events."
            )
        if missing := self.patients_needed():
            fewer = steps[["starters", "comparators"]].min(axis=1)
            step = steps["step"][(fewer < MIN_STARTERS).idxmax()]
            return (
                f"A verdict needs {MIN_STARTERS} starters and {MIN_STARTERS} comparators. There "
                f"are {steps['starters'].iloc[-1]} and {steps['comparators'].iloc[-1]}, so it "
                f"needs {missing} more. Too few are left at the step '{step}': see eligibility.tsv."
            )
        overlap = self.propensity.overlap()
        alike = min(overlap.effective_starters, overlap.effective_comparators)
        if overlap.share_of_starters < LEAST_SHARE_OF_STARTERS or alike < MIN_PATIENTS:
            return (
                "The groups cannot be made alike: the history all but decides who was switched, "
                f"and only {overlap.share_of_starters:.0%} of the starters have like comparators. "
                "See propensity.tsv, and try a drug that like patients get, with --versus."
            )
        if overlap.largest_imbalance > LARGEST_IMBALANCE:
            balance = self.propensity.balance().set_index("covariate")["smd_after"].abs()
            return (
                f"The groups cannot be made alike: after weighting, '{balance.idxmax()}' still "
                f"differs by {balance.max():.2f} standard deviations. See balance.tsv."
            )
        return None

    def checks(self, rng: np.random.Generator | None = None) -> Checks:
        steps = self._eligibility.steps
        if self.patients_needed() or not self.archive.activity_measure:
            return Checks(eligibility=steps)
        propensity = self.propensity
        return Checks(
            eligibility=steps,
            balance=propensity.balance(),
            propensity=propensity.histogram(),
            overlap=propensity.overlap(),
        )

    def wording(self) -> Wording:
        drug, versus = (
            " or ".join(self.archive.histories.drugs[d] for d in own) for own in self._drugs
        )
        comparator = f"starting {versus}" if versus else "changing nothing"
        did = f"started {versus}" if versus else "changed nothing"
        return Wording(
            question=f"Starting {drug}, against {comparator}",
            treated=drug,
            comparator=versus or "no switch",
            found=f"The course on {drug} differed from that of like patients who {did}",
            not_found=f"No difference between starting {drug} and {comparator} was detected",
            limit="This holds only if the recorded history explains who was switched.",
        )

    def group_sizes(self) -> dict[str, int]:
        """Those of the estimate, in which a patient can be in both; `groups` are the pairs'."""
        overlap, wording = self.propensity.overlap(), self.wording()
        return {wording.comparator: overlap.comparators, wording.treated: overlap.starters}

    def years_treated(self) -> np.ndarray:
        start, _ = self.archive.histories.first_course(self._drugs[0])
        years = np.maximum(self.study.panel.years - start[self.study.panel.patient], 0)
        return np.where(self.archive.usable, years, np.nan)

    def outline(self) -> str:
        overlap = self.propensity.overlap()
        return f"There are {overlap.starters} starters and {overlap.comparators} comparators."

    def unjudged_slopes(self) -> pd.DataFrame:
        return pd.DataFrame(columns=["participant_id", "site", "period"])

    def describe(self) -> pd.DataFrame:
        """Return the archive's counts. The groups are described in `balance.tsv`."""
        last, panel = self._eligibility.steps.iloc[-1], self.study.panel
        counts = {
            "patients": panel.n_patients,
            "visits": len(panel.years),
            "sites": len(panel.acquisitions),
            "acquisitions": sum(map(len, panel.acquisitions.values())),
            "time zeros": last["time_zeros"],
            "starters": last["starters"],
            "comparators": last["comparators"],
        }
        table = pd.DataFrame({"characteristic": list(counts), "count": list(counts.values())})
        return table.assign(mean=np.nan, sd=np.nan, min=np.nan, max=np.nan)

    def unused_patients(self) -> pd.DataFrame:
        step = pd.Series(self._eligibility.last_step, dtype=str)
        rows = self.study.panel.patients.assign(
            reason="no time zero: no scan passed the step '" + step + "'",
            cause=LeftOut.NO_TIME_ZERO.value,
        )
        return rows[step != ""]
