import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.images import write_volume
from bids_msresponse.io.validator import validation_errors
from bids_msresponse.simulate.dataset import DEEP_YEARLY_LOSS, YEARLY_LOSS, Course, write_dataset
from tests.browser import SOUND, in_browser, needs_browser
from tests.helpers import DATA, call, dice, needs_data, read, run, summary

FIRST, SECOND = (f"sub-01/ses-{k}/anat/sub-01_ses-{k}" for k in (1, 2))
SPACE = "MNI152NLin2009aSym"


def array(path):
    return np.asanyarray(nib.load(path).dataobj)


def test_a_broken_visit_fails_by_name_and_the_others_finish(processed):
    assert processed.result.returncode == 1, processed.result.stderr
    assert "failed: sub-02: sub-02_T1w.nii.gz is truncated" in processed.result.stderr
    assert "Traceback" not in processed.result.stderr
    assert read(processed.out / "sub-01/sub-01_fingerprints.tsv").qc_status.tolist() == [
        "pass",
        "pass",
    ]


def test_the_dataset_is_untouched_and_no_work_files_stay(processed):
    assert {
        path: path.stat().st_mtime_ns for path in processed.scans.rglob("*")
    } == processed.before
    assert not list(processed.out.rglob("*.pickle"))


def test_the_official_validator_accepts_the_outputs(processed):
    assert validation_errors(processed.out) == []


def test_known_atrophy_and_lesions_are_recovered(processed):
    table = read(processed.out / "sub-01/sub-01_fingerprints.tsv")
    loss = -np.log(table.filter(regex="_ml$|^vol_")).diff().iloc[1] / 3
    assert loss["brain_ml"] == pytest.approx(YEARLY_LOSS, rel=0.35)
    assert loss["vol_thalamus_L"] == pytest.approx(DEEP_YEARLY_LOSS, rel=0.4)
    assert loss["vol_lateral_ventricle_L"] < -0.01
    assert loss["icv_ml"] == 0
    np.testing.assert_allclose(table.lesion_count, processed.truth.lesion_count, atol=1)
    truth = array(processed.scans / f"derivatives/truth/{SECOND}_label-L_mask.nii.gz") > 0
    mask, new = (
        array(processed.out / f"{SECOND}_{n}_mask.nii.gz") > 0
        for n in ("label-L", "desc-newlesions")
    )
    assert dice(mask, truth) > 0.7
    assert new.sum() / mask.sum() == pytest.approx(
        1 - np.divide(*processed.truth.lesion_ml), abs=0.12
    )
    assert table.loc[0, ["new_lesion_count", "new_lesion_ml"]].isna().all()
    assert table.new_lesion_count[1] == pytest.approx(processed.truth.lesion_count.diff()[1], abs=1)
    assert (table.filter(like="disc_").diff().iloc[1] > 0).mean() > 0.5


def test_the_table_of_lesions_adds_up_to_the_fingerprints(processed):
    table, lesions = (
        read(processed.out / f"sub-01/sub-01_{n}.tsv") for n in ("fingerprints", "lesions")
    )
    totals = lesions.groupby("session_id")[["volume_ml", "new_ml"]].sum(min_count=1)
    np.testing.assert_allclose(totals, table[["lesion_ml", "new_lesion_ml"]], atol=0.01)
    origins = table[["volume_contrasts", "lesion_contrasts", "skull_stripped"]]
    assert origins.drop_duplicates().values.tolist() == [["T1w+FLAIR", "T1w+FLAIR", "no"]]


