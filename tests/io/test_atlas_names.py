import numpy as np
import pytest
from nibabel.affines import from_matvec

from bids_msresponse.errors import InputError
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io.atlas_names import MAX_REGIONS, match_names, read_names, region_key

PAIRS = ["Left Pole", "Right Pole", "Left Insula", "Right Insula"]
PLAIN = ["Pole", "Insula", "Cuneus", "Vermis"]


@pytest.fixture
def matched(tmp_path):
    """A table of those rows, against an image whose odd labels lie left and even labels right."""

    def match(rows, labels=(1, 2, 3, 4), midline_mm=0):
        (tmp_path / "a.tsv").write_text("index\tname\n" + "".join(f"{i}\t{n}\n" for i, n in rows))
        data = np.zeros((2, len(labels), 1), int)
        for k, label in enumerate(labels):
            data[1 - label % 2, k] = label
        image = Volume(data, from_matvec(np.diag([60, 1, 1]), [midline_mm - 30, 0, 0]))
        return match_names(read_names(tmp_path / "a.tsv"), image, midline_mm, "No fit.")

    return match


@pytest.mark.parametrize("names", [PAIRS, PLAIN])
@pytest.mark.parametrize("first", [0, 1])
def test_a_table_may_count_from_zero_or_one(matched, names, first):
    found = matched(enumerate(names, first))
    assert found.by_label == dict(enumerate(names, 1))
    assert found.renumbered == (first == 0)


@pytest.mark.parametrize("zero", ["Background", "Unknown", "Clear Label", "???", "n/a", "None"])
def test_a_row_for_the_background_is_no_region(matched, zero):
    found = matched(enumerate([zero, *PLAIN]))
    assert (found.by_label, found.renumbered) == (dict(enumerate(PLAIN, 1)), False)


def test_sides_settle_a_table_from_zero_whose_last_region_is_empty(matched):
    found = matched(enumerate(PAIRS), labels=(1, 2, 3))
    assert (found.by_label, found.absent) == (dict(enumerate(PAIRS[:3], 1)), ["Right Insula"])


def test_a_lookup_table_may_name_more_than_the_image_has(matched):
    found = matched(enumerate(PLAIN, 1), labels=(1, 4))
    assert (found.by_label, found.absent) == ({1: "Pole", 4: "Vermis"}, ["Insula", "Cuneus"])


def test_sides_are_judged_from_the_templates_own_midline(matched):
    assert matched(enumerate(PAIRS, 1), midline_mm=100).by_label[1] == "Left Pole"


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (enumerate(PLAIN[:2], 1), (1, 2, 3, 4), "have no name: 3, 4"),
        (enumerate(PAIRS[:2]), (1, 2, 3, 4), "count from 0.*have no name: 3, 4"),
        (enumerate(PAIRS[::-1], 1), (1, 2, 3, 4), r"other side.*Right Insula \(1\).* and 1 more"),
        (enumerate(["Pole_L", "Pole_R", "rh.Insula"], 1), (1, 2, 3), r"other side.*Insula \(3\)\."),
        (enumerate(PLAIN), (1, 2, 3), "Index 0 .* is named Pole"),
        (enumerate(PLAIN, 1), (1, 2, 3), "end at 3, but the table goes on with Vermis"),
        (enumerate(["Background", *PAIRS], 1), (1, 2, 3, 4), "other side"),
        ([(1, "Pole"), (1, "Insula")], (1,), "index 1 to both Pole and Insula"),
        ([(1.5, "Pole")], (1,), "whole number"),
        (enumerate(["Pole"] * (MAX_REGIONS + 1), 1), (1,), "over 2,000 regions"),
    ],
)
def test_a_table_that_does_not_fit_or_has_two_readings_is_refused(matched, rows, labels, message):
    with pytest.raises(InputError, match=message):
        matched(rows, labels)


def test_a_side_in_words_outranks_a_letter():
    assert region_key("Area 7 l, right") == "area_7_l_R"
