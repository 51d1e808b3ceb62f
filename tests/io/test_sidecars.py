import json

import pytest

from bids_msresponse.errors import InputError
from bids_msresponse.io.scans import pseudonym
from bids_msresponse.io.sidecars import Sidecars
from tests.sidecars import MPRAGE, write_visit


def columns(root, *sidecars):
    """For one patient's visits, each a T1w with this sidecar."""
    visits = [write_visit(root, "01", k, T1w=sidecar) for k, sidecar in enumerate(sidecars)]
    return list(map(Sidecars(root).scanner, visits))


def labels(root, *devices):
    keys = "ManufacturersModelName", "DeviceSerialNumber", "StationName"
    rows = columns(root, *(dict(zip(keys, device, strict=True)) for device in devices))
    return [row["scanner"] for row in rows]


def test_each_scan_has_its_own_columns_in_milliseconds(tmp_path):
    flair = {"RepetitionTime": 9, "EchoTime": 0.12, "CoilString": "32Ch_Head"}
    row = Sidecars(tmp_path).scanner(write_visit(tmp_path, "01", 1, T1w=MPRAGE, FLAIR=flair))
    assert {column: value for column, value in row.items() if value is not None} == {
        "scanner": f"Prisma #{pseudonym('66012')}",
        "manufacturer": "Siemens",
        "field_strength": 3,
        "software": "syngo MR E11",
        "contrast_agent": "unknown",
        "t1w_sequence": "3D / GR IR / original normalised / ? / MP SK SP / tfl3d1 16ns / tfl",
        "t1w_tr_ms": 2300,
        "t1w_te_ms": 2.98,
        "t1w_ti_ms": 900,
        "t1w_flip_degrees": 9,
        "t1w_gradient_correction": "no",
        "t1w_coil": "HeadNeck 64",
        "flair_tr_ms": 9000,
        "flair_te_ms": 120,
        "flair_gradient_correction": "unknown",
        "flair_coil": "32Ch Head",
    }


def test_the_nearest_sidecar_wins_and_others_do_not_apply(tmp_path):
    own = {"EchoTime": 0.004, "run": 1}
    (scan,) = write_visit(tmp_path, "01", 1, **{"acq-a_run-01_T1w": own})
    for name, text in {
        "T1w.json": '\ufeff{"EchoTime": 1, "FlipAngle": 1, "InstitutionName": "Hôpital"}',
        "acq-a_T1w.json": '{"FlipAngle": 8}',
        "acq-b_T1w.json": "{",
        "FLAIR.json": "{",
        "._T1w.json": "{",
        "sub-01/sub-01_T1w.json": '{"RepetitionTime": 2}',
        "sub-01/ses-1/anat/sub-01_ses-1.json": "{",
    }.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    inherited = {"FlipAngle": 8, "RepetitionTime": 2, "InstitutionName": "Hôpital"}
    assert Sidecars(tmp_path).read(scan).metadata == own | inherited


@pytest.mark.parametrize("text", ["{", "", "[]", '[["a", 1]]', "3", "null"])
def test_a_sidecar_that_is_no_json_object_is_named(tmp_path, text):
    (tmp_path / "T1w.json").write_text(text)
    with pytest.raises(InputError, match="T1w.json is not a valid sidecar"):
        columns(tmp_path, {})


@pytest.mark.parametrize(
    "odd", [None, True, -1, 1e400, float("nan"), "", "n/a", "\ud800", [], [[1]], [None], {"a": 1}]
)
def test_values_of_any_json_type_give_texts_and_positive_numbers(tmp_path, odd):
    keys = [*MPRAGE, "ContrastBolusAgent", "NonlinearGradientCorrection", "ImageTypeText"]
    flat = {"MRAcquisitionType": "2D", "ImageOrientationPatientDICOM": odd}
    for row in columns(tmp_path, dict.fromkeys(keys, odd), flat):
        json.dumps(row, allow_nan=False, ensure_ascii=False).encode()
        assert all(isinstance(v, str) or v > 0 for v in row.values() if v is not None)