def test_itk_applies_the_transforms_as_the_product_does(processed):
    native = sitk.ReadImage(processed.out / f"{FIRST}_atlas-neuromorphometrics_dseg.nii.gz")
    standard = sitk.ReadImage(
        processed.out / f"{FIRST}_space-{SPACE}_atlas-neuromorphometrics_dseg.nii.gz"
    )
    for name, source, target in (
        (f"from-T1w_to-{SPACE}", native, standard),
        (f"from-{SPACE}_to-T1w", standard, native),
    ):
        transform = sitk.ReadTransform(processed.out / f"{FIRST}_{name}_mode-image_xfm.h5")
        moved = sitk.Resample(source, target, transform, sitk.sitkNearestNeighbor)
        assert dice(*(sitk.GetArrayFromImage(image) == 60 for image in (moved, target))) > 0.88


@needs_browser
def test_in_a_browser_a_patients_page_loads_and_prints(processed, tmp_path):
    shown = in_browser(processed.out / "sub-01.html", f"document.title = {SOUND}", tmp_path)
    assert "<title>true</title>" in shown and "sub-01_ses-2_FLAIR.nii.gz" in shown


@needs_browser
def test_a_click_flicks_from_one_visit_to_the_other(processed, tmp_path):
    script = """const viewer = document.querySelector(".flick"), seen = [];
    for (const _ of [1, 2, 3]) {
      seen.push([...viewer.querySelectorAll("img")].filter(i => i.offsetWidth).map(i => i.alt));
      viewer.querySelector("button").click();
    }
    document.title = seen"""
    shown = in_browser(processed.out / "sub-01.html", script, tmp_path)
    assert "<title>FLAIR at ses-1,FLAIR at ses-2,FLAIR at ses-1</title>" in shown


def test_the_page_pictures_each_new_lesion_that_the_table_counts(processed):
    count = read(processed.out / "sub-01/sub-01_fingerprints.tsv").new_lesion_count.iloc[1]
    page = (processed.out / "sub-01.html").read_text("utf-8")
    assert count > 0 and page.count(" ml</figcaption>") == count


def test_a_corrected_date_reaches_the_table_and_the_page_and_redoes_no_scan(copied):
    scans, out = copied
    table, sessions = out / "sub-01/sub-01_fingerprints.tsv", scans / "sub-01/sub-01_sessions.tsv"
    before, written = table.read_bytes(), sessions.read_text()
    sessions.write_text(written.replace("-3.0", "-2.75"))
    assert (
        "0 patients to process" in call(scans, out, "participant", "--skip-bids-validator").stdout
    )
    assert read(table).years_from_treatment.tolist() == [-2.75, 0]
    assert "-2.75" in (out / "sub-01.html").read_text("utf-8")
    sessions.write_text(written)
    call(scans, out, "participant", "--skip-bids-validator")
    assert table.read_bytes() == before


def test_group_reads_timing_afresh_and_names_who_is_missing(copied):
    scans, out = copied
    (scans / "sub-01/sub-01_sessions.tsv").write_text(
        "session_id\tyears_from_treatment\nses-1\t1\nses-2\t4\n"
    )
    shutil.copytree(scans / "sub-02", scans / "sub-03")
    result = call(scans, out, "group")
    assert (result.returncode, summary(out)["verdict"]) == (0, "withheld"), result.stderr
    assert "sub-02" in result.stderr and "sub-03" in result.stderr
    assert read(out / "group/cohort.tsv").years_from_treatment.tolist() == [1, 4]
    assert read(out / "group/slopes.tsv").period.tolist() == ["post"]
    assert 'href="sub-01.html"' in (out / "group.html").read_text()
    shutil.rmtree(scans)
    assert call(out, out.with_name("pooled"), "group", "--primary-only").returncode == 0
    assert read(out.with_name("pooled") / "group/cohort.tsv").years_from_treatment.tolist() == [
        1,
        4,
    ]


def test_group_leaves_out_a_visit_whose_scan_changed_after_processing(copied):
    scans, out = copied
    shutil.copy(scans / f"{FIRST}_FLAIR.nii.gz", scans / f"{SECOND}_FLAIR.nii.gz")
    assert "sub-01 ses-2: its scans changed" in call(scans, out, "group", "--primary-only").stderr
    assert summary(out)["visits"] == 1


