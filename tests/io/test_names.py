import pytest

from bids_msresponse.errors import InputError
from bids_msresponse.io.names import select_labels


def test_labels_keep_their_zeros_and_their_letters():
    present = ["sub-01", "sub-sub01", "sub-bus"]
    assert select_labels(["01", "sub01", "sub-bus"], present, "sub", "here") == present
    with pytest.raises(InputError, match="no sub-1"):
        select_labels(["1"], present, "sub", "here")
