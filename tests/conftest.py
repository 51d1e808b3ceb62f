import pytest

from bids_msresponse.simulate.dataset import template_phantom


@pytest.fixture(scope="session")
def phantom():
    return template_phantom()
