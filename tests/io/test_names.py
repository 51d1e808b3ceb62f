from pathlib import Path

import pytest
from bids.layout import parse_file_entities

from bids_msresponse.errors import InputError
from bids_msresponse.io.names import entities, select_labels, suffix


def test_labels_keep_their_zeros_and_their_letters():
    present = ["sub-01", "sub-sub01", "sub-bus"]
    assert select_labels(["01", "sub01", "sub-bus"], present, "sub", "here") == present
    with pytest.raises(InputError, match="no sub-1"):
        select_labels(["1"], present, "sub", "here")


def test_entities_agree_with_pybids_and_keep_the_labels_that_it_cuts():
    path = Path("/data/sub-01_ses-2_acq-t1+c_ce-gad_rec-ND_echo-1_part-mag_T1w.nii.gz")
    reference = parse_file_entities(path)
    assert (suffix(path), reference.pop("extension")) == (reference.pop("suffix"), ".nii.gz")
    assert list(entities(path).values()) == list(reference.values())
    assert entities(Path("sub-01_acq-t1-prä_T1w.nii"))["acq"] == "t1-prä"
