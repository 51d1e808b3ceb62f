"""The recipe for `folder`, `pooled` and `new`, all SYNTHETIC. Run it with release 0.1.0 installed:

python tests/stored/format-1/make.py SCRATCH
"""

import shutil
import subprocess
import sys
from pathlib import Path

from bids_msresponse.io.tables import write_table
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort
from bids_msresponse.simulate.dataset import Course, template_phantom, write_dataset

HERE, scratch = Path(__file__).resolve().parent, Path(sys.argv[1]).resolve()


def run(command):
    arguments = [sys.executable, "-m", "bids_msresponse", *command.split()]
    subprocess.run(arguments, cwd=scratch, check=True)


def keep(name, copy, *patterns):
    for path in (path for pattern in patterns for path in (scratch / name).glob(pattern)):
        target = HERE / copy / path.relative_to(scratch / name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(path.read_text().replace(str(scratch / "scans"), "/data"))


def simulated(name, seed, site, patients):
    scenario = Scenario(patients, 3, 0.8, 0.5, (1, 0, 0), upgrades=0.5, site=site)
    write_table(simulate_cohort(scenario, seed).round(4), scratch / name)


# An output folder without its images and pages. One patient and one visit are excluded.
if not (scratch / "scans").exists():
    course = Course((-2.0, 0.0), ((1.5, 1.5, 4.0),) * 2, 0.0)
    write_dataset(scratch / "scans", [(template_phantom(), course)] * 3)
(scratch / "scans/participants.tsv").write_text(
    "participant_id\tage\tsex\nsub-01\t34\tF\nsub-02\t45\tM\nsub-03\t29\tF\n"
)
(scratch / "scans/T1w.json").write_text('{"Manufacturer": "GE", "MagneticFieldStrength": 1.5}')
(scratch / "exclude.tsv").write_text(
    "participant_id\tsession_id\treason\nsub-02\tn/a\twithdrew consent\nsub-03\tses-1\tmotion\n"
)
run("scans out participant --skip-bids-validator")
run("scans out group --exclude exclude.tsv --primary-only")
keep("out", "folder", ".bidsignore", "*.json", "group/*", "sub-*/*.tsv", ".*/records/*")

# The analysis of two sites that each changed scanner, and its model's scores for new patients.
simulated("synthetic-north.tsv", 0, 0, 12)
simulated("synthetic-south.tsv", 1, 1, 12)
run("synthetic-north.tsv pooled group --pool synthetic-south.tsv --primary-only --splits 20")
keep("pooled", "pooled", "*.json", "group/*", ".*/records/*")
simulated("north.tsv", 2, 0, 4)
simulated("west.tsv", 3, 2, 4)
shutil.move(scratch / "north.tsv", scratch / "synthetic-north.tsv")
run("synthetic-north.tsv new group --pool west.tsv --model pooled/group/model.json --primary-only")
keep("new", "new", "group/cohort.tsv", "group/scores.tsv")
