"""With an empty home, a run writes nothing there but caches, and attempts no connection."""

import subprocess
import sys

from tests.helpers import assert_no_leak, cohort, run

THROUGH_THE_API = """
import sys
from bids_msresponse import api
api.analyse(api.read_cohort(sys.argv[1]), primary_only=True, splits=5)
import bids_msresponse.workflows.participant  # As a script that uses the other modules would.
"""


def test_the_participant_level_and_its_workers_leak_nothing(processed, watched):
    assert processed.result.stderr.count("watching") >= 3
    assert_no_leak(processed.result, watched)


def test_a_full_group_report_and_the_api_leak_nothing(tmp_path, watched):
    table = tmp_path / "table.csv"
    cohort(patients=12, regions=2).to_csv(table, index=False)
    result = run(table, tmp_path / "out", "group", "--splits", 3, "--flips", 1, env=watched)
    assert (tmp_path / "out/group/figures/models.svg").exists(), result.stderr
    assert_no_leak(result, watched)
    command = sys.executable, "-c", THROUGH_THE_API, table
    assert_no_leak(
        subprocess.run(command, capture_output=True, text=True, env=watched, check=True), watched
    )
