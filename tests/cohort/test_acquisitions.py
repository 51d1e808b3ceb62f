import numpy as np
import pandas as pd
import pytest

from bids_msresponse import api
from bids_msresponse.cohort import schema
from bids_msresponse.cohort.acquisitions import (
    acquisition_names,
    known_acquisition_names,
    volume_acquisition_names,
)
from bids_msresponse.cohort.clinical import clinical_table
from tests.helpers import cohort, design_of, needs_data
from tests.sidecars import MPRAGE, real_sidecars, write_visit

VISIT = {
    "scanner": "Aera #4f1",
    "manufacturer": "Siemens",
    "field_strength": 1.5,
    "software": "E11",
    "contrast_agent": "no",
    "t1w_sequence": "3D / GR IR / original",
    "t1w_tr_ms": 2300,
    "t1w_slice_mm": 1.0,
    "t1w_voxel_mm3": 1.0,
    "flair_te_ms": 120,
    "flair_slice_mm": 3.0,
    "lesion_source": "network",
}
NO_FLAIR = dict.fromkeys(["flair_te_ms", "flair_slice_mm", "lesion_source"])


def visits(*changes):
    return pd.DataFrame([VISIT | change for change in changes])


def partition(names):
    return pd.factorize(names)[0].tolist()


def from_sidecars(root, scans):
    """A row of the cohort table for each suffix and sidecar, as read from a dataset."""
    files = {
        (f"sub-{k}", "ses-1"): write_visit(root, k, 1, **{suffix: sidecar})
        for k, (suffix, sidecar) in enumerate(scans)
    }
    return clinical_table(root, files)[schema.names(schema.SCANNER)]


