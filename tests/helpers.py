import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.cohort.schema import in_order
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort
from bids_msresponse.stats.series import treated_arm
from bids_msresponse.stats.study import Study

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "bids_msresponse"]
BOTH = (1, 0, 0)

needs_data = pytest.mark.skipif(
    not DATA.exists(), reason="the public data sets are not at ../shared/data"
)


def cohort(seed=0, **scenario):
    """A small synthetic cohort table."""
    return simulate_cohort(
        Scenario(**{"patients": 40, "regions": 8, "shares": BOTH} | scenario), seed
    )


def study_of(table):
    table = in_order(from_frame(table))
    return Study.of(table, treated_arm(table, None))


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def read(path):
    return pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False)


def summary(out):
    return json.loads((out / "group" / "summary.json").read_text())


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())
