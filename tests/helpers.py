import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from benchmarks.common import design_for
from bids_msresponse import cli
from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "bids_msresponse"]
BOTH = (1, 0, 0)
CACHES = ((".cache", "matplotlib"), (".cache", "fontconfig"), (".cache", "numba"))
BRIEF = ("--primary-only", "--splits", 5, "--n-cpus", 1, "--skip-bids-validator")

needs_data = pytest.mark.skipif(
    not DATA.exists(), reason="the public data sets are not at ../shared/data"
)


def cohort(seed=0, **scenario):
    """A small synthetic cohort table."""
    return simulate_cohort(
        Scenario(**{"patients": 40, "regions": 8, "shares": BOTH} | scenario), seed
    )


def design_of(table, **settings):
    return design_for(from_frame(table), **settings)


def study_of(table):
    return design_of(table).study


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def call(*arguments):
    """As `run`, but in this process, which saves the seconds of starting Python."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), mock.patch.dict(os.environ):
        try:
            status = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def assert_no_leak(result, environment):
    """For a run in the `watched` environment: no connection, and only caches in the home."""
    assert "watching" in result.stderr and "NETWORK" not in result.stderr
    written = contents(Path(environment["HOME"]))
    assert [path for path in written if path.parts[:2] not in CACHES] == []


def contents(folder):
    """The bytes of every file under a folder."""
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def read(path):
    return pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False)


def summary(out):
    return json.loads((out / "group" / "summary.json").read_text())


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())