def test_group_refuses_to_mix_patients_processed_with_other_settings(copied):
    scans, out = copied
    table = (out / "sub-01/sub-01_fingerprints.tsv").read_text()
    (out / "sub-02/sub-02_fingerprints.tsv").write_text(
        table.replace("sub-01", "sub-02").replace("\tshare", "\tany")
    )
    result = call(scans, out, "group")
    assert result.returncode == 3
    assert "disconnection" in result.stderr and "any for sub-02" in result.stderr


def test_a_dry_run_lists_every_problem_and_writes_nothing(copied, tmp_path):
    scans, _ = copied
    (scans / "sub-02/anat/sub-02_FLAIR.nii").write_text("not an image")
    (scans / "sub-01/sub-01_sessions.tsv").write_text("session_id\tacq_time\nses-1\t03/04/2015\n")
    result = call(scans, tmp_path / "new", "participant", "--dry-run")
    assert result.returncode == 3
    assert "2 patients, 3 visits, 3 without timing" in result.stdout
    assert "sub-02_FLAIR.nii is not readable" in result.stderr and "03/04/2015" in result.stderr
    assert not (tmp_path / "new").exists()


def test_outputs_never_go_into_the_raw_dataset(processed):
    for out in (processed.scans, processed.scans / "results"):
        assert "inside the dataset" in call(processed.scans, out, "participant").stderr
    assert not (processed.scans / "results").exists()


@pytest.mark.slow
def test_own_atlas_space_tractogram_and_masks_with_incomplete_visits(copied, tmp_path, monkeypatch):
    """Also: a rerun with other settings leaves nothing stale, and deletes nothing of the user's."""
    scans, out = copied
    home, shift = tmp_path / "templateflow", nib.affines.from_matvec(np.eye(3), [0, 12, -9])
    template, tissue = resources.template().t1w.moved(shift), resources.template_tissue()
    write_volume(template, home / "tpl-Shifted/tpl-Shifted_res-02_T1w.nii.gz")
    write_volume(
        template.with_data(template.data > 0.1),
        home / "tpl-Shifted/tpl-Shifted_res-02_desc-brain_mask.nii.gz",
    )
    x, _, z = GRID.points(np.ones(GRID.shape, bool)).T.reshape(3, *GRID.shape)
    labels = np.select(
        [tissue == Tissue.THALAMUS, (tissue == Tissue.CORTEX) & (z > 55)], [1 + (x > 0), 300]
    )
    write_volume(
        Volume(labels.astype(np.int16), shift @ GRID.affine),
        home / "tpl-Shifted/tpl-Shifted_res-01_atlas-Tiny_dseg.nii.gz",
    )
    (home / "tpl-Shifted/tpl-Shifted_atlas-Tiny_dseg.tsv").write_text(
        "index\tname\n1\tLeft Thalamus\n2\tRight Thalamus\n300\tVertex\n"
    )
    (home / "tpl-Shifted/template_description.json").write_text("{}")
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(home))
    monkeypatch.setenv("TEMPLATEFLOW_AUTOUPDATE", "0")
    lines = [np.array([[-10.0, -18, 0], [-20, -18, 65]]), np.array([[10.0, -18, 0], [20, -18, 65]])]
    nib.streamlines.save(
        nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4)), tmp_path / "own.tck"
    )

    (scans / f"{SECOND}_T1w.nii.gz").unlink()
    (scans / f"{FIRST}_FLAIR.nii.gz").unlink()
    t1w = nib.load(scans / f"{FIRST}_T1w.nii.gz")
    t1w.slicer[:, :, :-11].as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(
        scans / f"{FIRST}_T1w.nii.gz"
    )
    (scans / f"derivatives/truth/{FIRST}_label-L_mask.nii.gz").unlink()
    (out / "sub-01/notes.txt").write_text("mine")
    shutil.rmtree(out / "sub-02")
    result = run(
        *(
            scans,
            out,
            "participant",
            "--participant-label",
            "01",
            "--atlas",
            "tiny",
            "--output-space",
            "Shifted",
        ),
        *(
            "--tractogram",
            tmp_path / "own.tck",
            "--disconnection",
            "any",
            "--lesion-masks",
            scans / "derivatives/truth",
        ),
    )
    assert result.returncode == 0, result.stderr
    first, second = read(out / "sub-01/sub-01_fingerprints.tsv").to_dict("records")
    assert 5 < first["vol_thalamus_L"] < 16
    assert second["vol_thalamus_L"] == pytest.approx(first["vol_thalamus_L"], rel=0.15)
    assert (first["volume_contrasts"], second["volume_contrasts"]) == ("T1w", "FLAIR")
    assert pd.isna([first["vol_vertex"], first["lesion_ml"], second["new_lesion_ml"]]).all()
    assert second["disconnection"].startswith("any-") and np.isfinite(second["disc_vertex"])
    np.testing.assert_array_equal(
        array(out / f"{SECOND}_label-L_mask.nii.gz"),
        array(scans / f"derivatives/truth/{SECOND}_label-L_mask.nii.gz"),
    )
    native, standard = (
        nib.load(out / f"{FIRST}_{s}atlas-Tiny_dseg.nii.gz") for s in ("", "space-Shifted_")
    )
    assert native.shape == nib.load(scans / f"{FIRST}_T1w.nii.gz").shape
    for image, expected, mm in ((native, [-11, -18, 7], 25), (standard, [-11, -6, -2], 4)):
        left, right = (
            nib.affines.apply_affine(image.affine, np.argwhere(image.get_fdata() == k).mean(axis=0))
            for k in (1, 2)
        )
        assert left[0] < right[0] - 15 and np.abs(left - expected).max() < mm
    assert not [
        *out.rglob("*neuromorphometrics*"),
        *out.rglob("*newlesions*"),
        *out.rglob(f"*{SPACE}*"),
    ]
    assert (out / "sub-01/notes.txt").exists()


