"""From synthetic scans of real anatomy to a verdict, with an effect, without, and with drift."""

import json

import numpy as np
import pandas as pd

from benchmarks.accuracy import folders, labelled, participant
from benchmarks.common import COMMAND, report, run_parts, timed
from bids_msresponse.simulate.dataset import Course, write_dataset
from bids_msresponse.simulate.scans import Phantom
from training.prepare import TISSUE_OF_LABEL
from training.split import HELD_OUT_ANATOMY

PATIENTS = 12
SLICES_MM = (3.0, 4.0, 6.0)


def _patients(args, effect, drift):
    """Held-out brains, each reshaped per patient. Every third patient changes slice thickness."""
    rng, phantoms = np.random.default_rng(0), []
    for person in HELD_OUT_ANATOMY:
        scan, labels = labelled(args, person, 1)
        phantoms.append(Phantom.of(scan, labels.with_data(TISSUE_OF_LABEL[labels.data])))
    for k in range(PATIENTS):
        years = np.round([-rng.uniform(1, 2), -0.05, rng.uniform(0.7, 1.7), rng.uniform(2.5, 4)], 2)
        slices = np.where(
            np.arange(4) < (rng.integers(1, 4) if k % 3 == 0 else 0), 5.0, rng.choice(SLICES_MM)
        )
        yield (
            phantoms[k % len(phantoms)],
            Course(tuple(years), tuple((1.0, 1.0, mm) for mm in slices), effect, drift),
        )


def _run(args, name, effect, drift=0.0):
    root = args.work / name
    if not (root / "participants.tsv").exists():
        write_dataset(root, _patients(args, effect, drift), seed=int(10 * effect))
    out = participant(args, root)
    timed([*COMMAND, root, out, "group", "--primary-only"])
    summary = json.loads((out / "group/summary.json").read_text())
    report(name, verdict=summary["verdict"], visits=summary["visits"], **summary["primary"])
    print(summary["reason"])
    regions = pd.read_csv(out / "group/regions.tsv", sep="\t", index_col=0)
    print(regions.filter(["brain_ml", "vol_thalamus"], axis=0)[["rate_untreated", "rate_treated"]])


def effect(args):
    """treatment stops 80% of further damage"""
    _run(args, "synthetic-effect", 0.8)


def no_effect(args):
    """treatment does nothing"""
    _run(args, "synthetic-null", 0.0)


def drift(args):
    """treatment does nothing, and from its start the scanner shortens each axis 0.2% a year"""
    _run(args, "synthetic-drift", 0.0, 0.002)


if __name__ == "__main__":
    run_parts(__doc__, [effect, no_effect, drift], folders)
