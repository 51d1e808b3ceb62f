import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort.gathering import gather
from bids_msresponse.cohort.measures import Kind, kind_of
from bids_msresponse.errors import InputError
from bids_msresponse.request import GroupRequest
from tests.helpers import DATA, needs_data
from tests.workflows.clinic import analysed, measure, write_scans

VISITS = [(patient, session) for patient in ("P1", "P10") for session in ("V1", "V2", "V10")]
TIMING = pd.DataFrame(VISITS, columns=["participant_id", "session_id"]).assign(
    years_from_treatment=[-1, 0, 1, -1.1, -0.1, 0.9]
)
THALAMUS = 8000.0 + np.arange(6)


def joined(*paths, timing=TIMING):
    return gather(GroupRequest.of({"measures": paths}, source=timing))


def aseg_table(path, ids, first="Measure:volume", sep="\t", **more):
    columns = {"Left-Thalamus-Proper": THALAMUS, "Right-Thalamus-Proper": 7900.0}
    columns |= {"Left-Lateral-Ventricle": 9000.0, "Left-vessel": 10.0, "TotalGrayVol": 6e5}
    columns |= {"BrainSegVolNotVent": 1.1e6, "EstimatedTotalIntraCranialVol": 1.5e6 + THALAMUS}
    pd.DataFrame(columns | more, pd.Index(ids, name=first)).to_csv(path, sep=sep)
    return path


def aseg_stats(folder, thalamus, version="7.4.1"):
    (folder / "stats").mkdir(parents=True)
    (folder / "stats/aseg.stats").write_text(
        f"# cvs_version {version}\n"
        "# Measure BrainSegNotVent, BrainSegVolNotVent, Brain Volume, 1100000.0, mm^3\n"
        "# Measure lhSurfaceHoles, lhSurfaceHoles, Holes, 67, unitless\n"
        "# NRows 2\n# ColHeaders  Index SegId NVoxels Volume_mm3 StructName\n"
        f"  1  10  1  {thalamus}  Left-Thalamus\n  2  4  1  9000.0  Left-Lateral-Ventricle\n"
    )


@pytest.mark.parametrize(
    "pattern",
    ["sub-{}_ses-{}_T1w", "{}_{}", "{}{}", "study/{}/{}", "MS_{0}-{1}.long.MS_{0}_base"],
)
def test_patient_and_visit_are_found_in_an_id(pattern, tmp_path):
    ids = [pattern.format(*visit) for visit in VISITS]
    table = joined(aseg_table(tmp_path / "aseg.txt", ids)).table
    np.testing.assert_allclose(table["vol_thalamus_L"], THALAMUS / 1000)
    assert table.filter(regex="^vol_|_ml$").columns.tolist() == [
        *("icv_ml", "brain_ml", "vol_thalamus_L", "vol_thalamus_R", "vol_lateral_ventricle_L")
    ]
    assert table["icv_ml"].nunique() == 2 and set(table["volumes_from"]) == {"FreeSurfer"}


def test_an_id_may_hold_the_date_and_one_that_names_no_visit_is_named(tmp_path):
    timing = TIMING.assign(acq_time=["2015-03-01", "2016-03-01", "2017-03-01"] * 2)
    ids = [
        f"{p}_{day.replace('-', '')}" for p, day in timing[["participant_id", "acq_time"]].values
    ]
    cohort = joined(aseg_table(tmp_path / "aseg.txt", [*ids[:5], "P2_20150301"]), timing=timing)
    assert cohort.table["brain_ml"].isna().tolist() == [False] * 5 + [True]
    assert "P2_20150301" in cohort.sources[0].remarks[0]


def test_a_strangers_visit_is_not_given_to_the_one_patient_who_has_that_label(tmp_path):
    ids = ["/".join(visit) for visit in (*VISITS[:2], ("P7", "V10"), *VISITS[3:5], ("P8", "V1"))]
    table = joined(aseg_table(tmp_path / "aseg.txt", ids), timing=TIMING[:5]).table
    assert table["brain_ml"].isna().tolist() == [False, False, True, False, False]
    (tmp_path / "aseg.txt").write_text("Measure:volume\tLeft-Thalamus\n")
    with pytest.raises(InputError, match="has no rows"):
        joined(tmp_path / "aseg.txt")


