import os
import subprocess
import sys

import pytest

from bids_msresponse.errors import InputError
from bids_msresponse.io.atlases import MAX_REGIONS, region_names

SCRIPT = """
import sys
from pathlib import Path
from templateflow import api
from bids_msresponse.io import atlases
for path in Path(sys.argv[1]).glob("tpl-MNI152NLin*/*_dseg.nii.gz"):
    path.write_text("stands for a download")
for name in ("cerebra", "HOCPA", "schaefer2018"):
    files = atlases.atlas_files(name)
    keys = [atlases._key(n) for n in atlases.region_names(files.table).values()]
    print(files.space, files.table.name.split("_")[1], len(keys), "thalamus_L" in keys)
"""


def test_atlases_are_found_in_templateflows_own_listing(tmp_path):
    environment = os.environ | {"TEMPLATEFLOW_HOME": str(tmp_path / "archive")}
    command = [sys.executable, "-c", SCRIPT, tmp_path / "archive"]
    assert subprocess.check_output(command, env=environment, text=True).splitlines() == [
        "MNI152NLin2009cSym atlas-CerebA 102 True",
        "MNI152NLin6Asym atlas-HOCPA 48 False",
        "MNI152NLin2009cAsym atlas-Schaefer2018 100 False",
    ]


def test_an_atlas_past_the_limit_is_refused_from_its_table(tmp_path):
    rows = "".join(f"{k}\tregion {k}\n" for k in range(1, MAX_REGIONS + 2))
    (tmp_path / "fine.tsv").write_text(f"index\tname\n{rows}")
    with pytest.raises(InputError, match="over 2,000 regions"):
        region_names(tmp_path / "fine.tsv")
