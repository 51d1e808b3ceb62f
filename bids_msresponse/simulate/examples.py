"""The synthetic tables that the demo and the manual's tutorials analyse."""

from pathlib import Path

import pandas as pd

from bids_msresponse.io.tables import write_table
from bids_msresponse.simulate.clinic.archive import Clinic, simulate_archive, write_archive
from bids_msresponse.simulate.clinic.course import Drug
from bids_msresponse.simulate.clinic.trial import Trial, simulate_trial
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort

DRUG = Drug("alphamab", lesions=0.7, degeneration=0.15, pseudoatrophy=0.01)
DOSES = (Drug("10 mg", 0.3, 0.1, 0.005), Drug("30 mg", 0.6, 0.3, 0.01))
STRUCTURES = "Lateral-Ventricle Thalamus Caudate Putamen Pallidum Hippocampus Amygdala"


def _as_freesurfer_lists_them(visits: pd.DataFrame) -> pd.DataFrame:
    """Return some of the volumes as `asegstats2table` would write them."""
    headers = {"brain_ml": "BrainSegVolNotVent", "icv_ml": "EstimatedTotalIntraCranialVol"}
    for side in ("Left", "Right"):
        for name in STRUCTURES.split():
            headers[f"vol_{name.lower().replace('-', '_')}_{side[0]}"] = f"{side}-{name}"
    table = (1000 * visits[list(headers)]).round(1).rename(columns=headers)
    table.insert(0, "Measure:volume", visits["participant_id"] + "_" + visits["session_id"])
    return table


def write_examples(folder: Path) -> dict[str, float]:
    """Write a clinic, a trial and a before-after cohort. Returns the clinic's true slowings."""
    archive = simulate_archive(Clinic(drug=DRUG), seed=0)
    write_archive(archive, folder / "synthetic-clinic")

    trial = Trial(240, DOSES, sites=3, stratified=True, yearly_dropout=0.08)
    visits = simulate_trial(trial, seed=0).visits
    timing = visits.filter(regex="^(?!vol_|disc_|brain_ml|icv_ml|acq_time)")
    write_table(timing.round(3), folder / "synthetic-trial" / "visits.tsv")
    write_table(_as_freesurfer_lists_them(visits), folder / "synthetic-trial" / "aseg.txt")

    cohort = simulate_cohort(Scenario(effect=0.6, upgrades=0.3), seed=0)
    write_table(cohort.round(5), folder / "synthetic-cohort.tsv")
    return archive.against_stay