def test_a_transposed_table_and_one_in_ml_give_the_same(tmp_path):
    path = aseg_table(tmp_path / "aseg.csv", ["_".join(visit) for visit in VISITS], sep=",")
    table = pd.read_csv(path, index_col=0)
    table.T.rename_axis("Measure:volume").to_csv(tmp_path / "transposed.csv")
    plain = (table / 1000).set_index(pd.MultiIndex.from_tuples(VISITS, names=["Subject", "Visit"]))
    plain.assign(Age=40).to_csv(tmp_path / "ml.csv", sep=";", decimal=",")
    expected = joined(path).table.drop(columns="volumes_from")
    pd.testing.assert_frame_equal(
        joined(tmp_path / "transposed.csv").table[expected.columns], expected
    )
    with pytest.warns(match="ignored: Age"):
        pd.testing.assert_frame_equal(joined(tmp_path / "ml.csv").table[expected.columns], expected)


@pytest.mark.parametrize(
    "written",
    [
        {"Left-Accumbens-area": 3500, "lesion_ml": 2, "ICV (ml)": 1500},
        {"Left-Accumbens-area (mm3)": 3500, "Lesions (mm3)": 2000, "eTIV": 1.5e6},
        {"Left-Accumbens-area [mL]": 3.5, "Lesions (mm3)": 2000, "icv_ml": 1500},
    ],
)
def test_a_unit_in_a_header_overrules_the_sizes(written, tmp_path):
    TIMING.iloc[:, :2].assign(**written).to_csv(tmp_path / "volumes.csv", index=False)
    row = joined(tmp_path / "volumes.csv").table.iloc[0]
    assert row[["vol_accumbens_area_L", "lesion_ml", "icv_ml"]].tolist() == [3.5, 2, 1500]


def test_a_word_that_starts_with_rh_is_no_right_side(tmp_path):
    written = {"vol_rhinal": 2.0, "rhCortexVol": 250.0, "rheumatoid_factor": 14}
    TIMING.iloc[:, :2].assign(**written).to_csv(tmp_path / "volumes.csv", index=False)
    with pytest.warns(match="ignored: rheumatoid_factor"):
        table = joined(tmp_path / "volumes.csv").table
    assert table.filter(like="vol_").columns.tolist() == ["vol_rhinal", "vol_cerebral_cortex_R"]


def test_a_subjects_folder_gives_the_longitudinal_stream_and_versions_are_acquisitions(tmp_path):
    for (patient, session), thalamus in zip(VISITS, THALAMUS, strict=True):
        aseg_stats(
            tmp_path / f"{patient}_{session}", thalamus, "6.0" if session == "V1" else "7.4.1"
        )
        if patient == "P1":
            aseg_stats(tmp_path / f"P1_{session}.long.P1", thalamus + 100)
    aseg_stats(tmp_path / "P1", 1)
    table = joined(tmp_path).table
    np.testing.assert_allclose(1000 * table["vol_thalamus_L"], THALAMUS + np.repeat([100, 0], 3))
    assert table.groupby("participant_id")["scanner"].nunique().tolist() == [1, 2]

    damaged = tmp_path / "P10_V2/stats/aseg.stats"
    damaged.write_text(damaged.read_text().rpartition("  2  4")[0])
    with pytest.raises(InputError, match="cut short"):
        joined(tmp_path)


def test_samsegs_brain_is_its_tissue_and_its_lesions_are_lesions(tmp_path):
    sided = {"Cerebral-White-Matter": 2e5, "Cerebral-Cortex": 2.5e5, "Lateral-Ventricle": 9e3}
    volumes = {f"{side}-{name}": v for side in ("Left", "Right") for name, v in sided.items()}
    volumes |= {"Intra-Cranial": 1.5e6, "Skull": 5e5, "CSF": 3e5, "Lesions": 4e3, "Unknown": 9e5}
    for patient, session in VISITS:
        (folder := tmp_path / patient / session).mkdir(parents=True)
        lines = [f"# Measure {name}, {volume:.6f}, mm^3\n" for name, volume in volumes.items()]
        (folder / "samseg.stats").write_text("".join(lines))
    row = joined(tmp_path).table.iloc[0]
    assert row[["brain_ml", "lesion_ml", "icv_ml", "volumes_from"]].tolist() == [
        904,
        4,
        1500,
        "SAMSEG",
    ]
    assert "vol_skull" not in row and kind_of("vol_csf") is Kind.FLUID