@pytest.mark.slow
@needs_data
def test_a_real_thick_slice_patient(tmp_path):
    """A check of the whole chain. It is no measure of accuracy: the networks saw sub-09."""
    root, stem = DATA / "ms-thick-slice", "sub-09/anat/sub-09"
    result = run(root, tmp_path, "participant", "--participant-label", "09")
    assert result.returncode == 0, result.stderr
    lesions, ventricles = (
        array(root / f"derivatives/expert/{stem}_{n}_mask.nii.gz") > 0
        for n in ("label-L", "desc-ventricles")
    )
    regions = array(tmp_path / f"{stem}_atlas-neuromorphometrics_dseg.nii.gz")
    assert dice(array(tmp_path / f"{stem}_label-L_mask.nii.gz") > 0, lesions) > 0.75
    assert dice(np.isin(regions, (4, 11, 49, 50, 51, 52)), ventricles) > 0.8
    assert (
        json.loads((tmp_path / f"{stem}_label-L_mask.json").read_text())["Sources"][1]
        == f"bids:raw:{stem}_FLAIR.nii.gz"
    )


@pytest.mark.slow
def test_from_images_to_verdict(tmp_path, phantom):
    course = Course((-2.0, 0.0, 2.0), ((1.5, 1.5, 4.0),) * 3, effect=1.0)
    write_dataset(tmp_path / "scans", [(phantom, course)] * 8)
    # One visit on treatment cannot tell a step from a slope, and these brains make no step.
    for level in (["participant"], ["group", "--rebaseline", 0]):
        result = run(tmp_path / "scans", tmp_path / "out", *level)
        assert result.returncode == 0, result.stderr
    found = summary(tmp_path / "out")
    assert (found["verdict"], found["primary"]["direction"]) == ("changed", "slower")
