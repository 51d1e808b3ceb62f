"""Randomised trials: false verdicts and interactions, coverage, predicted power and sample size."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from benchmarks import real_noise
from benchmarks.common import (
    design_for,
    each,
    finding_of,
    patients_for_power,
    report,
    run_parts,
    seeds,
)
from bids_msresponse import api
from bids_msresponse.simulate.clinic.course import Drug
from bids_msresponse.simulate.clinic.regions import Regions
from bids_msresponse.simulate.clinic.trial import Trial, simulate_trial
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort
from bids_msresponse.stats.subgroups import subgroup_effects

SMALL = Trial(regions=Regions.of_atlas(pairs=12))
SHRINKING = [Drug(f"{10 * k} mg", pseudoatrophy=0.005 * k) for k in (1, 2, 3)]
ADJUSTED = {"strata": ["stratum"], "covariates": ["age", "sex"]}


def slowing_by(share, name="alphamab", pseudoatrophy=0.0):
    """A drug that prevents that share of all damage."""
    return Drug(name, lesions=share, degeneration=share, pseudoatrophy=pseudoatrophy)


def design_of(trial, seed, **settings):
    data = simulate_trial(trial, seed)
    return design_for(data.visits, **settings), data.truth


def null_trials(data):
    return {
        "2 arms, 40 patients": (replace(SMALL, patients=40), {}),
        "2 arms, 1:3, strata, pseudoatrophy, dropout": (
            replace(SMALL, drugs=SHRINKING[2:], block=(1, 3), stratified=True, yearly_dropout=0.15),
            ADJUSTED,
        ),
        "3 arms at 30 sites, pseudoatrophy, dropout": (
            replace(SMALL, patients=150, drugs=SHRINKING[1:], sites=30, yearly_dropout=0.1),
            {},
        ),
        "4 arms, 2:1:1:2, strata, pseudoatrophy, dropout, Bergen's noise": (
            Trial(
                180,
                SHRINKING,
                (2, 1, 1, 2),
                (0, 3, 6, 12, 24),
                3,
                True,
                0.1,
                real_noise.bergen(data),
            ),
            ADJUSTED,
        ),
    }


def _verdict(trial, settings, seed):
    finding = finding_of(design_of(trial, seed, **settings)[0], seed, 499)
    return finding.p_value <= 0.05 if finding else np.nan


def false_verdicts(args):
    """`effect` at 0.05 for drugs that prevent nothing"""
    for label, (trial, settings) in null_trials(args.data).items():
        found = pd.Series(
            each(_verdict, [trial] * args.trials, [settings] * args.trials, seeds(args.trials))
        )
        report(label, answered=found.count(), effect=found.mean())


def _effects(trial, seed):
    design, truth = design_of(trial, seed, **ADJUSTED)
    finding = finding_of(design, seed, 499)
    return [
        (e.arm, e.end_point, truth[e.arm].get(e.end_point), e.slowing, *e.ci, e.p_familywise, seed)
        for e in (finding.effects if finding else ())
    ]


def coverage(args):
    """three doses that slow damage by 0, 30 and 60%, against the counterfactual truth"""
    drugs = [slowing_by(0.3 * k, d.name, d.pseudoatrophy) for k, d in enumerate(SHRINKING)]
    trial = replace(SMALL, patients=240, drugs=drugs, stratified=True, yearly_dropout=0.1)
    rows = [row for own in each(_effects, [trial] * args.trials, seeds(args.trials)) for row in own]
    table = pd.DataFrame(
        rows, columns=["arm", "name", "truth", "slowing", "low", "high", "p", "seed"]
    )
    inert = table[table["arm"] == drugs[0].name].groupby("seed")["p"].min()
    report("the inert dose, beside two that work", trials=len(inert), effect=(inert <= 0.05).mean())
    for (name, arm), own in table.dropna(subset="truth").groupby(["name", "arm"]):
        missed = (own["low"] > own["truth"]) | (own["high"] < own["truth"])
        error = (own["slowing"] - own["truth"])[own["low"].notna()]
        report(
            f"{name}, {arm}",
            truth=own["truth"].mean(),
            bias=error.mean(),
            covered=1 - missed.mean(),
        )


def _interactions(trial, seed):
    design, _ = design_of(trial, seed, subgroups=["stratum", "sex"])
    if not (finding := finding_of(design, seed, 99)):
        return None
    table = subgroup_effects(design, finding, np.random.default_rng(seed))
    alone = table.groupby(["column", "end_point"])["p_interaction"].first().dropna() <= 0.05
    return pd.concat(
        [alone, pd.Series({("any", ""): table["p_interaction_familywise"].min() <= 0.05})]
    )


def interactions(args):
    """subgroups with one slowing, of which one has the more active disease"""
    for share in (0, 0.4):
        trial = replace(SMALL, drugs=[slowing_by(share, pseudoatrophy=0.01)], yearly_dropout=0.1)
        rates = pd.concat(
            each(_interactions, [trial] * args.trials, seeds(args.trials)), axis=1
        ).mean(axis=1)
        alone = rates.drop("any")
        report(
            f"slowing {share}",
            familywise=rates["any"].item(),
            mean=alone.mean(),
            highest=alone.max(),
        )


def _episodic(trial, share, patients, seed):
    drugs = [slowing_by(share)]
    return simulate_trial(replace(trial, patients=patients, drugs=drugs), seed).visits


def _straight(scenario, share, patients, seed):
    return simulate_cohort(replace(scenario, patients=patients, effect=share, affected=1), seed)


def _found(simulate, seed):
    """Whether the verdict, and each end point alone, finds a slowing."""
    finding = finding_of(design_for(simulate(seed).assign(site="one")), seed, 399)
    if not finding:
        return {"all": False}
    alone = {e.end_point: e.p_value <= 0.05 and e.direction == "slower" for e in finding.effects}
    return alone | {"all": finding.p_value <= 0.05}


def _predicted(source, seed, settings):
    visits = source(0, 124, seed).drop(columns="stratum", errors="ignore")
    power = api.size_trial(visits, n_cpus=1, **settings)[0].query("design == 'two-arm'")
    return power.set_index(["patients", "end_point"])["power"]


def predicted_power(args):
    """from 12 cohorts of 124 patients without an effect, where the true power is 0.3 to 0.9"""
    clinic, bergen = Scenario(regions=24, source=1), Trial(regions=real_noise.bergen(args.data))
    years = (0, 0.5, 1, 2, 3)
    longer = replace(bergen, block=(1, 2), months=(0, 6, 12, 24, 36), yearly_dropout=0.1)
    cases = {
        "straight courses, from a before-after study": (
            partial(_straight, clinic),
            partial(_straight, replace(clinic, two_arm=True, visits=years)),
            {"slowing": 0.2, "trial_visits": years},
            (40, 80),
        ),
        "episodes, from a trial with the same visits": (
            partial(_episodic, SMALL),
            partial(_episodic, SMALL),
            {"slowing": 0.3},
            (124, 300),
        ),
        "episodes and Bergen's noise; a longer trial, 2:1, with dropout": (
            partial(_episodic, bergen),
            partial(_episodic, longer),
            {"slowing": 0.3, "allocation": 2, "dropout": 0.12, "trial_visits": years},
            (50, 124),
        ),
    }
    fresh = [seed + 5000 for seed in seeds(args.trials)]
    for label, (source, future, settings, sizes) in cases.items():
        predicted = each(_predicted, [source] * 12, seeds(12), [settings] * 12)
        predicted, truth = pd.concat(predicted, axis=1, ignore_index=True), {}
        for size in sizes:
            trials = [partial(future, settings["slowing"], size)] * len(fresh)
            truth[size] = pd.DataFrame(each(_found, trials, fresh)).astype(float).mean()
        true = pd.concat(truth, names=predicted.index.names)
        errors = predicted.sub(true[true.between(0.3, 0.9)], axis=0).dropna().stack()
        report(label, comparisons=len(errors), mean=errors.mean(), absolute=errors.abs().mean())
        for name, own in errors.groupby("end_point"):
            report(f"  {name}", mean=own.mean(), absolute=own.abs().mean())


def mixed_model_p(visits, from_years):
    """Random intercepts and slopes of log brain volume, on the visits from that time on."""
    rows = visits[visits["years_from_treatment"] >= from_years]
    rows = rows.assign(brain=100 * np.log(rows["brain_ml"]), treated=(rows["arm"] != "placebo") * 1)
    formula, random = "brain ~ years_from_treatment * treated", "~years_from_treatment"
    with warnings.catch_warnings(action="ignore"):
        fit = smf.mixedlm(formula, rows, random, groups="participant_id").fit()
    return fit.pvalues["years_from_treatment:treated"]


def _atrophy_found(trial, seed, rebaseline, by_peer):
    if by_peer:
        return mixed_model_p(simulate_trial(trial, seed).visits, rebaseline - 0.1) <= 0.05
    design, _ = design_of(trial, seed, rebaseline=rebaseline, end_point="atrophy")
    finding = finding_of(design, seed, 399)
    return bool(finding) and finding.p_value <= 0.05


def sample_size(args):
    """patients for 80% power on a uniform 30% slowing of atrophy, with Bergen's noise

    Ours has its defaults, so it gives up the baseline scan. The mixed model has every scan.
    """
    count = args.trials // 4
    regions = real_noise.with_shrunken_correlations(real_noise.bergen(args.data))
    trial, needed = Trial(drugs=[slowing_by(0.3)], regions=regions), {}
    for by_peer, rebaseline in ((False, 0.5), (True, 0)):

        def power_at(patients, own=(rebaseline, by_peer)):
            trials = [replace(trial, patients=patients)] * count
            return np.mean(each(_atrophy_found, trials, seeds(count), *([x] * count for x in own)))

        sizes = [130, 210, 340] if by_peer else [60, 90, 130, 210]
        needed["mixed_model" if by_peer else "ours"] = patients_for_power(power_at, sizes)
    report("FreeSurfer's longitudinal stream; inf is over the largest size tried", **needed)


def arguments(parser):
    parser.add_argument("data", type=Path, help="the folder that holds other-tools")
    parser.add_argument("--trials", type=int, default=400)


if __name__ == "__main__":
    run_parts(
        __doc__, [false_verdicts, coverage, interactions, predicted_power, sample_size], arguments
    )
