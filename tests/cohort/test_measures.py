import numpy as np
import pytest

from bids_msresponse.cohort.measures import Kind, kind_of, linearised
from bids_msresponse.cohort.reading import from_frame
from bids_msresponse.io.tables import column_name
from tests.cohort.tables import small


@pytest.mark.parametrize(
    ("header", "kind", "sign"),
    [
        ("brain_ml", Kind.TISSUE, 1),
        ("vol_thalamus_L", Kind.TISSUE, 1),
        ("vol_Left-Thalamus-Proper", Kind.TISSUE, 1),
        ("vol_lh_superiorfrontal_volume", Kind.TISSUE, 1),
        ("vol_Right-VentralDC", Kind.TISSUE, 1),
        ("vol_ventromedial_prefrontal", Kind.TISSUE, 1),
        ("vol_region01_L", Kind.TISSUE, 1),
        ("vol_third_ventricle", Kind.FLUID, -1),
        ("vol_inferior_lateral_ventricle_R", Kind.FLUID, -1),
        ("vol_Left-Inf-Lat-Vent", Kind.FLUID, -1),
        ("vol_CSF", Kind.FLUID, -1),
        ("vol_WM-hypointensities", Kind.LESION, -1),
        ("lesion_count", Kind.LESION, -1),
        ("disc_thalamus_L", Kind.DISCONNECTION, -1),
        ("vol_Left-choroid-plexus", Kind.UNKNOWN, 0),
        ("vol_periventricular_wm", Kind.UNKNOWN, 0),
        ("vol_T1_black_holes", Kind.UNKNOWN, 0),
    ],
)
def test_each_measure_has_its_kind(header, kind, sign):
    assert (kind_of(column_name(header)), kind.benefit) == (kind, sign)


@pytest.mark.parametrize(
    ("left", "right", "region"),
    [
        ("vol_Left-Thalamus", "vol_Right-Thalamus", "vol_thalamus"),
        ("vol_Left.Thalamus", "vol_Right.Thalamus", "vol_thalamus"),
        ("vol_ctx-lh-insula", "vol_ctx-rh-insula", "vol_ctx_insula"),
        ("vol_putamen_left", "vol_putamen_right", "vol_putamen"),
        ("vol_to_right_pole_L", "vol_to_right_pole_R", "vol_to_right_pole"),
    ],
)
def test_a_regions_sides_are_averaged_however_they_are_marked(left, right, region):
    table = small().assign(icv_ml=1000.0, **{left: 4.0, right: 9.0})
    measures = linearised(from_frame(table, "table")).merged()
    assert {name for name in measures.names if name.startswith("vol_")} == {
        *("vol_region01", "vol_region02", region)
    }
    np.testing.assert_allclose(measures.values[:, measures.names.index(region)], np.log(6 / 1000))


@pytest.mark.parametrize("seed", range(3))
def test_an_undeclared_volume_that_grows_is_not_claimed_as_tissue(seed):
    table = small(seed, patients=40, upgrades=0.5)
    table = table.assign(vol_x_L=table.lesion_ml, vol_x_R=table.lesion_ml, new_lesion_count=1)
    table["vol_caudate"] = table.lesion_ml
    measures = linearised(from_frame(table, "table")).merged()
    benefit = dict(zip(measures.names, measures.benefit, strict=True))
    assert benefit == {"brain_ml": 1, "lesion_ml": -1, "lesion_count": -1, "vol_x": 0} | {
        "vol_caudate": 1,
        "new_lesion_count": -1,
        **{f"{kind}_region0{k}": sign for kind, sign in (("vol", 1), ("disc", -1)) for k in (1, 2)},
    }


def test_an_upgrade_that_enlarges_volumes_is_no_growth():
    table = small(patients=60, decline=0)
    late = table.years_from_treatment > 0
    table = table.assign(scanner=np.where(late, "new", "old"))
    table["vol_region01_L"] *= 1 + 0.05 * late
    assert not linearised(from_frame(table, "table")).growing


def test_volumes_are_logarithms_of_their_share_of_the_skull():
    table = small().assign(lesion_ml=0.0)
    measures = linearised(from_frame(table, "table"))
    found = dict(zip(measures.names, measures.values.T, strict=True))
    np.testing.assert_allclose(found["brain_ml"], np.log(table.brain_ml / table.icv_ml))
    np.testing.assert_allclose(found["lesion_ml"], np.log(0.1 / table.icv_ml))
    np.testing.assert_array_equal(found["disc_region01_L"], table.disc_region01_L)


def test_a_patient_without_an_intracranial_volume_is_on_the_others_scale():
    table = small().assign(icv_ml=1500.0, brain_ml=1200.0)
    table.loc[table.participant_id == table.participant_id[0], "icv_ml"] = np.nan
    measures = linearised(from_frame(table, "table"))
    np.testing.assert_allclose(measures.values[:, measures.names.index("brain_ml")], np.log(0.8))
