import json
import os
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.cli import main
from bids_msresponse.errors import InputError
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import COARSE_GRID, GRID, Tissue
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.atlases import atlas_files, load_atlas
from bids_msresponse.io.images import write_volume

NAMES = ["Left Thalamus", "Right Thalamus", "Left Ventricle", "Right Ventricle"]

# TemplateFlow takes its home when it is imported, so this runs in a process of its own. The package
# brings the archive's real tables; images that fit them stand for the downloads.
ARCHIVE = """
import json, sys
from pathlib import Path
import numpy as np
from nibabel.affines import from_matvec
from templateflow import api
from bids_msresponse.errors import InputError
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import atlases
from bids_msresponse.io.images import write_volume

def download(pattern, left, right):
    data = np.stack([left, right])[..., None].astype(np.int16)
    for path in Path(sys.argv[1]).glob(f"tpl-MNI152NLin*/*res-*1_{pattern}.nii.gz"):
        write_volume(Volume(data, from_matvec(np.diag([60, 2, 50]), [-30, 0, 0])), path)

for pattern in ("T1w", "desc-brain_mask"):
    download(pattern, np.ones(50), np.ones(50))
download("atlas-CerebrA_dseg", np.arange(52, 103), np.arange(1, 52))
download("atlas-HOCPA_*", np.arange(1, 49), np.arange(1, 49))
download("atlas-HOCPAL_*", np.arange(1, 97, 2), np.arange(2, 97, 2))
for parcels in (100, 400):
    download(f"*-{parcels}Parcels7Networks_dseg", *np.arange(1, parcels + 1).reshape(2, -1))
found = {}
for asked in sys.argv[2:]:
    try:
        files = atlases.atlas_files(asked)
        names = atlases._matched_names(files, atlases._read_labels(files.image)).by_label
        found[asked] = [files.name, files.title, files.image.name, list(names.values())]
    except InputError as error:
        found[asked] = str(error)
print(json.dumps(found))
"""
FOUND = {
    "cerebra": ("CerebrA", "CerebrA", 102),
    "HOCPA": ("HOCPA", "HOCPA:th0", 48),
    "HOCPAL": ("HOCPAL", "HOCPAL:th0:renumbered", 96),
    "hocpal:TH25": ("HOCPALth25", "HOCPAL:th25:renumbered", 96),
    "schaefer2018": ("Schaefer2018", "Schaefer2018:100Parcels7Networks", 100),
    "Schaefer2018:400Parcels7Networks": (
        "Schaefer2018400Parcels7Networks",
        "Schaefer2018:400Parcels7Networks",
        400,
    ),
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    home = tmp_path_factory.mktemp("templateflow") / "archive"
    command = [sys.executable, "-c", ARCHIVE, home, *FOUND, "HOCPAL:th30", "HOCPALL"]
    environment = os.environ | {"TEMPLATEFLOW_HOME": str(home)}
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.mark.parametrize("asked", FOUND)
def test_atlases_and_their_variants_are_found_in_templateflows_own_listing(archive, asked):
    name, title, _, names = archive[asked]
    assert (name, title, len(names)) == FOUND[asked]


def test_hocpal_keeps_its_sides_and_all_of_its_regions(archive):
    _, _, image, names = archive["hocpal:TH25"]
    assert "desc-th25" in image
    assert names[::2] == [f"Left {name}" for name in archive["HOCPA"][3]]
    assert names[1::2] == [f"Right {name}" for name in archive["HOCPA"][3]]


def test_an_unknown_variant_is_refused_with_the_choices(archive):
    assert "Choose from HOCPAL:th0, HOCPAL:th25, HOCPAL:th50." in archive["HOCPAL:th30"]
    assert "no atlas named HOCPALL" in archive["HOCPALL"]


def own_atlas(folder, names, first=1):
    tissue = resample(Volume(resources.template_tissue(), GRID.affine), COARSE_GRID, nearest=True)
    right = COARSE_GRID.points()[:, 0].reshape(COARSE_GRID.shape) > 0
    kinds = [tissue.data == Tissue.THALAMUS, tissue.data == Tissue.VENTRICLE]
    labels = np.select(kinds, [1 + right, 3 + right]).astype(np.uint8)
    write_volume(tissue.with_data(labels), folder / "mine.nii.gz")
    rows = "".join(f"{index}\t{name}\n" for index, name in enumerate(names, first))
    (folder / "mine.tsv").write_text(f"index\tname\n{rows}")
    return str(folder / "mine.nii.gz")


def test_a_users_atlas_that_counts_from_zero_keeps_its_sides_and_knows_its_fluid(tmp_path):
    files = atlas_files(own_atlas(tmp_path, NAMES, first=0))
    atlas = load_atlas(files)
    assert files.title == "mine:renumbered" and "counts from 0" in atlas.source
    assert [(region.key, region.fluid) for region in atlas.regions] == [
        ("thalamus_L", False),
        ("thalamus_R", False),
        ("ventricle_L", True),
        ("ventricle_R", True),
    ]
    for region in atlas.regions:
        x_mm = GRID.points(atlas.labels.data == region.index)[:, 0].mean()
        assert (x_mm < 0) == region.key.endswith("_L")


def test_a_dry_run_refuses_an_atlas_whose_sides_are_swapped(tmp_path, capsys):
    atlas = own_atlas(tmp_path, NAMES[::-1])
    write_volume(resources.template().t1w, tmp_path / "scans/sub-01/anat/sub-01_T1w.nii.gz")
    folders = [str(tmp_path / name) for name in ("scans", "out")]
    flags = ["--atlas", atlas, "--dry-run", "--skip-bids-validator"]
    assert main([*folders, "participant", *flags]) == 3
    assert "mine.tsv does not fit mine.nii.gz" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("spoilt", "message"),
    [
        (lambda data, affine: (data, None), "codes are both 0"),
        (lambda data, affine: (data / 3, affine), "not a label image"),
        (lambda data, affine: (0 * data, affine), "no label but 0"),
        (lambda data, affine: (data, np.diag([2, 2, 2, 1])), "does not lie on"),
    ],
)
def test_an_image_that_is_no_atlas_of_the_template_is_refused_at_once(tmp_path, spoilt, message):
    path = own_atlas(tmp_path, NAMES)
    nib.Nifti1Image(*spoilt(nib.load(path).get_fdata(), COARSE_GRID.affine)).to_filename(path)
    with pytest.raises(InputError, match=message):
        atlas_files(path)
