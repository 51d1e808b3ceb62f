import json

import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.errors import ScanError
from bids_msresponse.io.dataset import find_visits
from bids_msresponse.io.images import read_volume

DATA = np.random.default_rng(0).random((8, 9, 10)).astype(np.float32)
AFFINE = np.diag([10.0, 10, 10, 1])


def make(root, *names):
    for name in names:
        path = root.joinpath(
            *(p for p in name.split("_") if p.startswith(("sub-", "ses-"))), "anat", name
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(DATA, AFFINE), path)


def test_one_kind_of_scan_is_chosen_for_all_visits(tmp_path):
    kinds = [
        "acq-tse_run-1",
        "acq-tse_run-2",
        "acq-tse_ce-gad",
        "acq-tse_run-3_part-phase",
        "acq-localizer",
    ]
    make(tmp_path, *(f"sub-01_ses-{s}_{k}_T1w.nii.gz" for s in (1, 2) for k in kinds))
    make(
        tmp_path,
        "sub-01_ses-1_acq-zfine_T1w.nii.gz",
        "sub-01_ses-2_FLAIR.nii",
        "sub-01_ses-2_FLAIR.nii.gz",
        "sub-010_ses-1_T1w.nii",
    )
    (tmp_path / "sub-01/ses-1/anat/._sub-01_ses-1_FLAIR.nii.gz").write_text("resource fork")
    for folder in (".git", "sourcedata"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "T1w.json").write_text("{")
    first, second = find_visits(tmp_path, ["sub-01"])["sub-01"]
    assert [v.t1w.name for v in (first, second)] == [
        f"sub-01_ses-{s}_acq-tse_run-2_T1w.nii.gz" for s in (1, 2)
    ]
    assert (first.flair, second.flair.name) == (None, "sub-01_ses-2_FLAIR.nii.gz")
    (tmp_path / "filter.json").write_text(json.dumps({"t1w": {"ceagent": "*"}}))
    assert (
        "ce-gad"
        in find_visits(tmp_path, ["sub-01"], tmp_path / "filter.json")["sub-01"][0].t1w.name
    )


def test_a_link_without_content_is_found_and_named(tmp_path):
    make(tmp_path, "sub-01_FLAIR.nii")
    (tmp_path / "sub-01/anat/sub-01_T1w.nii.gz").symlink_to(tmp_path / ".git/annex/absent")
    with pytest.raises(ScanError, match="sub-01_T1w.nii.gz is a link with no content"):
        read_volume(find_visits(tmp_path, ["sub-01"])["sub-01"][0].t1w)
