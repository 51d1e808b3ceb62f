import pytest

from bids_msresponse.simulate.dataset import template_phantom

WORKERS = 2


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """The whole suite runs in two processes, unless `-n` says otherwise. A part runs in one."""
    if not config.pluginmanager.hasplugin("xdist"):
        return
    option = config.option
    if hasattr(config, "workerinput"):
        option.loadgroup = True
    elif option.numprocesses or (option.numprocesses is None and not option.file_or_dir):
        option.numprocesses, option.dist = option.numprocesses or WORKERS, "loadgroup"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a fixture share a process, so that no scan is measured twice."""
    for item in items if hasattr(config, "workerinput") else ():
        group = "processed" if "processed" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def phantom():
    return template_phantom()
