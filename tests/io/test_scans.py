from pathlib import Path

import pytest

from bids_msresponse.io.scans import Scan, pseudonym
from tests.helpers import needs_data
from tests.sidecars import real_sidecars

DESCRIPTIONS = {
    "yes": "T1 +C|T1+c sag|Ax T1 C+|T1 3D POST|t1_mprage_post_gad|T1postGd|T1 Gad|t1_mpr_KM|T1 GADO"
    "|T1 with contrast|T1CE|T1c|T1 postcontrast|T1 post w/o fatsat|T1 mit KM|T1 Gadovist|T1 MDC"
    "|T1 FS + C|T1 apres injection|T1 W/ CONTRAST|T1 post-op +C|MPRAGEGAD|T1 + Gd",
    "no": "T1 pre|T1 PRE GAD|T1_precontrast|t1 preGd|T1 nativ|T1 native|T1 without contrast"
    "|T1 non-contrast|T1 w/o|T1 WO CONTRAST|T1 ohne KM|T1 sans gado|T1 unenhanced|T1 no gad"
    "|T1 without IV contrast|T1 noncon|T1 sans injection",
    "unknown": "T1_1mm_sag +GC|SAG T1 3D TFE|T1 post-op|T1 preop|T1 pre-treatment|T1 post fossa"
    "|T1 postprocessed|T1 prescan|T1 W WO CONTRAST|T1 pre and post|T1 COR|T1 CLEAR|T1 SPACE"
    "|T1 FOV 24cm|T1 +CS|T1 CS4|T1 w/o fatsat|T1 posterior|Gadgetron T1|T1 nose",
}


def scan(kind="", **metadata):
    return Scan(Path(f"sub-post_ses-gad_{kind}_T1w.nii"), metadata)


@pytest.mark.parametrize("answer", DESCRIPTIONS)
def test_the_description_says_whether_there_was_a_contrast_agent(answer):
    texts = DESCRIPTIONS[answer].split("|")
    found = {text: scan(SeriesDescription=text).contrast_agent for text in texts}
    assert found == dict.fromkeys(texts, answer)


@pytest.mark.parametrize(
    ("kind", "metadata", "answer"),
    [
        ("", {}, "unknown"),
        *((f"ce-{label}", {}, "yes") for label in ("gad", "Gd", "post", "dotarem", "true")),
        *((f"ce-{label}", {}, "no") for label in ("pre", "native", "none", "no", "noGd", "preGad")),
        ("ce-unknown", {}, "unknown"),
        ("acq-mprageGad", {}, "yes"),
        ("acq-precontrast", {}, "no"),
        ("acq-space", {}, "unknown"),
        ("ce-pre", {"ContrastBolusAgent": "Gadovist"}, "no"),
        ("", {"ContrastBolusAgent": "Gadovist", "SeriesDescription": "T1 pre"}, "no"),
        ("", {"ContrastBolusIngredient": "GADOLINIUM"}, "yes"),
        ("", {"ContrastBolusAgent": "NONE"}, "no"),
        ("", {"ContrastBolusAgent": ""}, "unknown"),
        ("", {"ContrastBolusVolume": 7.5}, "yes"),
        ("", {"ProtocolName": "T1 +C"}, "yes"),
        ("", {"ProtocolName": "MS brain +C", "Manufacturer": "GE MEDICAL SYSTEMS"}, "unknown"),
        ("", {"ProcedureStepDescription": "MRI BRAIN WITHOUT CONTRAST"}, "unknown"),
    ],
)
def test_the_most_specific_source_names_the_contrast_agent(kind, metadata, answer):
    assert scan(kind, **metadata).contrast_agent == answer


@pytest.mark.parametrize(
    ("kind", "metadata", "answer"),
    [
        ("", {}, "unknown"),
        ("", {"ImageType": ["ORIGINAL", "M", "ND"]}, "no"),
        ("", {"ImageType": ["ORIGINAL", "M", "DIS2D"]}, "2d"),
        ("", {"ImageType": ["M", "ND", "DIS3D", "DIS2D"]}, "3d"),
        ("", {"ImageType": ["M", "NONE"], "ImageTypeText": ["M", "DIS3D"]}, "3d"),
        ("", {"ImageType": ["M", "NONE"], "Manufacturer": "Siemens"}, "unknown"),
        ("", {"ImageType": ["OTHER", "NORM"], "Manufacturer": "SIEMENS"}, "no"),
        ("", {"ImageType": ["OTHER", "NORM"], "Manufacturer": "Philips"}, "unknown"),
        ("", {"NonlinearGradientCorrection": False}, "no"),
        ("", {"NonlinearGradientCorrection": True, "ImageType": ["ND"]}, "yes"),
        ("", {"NonlinearGradientCorrection": "true", "ImageType": ["DIS3D"]}, "3d"),
        ("", {"SeriesDescription": "t1_mprage_ND"}, "no"),
        ("", {"SeriesDescription": "T1 2nd"}, "unknown"),
        ("rec-ND", {"NonlinearGradientCorrection": True}, "no"),
        ("rec-DIS3D", {}, "3d"),
        ("rec-gdc", {}, "yes"),
        ("rec-noGDC", {}, "no"),
    ],
)
def test_gradient_correction_is_read_from_flags_marks_and_names(kind, metadata, answer):
    assert scan(kind, **metadata).gradient_correction == answer


def test_a_pseudonym_is_the_start_of_the_sha256_that_stored_tables_hold():
    assert pseudonym("abc") == "ba7"  # FIPS 180's example.


@needs_data
@pytest.mark.parametrize(("name", "enhanced"), [("hospital", 15), ("travelling-heads", 0)])
def test_only_the_real_scans_after_an_injection_are_enhanced(name, enhanced):
    sidecars = [sidecar for _, sidecar in real_sidecars(name)]
    expected = ["yes" if "post" in s["SeriesDescription"].lower() else "unknown" for s in sidecars]
    assert [scan(**sidecar).contrast_agent for sidecar in sidecars] == expected
    assert expected.count("yes") == enhanced