@pytest.mark.parametrize("layout", ["subject", "", "one file a scan"])
def test_synthsegs_cortex_gives_way_to_its_parcels(layout, tmp_path):
    volumes = {"total intracranial": 1.5e6, "left cerebral white matter": 2e5}
    volumes |= {"left cerebral cortex": 2.5e5, "left inferior lateral ventricle": 400.0}
    volumes |= {f"ctx-lh-parcel{k}": 1e4 for k in range(25)}
    table = pd.DataFrame(volumes, [f"sub-{p}_ses-{s}_T1w" for p, s in VISITS])
    if layout == "one file a scan":
        for name in table.index:
            table.loc[[name]].to_csv(tmp_path / f"{name}_volumes.csv", index=False)
    else:
        table.rename_axis(layout).to_csv(tmp_path / "volumes.csv")
    found = joined(tmp_path).table
    assert found["brain_ml"].tolist() == [450] * 6 and "vol_cerebral_cortex_L" not in found
    assert found["vol_parcel3_L"][0] == 10 and kind_of("vol_inf_lat_vent_L") is Kind.FLUID


@pytest.mark.parametrize("first", ["subject", "", "subject,total intracranial"])
@pytest.mark.parametrize("given", ["volumes.csv", "."])
def test_structures_under_label_numbers_are_refused_as_such(first, given, tmp_path):
    labels = [2, 3, 4, 10, 41, 42, 43, 49]
    header = ",".join([first, *map(str, labels)])
    rows = [f"{patient}_{session}" + ",9000" * header.count(",") for patient, session in VISITS]
    (tmp_path / "volumes.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(InputError, match="label numbers"):
        joined(tmp_path / given)


@pytest.mark.parametrize(
    ("header", "changes"),
    [
        ("PBVC", [0, -1, -1.99]),
        ("PBVC (%)", [None, -1, -1.99]),
        ("pbvc_from_previous", [None, -1, -1]),
    ],
)
def test_per_cent_change_becomes_a_volume(header, changes, tmp_path):
    rows = TIMING.iloc[:, :2].assign(**{header: changes * 2}).dropna()
    rows[::-1].to_csv(tmp_path / "siena.csv", index=False)
    np.testing.assert_allclose(
        joined(tmp_path / "siena.csv").table["brain_ml"], [1000, 990, 980.1] * 2
    )


@pytest.mark.parametrize(
    ("header", "changes", "volumes", "remarks"),
    [
        ("pbvc", [None, None, -2], [np.nan, np.nan, 980], 1),
        ("pbvc", [None, 1, 0], [np.nan, 1010, 1000], 0),
        ("pbvc", [0, None, -2], [1000, np.nan, 980], 0),
        ("pbvc_from_previous", [None, None, -2], [np.nan, 1000, 980], 0),
    ],
)
def test_the_baseline_of_a_change_is_not_guessed(header, changes, volumes, remarks, tmp_path):
    TIMING.iloc[:, :2].assign(**{header: changes * 2}).to_csv(tmp_path / "siena.csv", index=False)
    cohort = joined(tmp_path / "siena.csv")
    np.testing.assert_allclose(cohort.table["brain_ml"], volumes * 2)
    assert sum("baseline" in remark for remark in cohort.sources[0].remarks) == remarks


def test_changes_between_visits_are_not_taken_for_changes_from_baseline(tmp_path):
    timing = pd.DataFrame(
        {"participant_id": np.repeat(range(40), 5), "session_id": [*"abcde"] * 40}
    )
    timing["years_from_treatment"] = np.tile(range(-2, 3), 40)
    level = (
        np.random.default_rng(0).normal(-0.5 * timing["years_from_treatment"], 0.3).reshape(40, 5)
    )
    path = tmp_path / "siena.csv"
    timing.iloc[:, :2].assign(pbvc=(level - level[:, :1]).ravel()).to_csv(path, index=False)
    assert joined(path, timing=timing).table["brain_ml"].notna().all()
    intervals = np.diff(level, prepend=level[:, :1]).ravel()
    timing.iloc[:, :2].assign(pbvc=intervals).to_csv(path, index=False)
    with pytest.raises(InputError, match="pbvc_from_previous"):
        joined(path, timing=timing)


@pytest.mark.parametrize(
    ("ids", "first", "message"),
    [
        ([f"Q{k}_V1" for k in range(6)], "Measure:volume", "No id in --measures names a visit"),
        ([f"P1_V1_run{k}" for k in range(6)], "Measure:volume", "two values of"),
        (["P1_V1_V2"] * 6, "Measure:volume", "could be P1 V1 or P1 V2"),
        (["_".join(visit) for visit in VISITS], "lh.aparc.thickness", "not volumes"),
    ],
)
def test_what_could_be_misread_is_refused(ids, first, message, tmp_path):
    with pytest.raises(InputError, match=message):
        joined(aseg_table(tmp_path / "aseg.txt", ids, first))


def test_a_dataset_gives_its_timing_and_then_its_lesions_too(tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out"
    write_scans(scans, patients=2)
    ids = [f"sub-0{patient}_ses-{session}" for patient in (1, 2) for session in (1, 2, 3)]
    path = aseg_table(tmp_path / "aseg.txt", ids)
    alone = analysed(scans, out, "--measures", path)
    assert alone["years_from_treatment"].round().tolist() == [-1, 0, 1] * 2
    assert "lesion_ml" not in alone and set(alone["manufacturer"]) == {"Siemens"}
    measure(scans, out)
    both = analysed(scans, out, "--measures", path)
    assert both["lesion_ml"].notna().all()
    np.testing.assert_allclose(both["vol_thalamus_L"], THALAMUS / 1000)
    for image in scans.glob("sub-*/ses-*/anat/*"):
        image.unlink()
    assert len(analysed(scans, tmp_path / "unscanned", "--measures", path)) == 6


@needs_data
def test_real_freesurfer_files_have_parts_that_add_up_to_the_brain(tmp_path):
    folder = DATA / "other-tools"
    timing = pd.DataFrame({"participant_id": "sub-1", "session_id": range(1, 39)})
    timing["years_from_treatment"] = timing["session_id"] / 38
    files = [path for path in folder.glob("bergen/sub-1/*") if "thickness" not in path.name]
    table = joined(*files, timing=timing).table
    tissue = [name for name in table.filter(like="vol_") if kind_of(name) is Kind.TISSUE]
    parts = table[tissue].drop(columns="vol_brain_stem").sum(axis=1)
    assert table["brain_ml"][0] == 1112.398 and len(tissue) == 96
    np.testing.assert_allclose(parts, table["brain_ml"], rtol=0.01)

    stats = tmp_path / "sub-1_ses-1/stats/aseg.stats"
    stats.parent.mkdir(parents=True)
    stats.write_bytes((folder / "aseg.stats").read_bytes())
    row = joined(stats, timing=timing).table.iloc[0]
    assert row[["vol_thalamus_L", "brain_ml"]].tolist() == pytest.approx([7.2815, 1054.874])


@pytest.mark.parametrize(
    ("label", "pattern"),
    [
        ("Week {}", "{}_Week{}"),
        ("Week{}", "{}_week_{}"),
        ("Week {}", "sub-{}_ses-week{}"),
        ("Follow-up {}", "{}/FollowUp{}"),
    ],
)
def test_spaces_in_a_label_do_not_count(label, pattern, tmp_path):
    visits = [(patient, week) for patient in ("1", "11") for week in (2, 26, 52)]
    timing = TIMING.assign(
        participant_id=[f"MS {patient}" for patient, _ in visits],
        session_id=[label.format(week) for _, week in visits],
    )
    ids = [pattern.format(f"MS{patient}", week) for patient, week in visits]
    table = joined(aseg_table(tmp_path / "aseg.txt", ids), timing=timing).table
    np.testing.assert_allclose(table["vol_thalamus_L"], THALAMUS / 1000)


def test_punctuation_between_digits_counts(tmp_path):
    timing = TIMING.assign(participant_id=np.repeat(["1-11", "11-1"], 3))
    ids = timing["participant_id"].str.replace("-", "_") + "_" + timing["session_id"]
    table = joined(aseg_table(tmp_path / "aseg.txt", ids), timing=timing).table
    np.testing.assert_allclose(table["vol_thalamus_L"], THALAMUS / 1000)


def test_the_sources_lesion_volume_stays(tmp_path):
    TIMING.iloc[:, :2].assign(lesion_ml=2, brain_ml=1100).to_csv(tmp_path / "v.csv", index=False)
    cohort = joined(tmp_path / "v.csv", timing=TIMING.assign(lesion_ml=5 + np.arange(6)))
    assert cohort.table["lesion_ml"].tolist() == [5, 6, 7, 8, 9, 10]
    assert "its own lesion_ml" in cohort.sources[0].remarks[0]