def test_other_ways_of_writing_a_sidecar_give_the_same_columns(tmp_path):
    respelt = {
        "DeviceSerialNumber": 66012,
        "MagneticFieldStrength": "3T",
        "SoftwareVersions": "syngo_MR_E11",
        "ScanningSequence": ["IR", "GR"],
        "SequenceVariant": "SK_SP_MP_OSP",
        "SequenceName": "_tfl3d1_16ns",
        "PulseSequenceDetails": "%SiemensSeq%_tfl",
        "ImageType": "ORIGINAL\\PRIMARY\\OTHER\\NORM",
        "RepetitionTime": 2300,
        "EchoTime": [0.00298],
        "InversionTime": "0,9",
    }
    first, second = columns(tmp_path, MPRAGE, MPRAGE | respelt)
    assert first == second


def test_no_serial_station_or_free_text_reaches_a_column(tmp_path):
    private = {
        "SeriesDescription": "T1 Jones post",
        "ProtocolName": "Jones",
        "PulseSequenceDetails": "%CustomerSeq%\\Jones_tfl",
        "SequenceName": "/usr/g/Jones/mprage",
        "ReceiveCoilName": "Head 66012",
        "SoftwareVersions": "E11 AWP66012",
    }
    written = str(columns(tmp_path, MPRAGE | private))
    assert "Jones" not in written
    assert "66012" not in written


@pytest.mark.parametrize(
    "serial", ["ANONYMIZED", "Anonymous", "0", 0, "00000", "removed", "XXXX", "-", "None", None]
)
def test_stations_tell_scanners_apart_when_the_serial_is_a_placeholder(tmp_path, serial):
    devices = [("Aera", serial, station) for station in ("MR1", "MR2", "MR1")]
    one, two, again = labels(tmp_path, *devices)
    assert one == again != two


@pytest.mark.parametrize("names", [("ANON1", "ANON2"), ("CANON-A", "CANON-B")])
def test_names_that_only_resemble_a_placeholder_tell_scanners_apart(tmp_path, names):
    assert len(set(labels(tmp_path, *(("Titan", None, name) for name in names)))) == 2


def test_a_missing_serial_or_an_underscore_does_not_split_a_scanner(tmp_path):
    found = labels(
        tmp_path,
        ("Aera X", "41001", "MR1"),
        ("Aera_X", "41001", "MR1"),
        ("Aera X", None, "MR1"),
        ("Aera X", "ANONYMIZED", "ANONYMIZED"),
        ("Aera X", "41001", "renamed"),
    )
    assert set(found) == {f"Aera X #{pseudonym('41001')}"}


def test_another_patients_sidecar_supplies_a_stations_serial(tmp_path):
    device = {"ManufacturersModelName": "Aera", "StationName": "MR1"}
    write_visit(tmp_path, "02", 1, T1w=device | {"DeviceSerialNumber": "41001"})
    (write_visit(tmp_path, "03", 1, T1w={})[0].with_suffix(".json")).write_text("{")
    assert columns(tmp_path, device)[0]["scanner"] == f"Aera #{pseudonym('41001')}"


def test_scanners_that_may_differ_stay_apart(tmp_path):
    found = labels(
        tmp_path,
        ("Aera", "41001", "MR1"),
        ("Aera", "41002", "MR2"),
        ("Aera", None, "MR3"),
        ("Aera", None, None),
        ("Sola", "41001", "MR1"),
    )
    assert len(set(found)) == 5


def test_a_reformat_takes_the_patch_level_of_the_visits_other_scan(tmp_path):
    reformat, source = ({"SoftwareVersions": v} for v in ("3.2.3", "3.2.3\\3.2.3.4"))
    visit = write_visit(tmp_path, "01", 1, T1w=reformat, FLAIR=source)
    assert Sidecars(tmp_path).scanner(visit)["software"] == "3.2.3 / 3.2.3.4"
