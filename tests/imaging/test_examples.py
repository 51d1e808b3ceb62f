import doctest
import importlib
import pkgutil

from bids_msresponse import imaging


def test_the_examples_in_docstrings_run():
    names = [module.name for module in pkgutil.iter_modules(imaging.__path__, "imaging.")]
    modules = [importlib.import_module(f"bids_msresponse.{n}") for n in [*names, "io.atlas_names"]]
    failed, attempted = map(sum, zip(*map(doctest.testmod, modules), strict=True))
    assert attempted and not failed
