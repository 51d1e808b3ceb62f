"""The matched design on synthetic archives: false verdicts, bias, coverage, power and speed."""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from benchmarks import real_noise
from benchmarks.common import (
    COMMAND,
    design_for,
    each,
    finding_of,
    patients_for_power,
    report,
    run_parts,
    seeds,
    timed,
)
from bids_msresponse.cohort.linking import with_histories
from bids_msresponse.cohort.registry import Registry
from bids_msresponse.simulate.clinic.archive import Clinic, simulate_archive, write_archive
from bids_msresponse.simulate.clinic.course import Drug, Practice
from bids_msresponse.simulate.clinic.regions import Regions

PLAIN = Clinic(regions=Regions.of_atlas(pairs=12))
STRONG = Drug("alphamab", lesions=0.7, degeneration=0.15, pseudoatrophy=0.01)
COMPARATORS = ("stay", "betamod")
SIZES = (100, 150, 200, 300, 100, 150, 200, 600, 100, 150, 200, 300, 100, 150, 1000, 2000)


def inert_clinics(data):
    """Against the other drug, an inert one is one that does no better."""
    return {
        "plain": PLAIN,
        "pseudoatrophy and an unrecorded upgrade, with Bergen's noise": replace(
            PLAIN,
            drug=Drug("alphamab", pseudoatrophy=0.01),
            regions=real_noise.bergen(data),
            unrecorded_upgrade=True,
        ),
        "keen switching, stopping and dropout, with SIMON's scanners": replace(
            PLAIN,
            practice=Practice(
                switching=1.4,
                fading=0.12,
                prompted_scans=0.8,
                stopping_on_failure=0.6,
                yearly_dropout=0.12,
            ),
            regions=real_noise.simon(data),
        ),
        "no count of new lesions": replace(PLAIN, counts_new_lesions=False),
    }


def designs_of(archive, comparators=COMPARATORS):
    registry = Registry.read(archive.treatments, archive.events)
    visits = archive.visits.assign(site="clinic", years_from_treatment=np.nan)
    design = design_for(with_histories(visits, registry), drug="alphamab", versus=comparators[0])
    others = (replace(design.settings, versus=name) for name in comparators[1:])
    return [design, *(replace(design, settings=settings) for settings in others)]


def _rows(clinic, seed, comparators=COMPARATORS):
    """A row for each comparator and end point, with the truth; for a withheld verdict, just one."""
    archive, rows = simulate_archive(clinic, seed), []
    for versus, design in zip(comparators, designs_of(archive, comparators), strict=True):
        truth = archive.against_stay if versus == "stay" else archive.against_other_drug
        about = {"seed": seed, "patients": clinic.patients, "versus": versus}
        if not (finding := finding_of(design, seed, 499)):
            rows.append(about)
            continue
        for effect in finding.effects:
            low, high = effect.ci
            rows.append(
                about
                | {"verdict_p": finding.p_value, "end_point": effect.end_point}
                | {"p_value": effect.p_value, "slowing": effect.slowing, "low": low, "high": high}
                | {"truth": truth.get(effect.end_point)}
            )
    return rows


def outcomes(clinics, comparators=COMPARATORS):
    """`_rows` of one archive of each clinic."""
    found = each(_rows, clinics, seeds(len(clinics)), [comparators] * len(clinics))
    table = pd.DataFrame([row for rows in found for row in rows])
    return table.astype(dict.fromkeys(["slowing", "low", "high", "truth"], float))


def report_verdicts(label, table):
    for versus, rows in table.drop_duplicates(["seed", "versus"]).groupby("versus", sort=False):
        answered = rows["verdict_p"].dropna()
        report(
            f"{label}, against {versus}",
            archives=len(rows),
            withheld=1 - len(answered) / len(rows),
            effect_of_answered=(answered <= 0.05).mean(),
        )


def report_sizes(label, table):
    """An interval without bounds covers. The bias is of the archives whose interval has them."""
    sized = table.dropna(subset="truth")
    for (versus, end_point), rows in sized.groupby(["versus", "end_point"], sort=False):
        error = (rows["slowing"] - rows["truth"])[rows["low"].notna()]
        missed = (rows["low"] > rows["truth"]) | (rows["high"] < rows["truth"])
        report(
            f"  {label}, against {versus}, {end_point}",
            truth=rows["truth"].mean(),
            bias=error.mean(),
            median_bias=error.median(),
            covered=1 - missed.mean(),
            unbounded=rows["low"].isna().mean(),
            found=(rows["p_value"] <= 0.05).mean(),
        )


