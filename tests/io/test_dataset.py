import json

import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.errors import ScanError
from bids_msresponse.io.dataset import find_visits, skipped_visits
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
    assert [v.scans["t1w"].name for v in (first, second)] == [
        f"sub-01_ses-{s}_acq-tse_run-2_T1w.nii.gz" for s in (1, 2)
    ]
    assert (first.scans.get("flair"), second.scans["flair"].name) == (
        None,
        "sub-01_ses-2_FLAIR.nii.gz",
    )
    (tmp_path / "filter.json").write_text(json.dumps({"t1w": {"ceagent": "*"}}))
    assert (
        "ce-gad"
        in find_visits(tmp_path, ["sub-01"], tmp_path / "filter.json")["sub-01"][0]
        .scans["t1w"]
        .name
    )


def test_a_link_without_content_is_found_and_named(tmp_path):
    make(tmp_path, "sub-01_FLAIR.nii")
    (tmp_path / "sub-01/anat/sub-01_T1w.nii.gz").symlink_to(tmp_path / ".git/annex/absent")
    with pytest.raises(ScanError, match="sub-01_T1w.nii.gz is a link with no content"):
        read_volume(find_visits(tmp_path, ["sub-01"])["sub-01"][0].scans["t1w"])


def chosen(root, kinds, sidecars=None):
    """The T1w's kind at each visit, where `kinds` has a list of kinds for each."""
    for session, own in enumerate(kinds, 1):
        for kind in own:
            stem = "_".join(filter(None, ("sub-01", f"ses-{session}", kind, "T1w")))
            make(root, f"{stem}.nii")
            if kind in (sidecars or {}):
                path = root / f"sub-01/ses-{session}/anat/{stem}.json"
                path.write_text(json.dumps(sidecars[kind]))
    visits = find_visits(root, ["sub-01"])["sub-01"]
    return ["_".join(visit.scans["t1w"].name.split("_")[2:-1]) for visit in visits]


@pytest.mark.parametrize(
    "kinds",
    [
        ["", "rec-ND"],
        ["rec-NORM", "rec-normND"],
        ["acq-mprage", "acq-mprageND"],
        ["rec-DIS3D", "rec-DIS2D", "", "rec-uncorrected"],
        ["echo-1", "echo-2", "echo-3", "echo-10"],
        ["acq-mprage", "acq-mprageGad"],
        ["acq-mprage", "acq-mpragegd", "acq-mprage+C", "acq-mprageKM", "acq-mprage-post"],
        ["", "acq-post"],
        ["ce-native", "ce-post"],
        ["ce-none", "ce-yes"],
        ["acq-pre", "acq-sag"],
        ["", "rec-mpr", "acq-reformat"],
    ],
)
def test_names_choose_the_corrected_first_unenhanced_original(tmp_path, kinds):
    assert chosen(tmp_path, [kinds, kinds]) == [kinds[0]] * 2


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ({"SeriesDescription": "SAG T1 3D"}, {"SeriesDescription": "SAG T1 3D POST"}),
        ({}, {"ContrastBolusAgent": "Dotarem"}),
        ({"ImageType": ["DERIVED", "M", "DIS3D"]}, {"ImageType": ["ORIGINAL", "M", "ND"]}),
        ({"NonlinearGradientCorrection": True}, {"NonlinearGradientCorrection": False}),
        ({"ImageType": ["ORIGINAL", "M"]}, {"ImageType": ["ORIGINAL", "PROJECTION IMAGE"]}),
        ({"ImageType": ["ORIGINAL", "ND"]}, {"ImageType": ["DERIVED", "MPR", "DIS2D"]}),
        ({"EchoNumber": 1}, {"EchoNumber": 2}),
    ],
)
def test_sidecars_choose_between_runs(tmp_path, better, worse):
    sidecars = {"run-1": better, "run-2": worse}
    assert chosen(tmp_path, [list(sidecars)] * 2, sidecars) == ["run-1"] * 2


def test_a_kind_that_every_visit_has_beats_a_better_one_that_some_lack(tmp_path):
    assert chosen(tmp_path / "a", [["", "rec-ND"], ["rec-ND"]]) == ["rec-ND"] * 2
    post = {"run-2": {"SeriesDescription": "T1 +C"}, "run-3": {"SeriesDescription": "T1 Gd"}}
    assert chosen(tmp_path / "b", [["run-2", "run-4"], ["run-3"]], post) == ["run-2", "run-3"]


def test_a_fine_scan_beats_a_corrected_thick_one(tmp_path):
    make(tmp_path, "sub-01_acq-fine_rec-ND_T1w.nii")
    thick = nib.Nifti1Image(DATA, AFFINE * [1, 1, 5, 1])
    nib.save(thick, tmp_path / "sub-01/anat/sub-01_acq-thick_rec-DIS2D_T1w.nii")
    assert "acq-fine" in find_visits(tmp_path, ["sub-01"])["sub-01"][0].scans["t1w"].name


def test_a_broken_sidecar_does_not_stop_the_choice(tmp_path):
    (tmp_path / "T1w.json").write_text("{")
    assert chosen(tmp_path, [["", "ce-gad"]]) == [""]


def test_every_visit_with_images_is_measured_or_listed_with_its_reason(tmp_path):
    make(
        tmp_path,
        "sub-01_ses-1_acq-tse_T1w.nii",
        "sub-01_ses-1_T2w.nii",
        "sub-01_ses-2_T2w.nii",
        "sub-01_ses-2_PDw.nii.gz",
        "sub-01_ses-3_acq-uni_UNIT1.nii",
        "sub-01_ses-4_acq-scout_T1w.nii",
        "sub-01_ses-4_part-phase_FLAIR.nii",
        "sub-01_ses-5_T2starw.nii",
        "sub-01_ses-10_acq-other_T1w.nii",
        "sub-01_ses-10_T2w.nii",
        "sub-02_T2starw.nii",
    )
    (tmp_path / "sub-01/ses-11/dwi").mkdir(parents=True)
    (tmp_path / "sub-01/ses-11/dwi/sub-01_ses-11_dwi.nii").touch()
    (tmp_path / "filter.json").write_text(json.dumps({"t1w": {"acquisition": ["tse", "uni"]}}))
    found = find_visits(tmp_path, ["sub-01"], tmp_path / "filter.json")["sub-01"]
    reasons = {visit.name: visit.reason for visit in skipped_visits(tmp_path, "sub-01", found)}
    assert {visit.session: list(visit.scans) for visit in found} == {
        "ses-1": ["t1w", "t2w"],
        "ses-2": ["t2w", "pdw"],
        "ses-3": ["t1w"],
    }
    assert reasons == {
        "sub-01 ses-4": "its scans are all localisers, or are not magnitude images",
        "sub-01 ses-5": "it has no T1w, UNIT1, FLAIR, T2w or PDw scan, only T2starw",
        "sub-01 ses-10": "the filter file rejects its scans",
        "sub-01 ses-11": "it has no T1w, UNIT1, FLAIR, T2w or PDw scan",
    }
    assert "ses-10" not in [visit.session for visit in skipped_visits(tmp_path, "sub-01")]
    assert [visit.name for visit in skipped_visits(tmp_path, "sub-02")] == ["sub-02"]