def archive(seed, rows=400):
    """Two sites' visits on a few protocols, with numbers that wander and values that are lost."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "site": rng.choice(["a", "b"], rows),
            "participant_id": rng.integers(rows // 8, size=rows).astype(str),
            "years_from_treatment": rng.normal(size=rows),
            "scanner": rng.choice(["Aera", "Skyra"], rows),
            "contrast_agent": rng.choice(["no", "yes", "unknown"], rows),
            "t1w_tr_ms": rng.choice([7, 11], rows) * rng.uniform(1, 1.3, rows),
            "t1w_voxel_mm3": rng.uniform(1, 1.1, rows),
            "flair_slice_mm": rng.choice([3, 5], rows) * rng.uniform(1, 1.05, rows),
        }
    )
    protocol = table.columns[3:]
    table[protocol] = table[protocol].mask(rng.random((rows, len(protocol))) < 0.05)
    return table


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("t1w_voxel_mm3", [1.09, 1.10, 1.0, 1.5], [0, 0, 0, 1]),
        ("t1w_slice_mm", [1.0, 1.04, 1.2, 6.0, 6.5], [0, 0, 1, 2, 3]),
        ("t1w_tr_ms", [7.49, 8.54, 20], [0, 0, 1]),
        ("t1w_tr_ms", [7.0, 9.9], [0, 1]),
        ("t1w_tr_ms", [450, 550, 650, 2000], [0, 0, 0, 1]),
        ("t1w_tr_ms", [2300, 2310, 2400], [0, 0, 1]),
        ("flair_tr_ms", [8000, 8500, 9000, 11000], [0, 0, 0, 1]),
        ("flair_te_ms", [120, 124, 140, 329, 395], [0, 0, 1, 2, 2]),
        ("t1w_ti_ms", [900, 905, 1000], [0, 0, 1]),
        ("t1w_flip_degrees", [8, 9], [0, 1]),
        ("scanner", ["Aera_X #1", "AERA  X #1", "Aera X #2"], [0, 0, 1]),
        ("software", ["3.2.3 / 3.2.3.4", "3.2.3", "3.2.4"], [0, 0, 1]),
        ("software", ["3.2.3 / 3.2.3.4", "3.2.3 / 3.2.3.5"], [0, 1]),
        ("t1w_sequence", ["3D / GR / original", "? / GR", "3D / SE"], [0, 0, 1]),
        ("t1w_gradient_correction", ["no", "2d", "3d", "unknown"], [0, 1, 2, 3]),
        ("t1w_gradient_correction", ["3d", "unknown"], [0, 0]),
        ("contrast_agent", ["no", "unknown", None], [0, 1, 1]),
    ],
)
def test_near_values_are_one_acquisition_and_others_are_not(column, values, expected):
    assert partition(acquisition_names(visits(*({column: v} for v in values)))) == expected


def test_a_chain_of_near_values_is_cut_into_a_few_narrow_acquisitions():
    table = pd.DataFrame({"t1w_slice_mm": np.arange(3, 6.01, 0.02)})
    sizes = table["t1w_slice_mm"].groupby(acquisition_names(table))
    assert (sizes.max() / sizes.min()).max() <= 1.16
    assert sizes.ngroups <= 8


def test_values_on_another_scanner_or_site_do_not_bridge_a_gap():
    for other in ({"scanner": "Skyra"}, {"site": "b"}):
        rows = [{"site": "a", "t1w_slice_mm": mm} for mm in (5, 5.5, 5.25)]
        rows[2] |= other
        assert acquisition_names(visits(*rows)).nunique() == 3


def test_the_flair_and_the_source_of_lesions_do_not_split_volumes():
    table = visits({}, {"flair_slice_mm": 5}, {"lesion_source": "user"}, {"software": "XA30"})
    assert partition(acquisition_names(table)) == [0, 1, 2, 3]
    assert partition(volume_acquisition_names(table)) == [0, 0, 0, 1]


def test_a_visit_that_lacks_values_joins_only_an_acquisition_that_it_alone_fits():
    assert partition(acquisition_names(visits({}, NO_FLAIR, {"software": None}))) == [0, 0, 0]
    table = visits({}, {"software": "XA30"}, {"software": None})
    assert partition(acquisition_names(table)) == [0, 1, 2]


def timed(changes, patients=6):
    """Each patient has the same visits, a year apart."""
    rows = [
        change | {"participant_id": str(patient), "years_from_treatment": year}
        for patient in range(patients)
        for year, change in enumerate(changes)
    ]
    return visits(*rows)


@pytest.mark.parametrize("column", ["scanner", "software", "t1w_tr_ms", "flair_slice_mm"])
def test_a_column_filled_in_only_after_some_date_stays_a_change(column):
    blank = {column: None}
    assert acquisition_names(timed([blank, blank, {}, {}])).nunique() == 2
    assert acquisition_names(timed([{}, {}, blank])).nunique() == 2
    assert acquisition_names(timed([{}, blank, {}])).nunique() == 1


def test_alike_voxels_do_not_tie_a_blank_scanner_to_a_named_one():
    assert partition(acquisition_names(visits({"scanner": None}, {}))) == [0, 1]


def test_first_visits_without_a_flair_are_no_change():
    table = timed([NO_FLAIR | {"lesion_ml": None}, {"lesion_ml": 5.0}, {"lesion_ml": 6.0}])
    assert acquisition_names(table).nunique() == 1


@pytest.mark.parametrize("rows", [0, 3])
def test_a_table_that_says_nothing_has_one_acquisition(rows):
    for table in (pd.DataFrame(index=range(rows)), visits(*[dict.fromkeys(VISIT)] * rows)):
        for names in (acquisition_names(table), known_acquisition_names(table, [])):
            assert (len(names), names.nunique()) == (rows, min(rows, 1))


@pytest.mark.parametrize("seed", range(4))
def test_names_nest_and_depend_on_neither_row_order_nor_other_sites(seed):
    table = archive(seed)
    names, volumes = acquisition_names(table), volume_acquisition_names(table)
    assert volumes.groupby([table["site"], names]).nunique().max() == 1
    assert volumes.nunique() < names.nunique()
    site = table[table["site"] == "a"].sample(frac=1, random_state=seed)
    assert acquisition_names(site).equals(names[site.index])
    assert volume_acquisition_names(site).equals(volumes[site.index])


@pytest.mark.parametrize("seed", range(4))
def test_a_models_own_visits_match_their_names_whoever_else_is_scored(seed):
    table = archive(seed).query("site == 'a'")
    names = acquisition_names(table)
    complete = table.notna().all(axis=1)
    assert known_acquisition_names(table, list(names.unique()))[complete].equals(names[complete])
    some = list(names.unique()[::2])
    alone = [known_acquisition_names(own, some) for _, own in table.groupby("participant_id")]
    assert pd.concat(alone)[table.index].equals(known_acquisition_names(table, some))


def test_new_visits_match_a_near_known_acquisition_or_get_names_of_their_own():
    (known,) = acquisition_names(visits({"t1w_voxel_mm3": 1.0}, {"t1w_voxel_mm3": 1.05})).unique()
    table = visits(
        {"t1w_voxel_mm3": 1.1},
        NO_FLAIR,
        {"t1w_voxel_mm3": 2.0},
        {"t1w_voxel_mm3": 2.2},
        {"t1w_voxel_mm3": 3.0},
        {"software": "XA30"},
        {"contrast_agent": "unknown"},
        {"scanner": None},
    )
    names = known_acquisition_names(table, [known])
    assert names[0] == known
    assert partition(names) == [0, 0, 1, 1, 2, 3, 4, 5]


def test_a_model_from_0_1_0_matches_the_visits_that_it_matched_then():
    stored = (
        "scanner=aera_x #4f1;manufacturer=siemens;field_strength=1.5;contrast_agent=no;"
        "lesion_source=network;t1w_slice_mm=1.0;flair_slice_mm=2.94;t1w_voxel_mm3={};"
    )
    known = [stored.format(1.0), stored.format(1.2)]
    table = visits(
        {"t1w_voxel_mm3": 1.09},
        {"t1w_voxel_mm3": 1.10},
        {"contrast_agent": "unknown", "software": "XA30"},
        {"contrast_agent": "yes"},
        NO_FLAIR,
    )
    for scanner in ("Aera_X #4f1", "Aera X #4f1"):
        names = known_acquisition_names(table.assign(scanner=scanner), known)
        assert names[:3].tolist() == [known[0], known[1], known[0]]
        assert partition(names)[3:] == [2, 3]


@pytest.mark.parametrize("named", [True, False])
def test_simulated_scanners_are_one_acquisition_each_in_the_order_of_0_1_0(named):
    table = cohort(upgrades=0.5, scanner_column=named)
    truth = pd.factorize(table["scanner" if named else "t1w_slice_mm"], sort=True)[0]
    for names in (acquisition_names(table), volume_acquisition_names(table)):
        np.testing.assert_array_equal(pd.factorize(names, sort=True)[0], truth)


@needs_data
def test_each_travelling_heads_scanner_and_software_is_one_acquisition(tmp_path):
    scans = real_sidecars("travelling-heads")
    keys = "ManufacturersModelName", "DeviceSerialNumber", "SoftwareVersions"
    truth = pd.Series([tuple(sidecar[key] for key in keys) for _, sidecar in scans])
    assert truth.nunique() == 11
    assert partition(acquisition_names(from_sidecars(tmp_path, scans))) == partition(truth)


def hospital_protocol(sidecar):
    """Model-labelled, from the descriptions and from the settings that do not wander."""
    words = sidecar["SeriesDescription"].upper()
    keys = "ManufacturersModelName", "MagneticFieldStrength", "SoftwareVersions", "CoilString"
    flat = sidecar.get("MRAcquisitionType") == "2D"
    plane = flat and next(word for word in ("AX", "COR", "SAG") if word in words)
    inversion = round(sidecar.get("InversionTime", 0), 1)
    spin_echo = sidecar["ScanningSequence"] == "SE" and round(sidecar["EchoTime"], 3)
    kind = "POST" in words, "RECON" in words, plane, inversion, spin_echo, sidecar["FlipAngle"]
    return *(sidecar[key] for key in keys), *kind


@needs_data
@pytest.mark.parametrize("suffix", ["T1w", "FLAIR"])
def test_each_of_a_hospitals_protocols_is_one_acquisition(tmp_path, suffix):
    scans = [scan for scan in real_sidecars("hospital") if scan[0] == suffix]
    truth = pd.Series([hospital_protocol(sidecar) for _, sidecar in scans])
    assert truth.nunique() > 15
    assert partition(acquisition_names(from_sidecars(tmp_path, scans))) == partition(truth)


def p_value(table):
    return api.analyse(table, primary_only=True, splits=2, n_cpus=1).summary["primary"]["p_value"]


@pytest.mark.parametrize(
    "change",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "M", "NORM", "DIS3D"]},
        {"NonlinearGradientCorrection": True},
        {"SoftwareVersions": "syngo MR XA30"},
        {"ReceiveCoilName": "Head_32"},
        {"SequenceName": "*fl3d1"},
        {"InversionTime": 1.1},
        {"SeriesDescription": "t1_mprage_sag +C"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_step_of_2_percent_at_a_change_in_the_sidecars_is_no_effect(tmp_path, change):
    protocols = from_sidecars(tmp_path, [("T1w", MPRAGE), ("T1w", MPRAGE | change)])
    null = cohort(regions=3, visits=(-2, -1, 0, 1, 2), noise=0.005)
    null = null.filter(regex="^(participant_id|session_id|years_from|icv_ml|vol_)")
    # Half of the patients meet the change in their first year of treatment, and half later.
    changed = null["years_from_treatment"] >= 1 + null.index // 5 % 2
    stepped = null.copy()
    stepped.loc[changed, null.columns.str.startswith("vol_")] *= 1.02
    columns = protocols.iloc[changed.astype(int)].set_axis(null.index)
    assert p_value(stepped) < 0.01
    assert 0.05 < p_value(stepped.join(columns)) == pytest.approx(p_value(null.join(columns)))


def test_a_new_flair_at_the_start_of_treatment_leaves_the_test_of_volumes_as_it_was():
    table = cohort(regions=3, effect=0.5, affected=1).filter(regex="^(?!disc_|lesion_)")
    changed = table.assign(flair_slice_mm=np.where(table["years_from_treatment"] > 0, 1, 3))
    assert p_value(changed) == pytest.approx(p_value(table))


def test_a_scan_sets_the_acquisition_of_just_the_measures_that_came_from_it():
    def names(naming, **columns):
        table = pd.DataFrame({"participant_id": ["sub-1"] * 2, "t1w_slice_mm": 1.0} | columns)
        return naming(table).nunique()

    thicker = {"flair_slice_mm": [3.0, 6.0]}
    assert names(volume_acquisition_names, volume_contrasts="T1w", **thicker) == 1
    assert names(volume_acquisition_names, volume_contrasts="UNIT1+FLAIR", **thicker) == 2
    assert names(volume_acquisition_names, volume_contrasts=["T1w", "T1w+T2w"]) == 2
    assert names(volume_acquisition_names, skull_stripped=["yes", "no"]) == 2
    assert names(acquisition_names, lesion_contrasts="T1w+FLAIR", t2w_slice_mm=[3.0, 6.0]) == 1
    assert names(acquisition_names, lesion_contrasts="T1w+T2w", t2w_slice_mm=[3.0, 6.0]) == 2


def test_a_new_t1w_at_the_start_withholds_even_where_only_volumes_are_left():
    table = cohort(regions=3, effect=0.5, affected=1)
    changed = table.assign(t1w_slice_mm=np.where(table["years_from_treatment"] > 0, 1, 3))
    assert "coincides" in design_of(changed).why_withheld()
