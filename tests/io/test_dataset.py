import json

import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.cohort.clinical import clinical_table
from bids_msresponse.errors import InputError, ScanError
from bids_msresponse.imaging.volume import sample
from bids_msresponse.io.dataset import find_visits
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.names import select_labels

DATA = np.random.default_rng(0).random((8, 9, 10)).astype(np.float32)
AFFINE = np.diag([10.0, 10, 10, 1])


def make(root, *names):
    for name in names:
        path = root.joinpath(
            *(p for p in name.split("_") if p.startswith(("sub-", "ses-"))), "anat", name
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(DATA, AFFINE), path)


def timing(root, files):
    make(root, "sub-01_ses-2_T1w.nii", "sub-01_ses-10_T1w.nii")
    for name, text in files.items():
        (root / name).write_text(text, encoding="utf-8")
    visits = find_visits(root, ["sub-01"])["sub-01"]
    return clinical_table(root, {(v.participant, v.session): [v.t1w] for v in visits})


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


def test_labels_keep_their_zeros_and_their_letters():
    present = ["sub-01", "sub-sub01", "sub-bus"]
    assert select_labels(["01", "sub01", "sub-bus"], present, "sub", "here") == present
    with pytest.raises(InputError, match="no sub-1"):
        select_labels(["1"], present, "sub", "here")


@pytest.mark.parametrize(
    "files",
    [
        {"sub-01/sub-01_sessions.tsv": "session_id\tyears_from_treatment\nses-2\t1\nses-10\t0\n"},
        {
            "participants.tsv": "Our patients\nParticipant_ID;Treatment Start\n01;25.03.2015\n",
            "sub-01/sub-01_sessions.tsv": (
                "session_id,acq_time\r\nses-2,2016-03-24 09:00\r\nses-10,2015-03-25T16:00:00Z\r\n"
            ),
        },
        {
            "participants.tsv": "participant_id\ttreatment_start\nsub-01\t1900-01-01\n",
            "sub-01/ses-2/sub-01_ses-2_scans.tsv": (
                "filename\tacq_time\nanat/sub-01_ses-2_T1w.nii\t1901-01-01\n"
            ),
            "sub-01/ses-10/sub-01_ses-10_scans.tsv": (
                "filename\tacq_time\nanat/sub-01_ses-10_T1w.nii\t1900-01-01\n"
            ),
        },
        {
            "participants.tsv": "participant_id\tage_at_treatment\nsub-01\t40,5\n",
            "sub-01/sub-01_sessions.tsv": "session_id\tage\n2\t41.5\n10\t40.5\n",
        },
    ],
)
def test_every_source_of_timing_gives_the_same_years(tmp_path, files):
    table = timing(tmp_path, files)
    assert table["years_from_treatment"].tolist() == [pytest.approx(1, abs=0.002), 0]
    assert table["clock"].is_monotonic_decreasing


def test_sidecars_inherit_and_the_sessions_file_overrules_them(tmp_path):
    table = timing(
        tmp_path,
        {
            "T1w.json": (
                '{"Manufacturer": "GE", "MagneticFieldStrength": 1.5, "InstitutionName": '
                '"Hôpital", "DeviceSerialNumber": "987654"}'
            ),
            "sub-01/ses-2/anat/sub-01_ses-2_T1w.json": (
                '{"MagneticFieldStrength": 3, "run": 1, "ContrastBolusIngredient": "GADOLINIUM"}'
            ),
            "sub-01/sub-01_sessions.tsv": "session_id\tmanufacturer\nses-10\tPhilips\n",
            "participants.tsv": (
                "participant_id\ttreatment_start\ttreatment_end\nsub-01\t2010-01-01\t2014-01-01\n"
            ),
        },
    )
    columns = ["manufacturer", "field_strength", "contrast_agent", "years_on_treatment"]
    assert table[columns].values.tolist() == [["GE", 3, "yes", 4], ["Philips", 1.5, "no", 4]]
    assert "987654" not in table["scanner"][0]


@pytest.mark.parametrize("seed", range(8))
def test_any_axis_order_gives_the_same_volume(tmp_path, seed):
    rng = np.random.default_rng(seed)
    affine = AFFINE + np.pad(rng.normal(0, 0.5, (3, 4)), ((0, 1), (0, 0)))
    image = nib.Nifti1Image(DATA, affine).as_reoriented(
        np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    )
    nib.save(nib.Nifti1Image(image.get_fdata()[..., None], image.affine), tmp_path / "scan.nii")
    volume = read_volume(tmp_path / "scan.nii")
    np.testing.assert_array_equal(volume.data, DATA)
    np.testing.assert_allclose(
        sample(volume, (affine @ [2, 3, 4, 1])[None, :3]), DATA[2, 3, 4], atol=1e-4
    )


@pytest.mark.parametrize(("sform_code", "x_mm"), [(1, 0), (0, 50)])
def test_the_sform_rules_unless_its_code_is_zero(tmp_path, sform_code, x_mm):
    image = nib.Nifti1Image(DATA, None)
    image.set_qform(nib.affines.from_matvec(AFFINE[:3, :3], [50, 0, 0]), 1)
    image.set_sform(AFFINE, sform_code)
    nib.save(image, tmp_path / "scan.nii")
    assert read_grid(tmp_path / "scan.nii").affine[0, 3] == x_mm


def test_truncated_and_oversized_images_are_refused(tmp_path):
    image = nib.Nifti1Image(DATA, AFFINE)
    (tmp_path / "short.nii").write_bytes(image.to_bytes()[:1000])
    image.header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(image.header.binaryblock + bytes(4))
    for name, message in (("short.nii", "truncated"), ("huge.nii", "voxels")):
        with pytest.raises(ScanError, match=message):
            read_volume(tmp_path / name)