def inert(args):
    """verdicts and slowings of a drug that prevents nothing, with 400 patients"""
    for label, clinic in inert_clinics(args.data).items():
        table = outcomes([clinic] * args.archives)
        report_verdicts(label, table)
        report_sizes("inert", table)


def beside_a_strong_drug(args):
    """an inert drug against staying, where the other one works and rebounds; two equal drugs"""
    strong = replace(STRONG, rebound=2.0)
    other = replace(strong, name="betamod")
    for label, drug, versus in (("inert", PLAIN.drug, "stay"), ("as strong", strong, "betamod")):
        clinic = replace(PLAIN, drug=drug, other_drug=other)
        table = outcomes([clinic] * args.archives, (versus,))
        report_verdicts(label, table)
        report_sizes(label, table)


def sizes(args):
    """an inert drug in archives of 100 to 2,000 patients"""
    table = outcomes([replace(PLAIN, patients=SIZES[k % len(SIZES)]) for k in range(args.archives)])
    report_verdicts("all sizes", table)
    for patients, rows in table.groupby(pd.cut(table["patients"], [0, 100, 200, 600, 2000])):
        report_verdicts(f"  {patients}", rows)


def slowing(args):
    """the slowing of drugs that work, against the simulator's counterfactual truth"""
    weaker = Drug("betamod", lesions=0.4, degeneration=0.05, pseudoatrophy=0.004)
    for label, clinic in {
        "strong": replace(PLAIN, drug=STRONG, other_drug=weaker),
        "moderate, with rebound and Bergen's noise": replace(
            PLAIN,
            drug=Drug("alphamab", lesions=0.4, degeneration=0.25, pseudoatrophy=0.005, rebound=1.5),
            regions=real_noise.bergen(args.data),
        ),
    }.items():
        table = outcomes([clinic] * (args.archives // 2))
        report_verdicts(label, table)
        report_sizes(label, table)


def mixed_model_p(design):
    """The usual analysis: 1:1 pairs on the propensity score, then a mixed model of brain volume.

    It has the same time zeros, score and scans as ours, and starts after the pseudoatrophy too.
    """
    study = design.compared
    rows = study.visits.assign(
        patient=study.panel.patient,
        years=study.panel.years,
        treated=study.division.treated[study.panel.patient, 1] * 1.0,
        brain=100 * np.log(study.visits["brain_ml"] / study.visits["icv_ml"]),
    )
    rows = rows[rows["years"] >= design.archive.settled_years]
    with warnings.catch_warnings(action="ignore"):
        model = smf.mixedlm("brain ~ years * treated + scanner", rows, "~years", groups="patient")
        return model.fit().pvalues["years:treated"]


def _atrophy_found(clinic, seed, by_peer):
    (design,) = designs_of(simulate_archive(clinic, seed), ["stay"])
    if design.why_withheld():
        return False
    if by_peer:
        return mixed_model_p(design) <= 0.05
    atrophy = next(e for e in finding_of(design, seed).effects if e.end_point == "atrophy")
    return atrophy.p_value <= 0.05 and atrophy.direction == "slower"


def power(args):
    """patients for 80% power on atrophy, beside propensity matching with a mixed model"""
    clinic, count = Clinic(drug=STRONG), args.archives // 8

    def needed(by_peer, sizes):
        def power_at(patients):
            clinics = [replace(clinic, patients=patients)] * count
            return np.mean(each(_atrophy_found, clinics, seeds(count), [by_peer] * count))

        return patients_for_power(power_at, sizes)

    ours, peer = needed(False, [100, 150, 220, 330, 500]), needed(True, [400, 800, 1600, 3200])
    report("the whole atlas", ours=ours, mixed_model=peer, ratio=ours / peer)


def speed(args):
    """the whole command, on the whole atlas"""
    with tempfile.TemporaryDirectory() as name:
        for patients in (400, 4000):
            folder = Path(name, str(patients))
            archive = simulate_archive(Clinic(patients, drug=STRONG), seeds(1)[0])
            visits, treatments, events = write_archive(archive, folder)
            command = [*COMMAND, visits, folder / "out", "group", "--drug", "alphamab"]
            command += ["--treatments", treatments, "--events", events, "--primary-only"]
            seconds, megabytes = timed(command)
            report(f"{patients} patients", seconds=seconds, megabytes=megabytes)


def arguments(parser):
    parser.add_argument("data", type=Path, help="the folder that holds other-tools")
    parser.add_argument("--archives", type=int, default=400)


if __name__ == "__main__":
    run_parts(__doc__, [inert, beside_a_strong_drug, sizes, slowing, power, speed], arguments)
