"""Where the files that ship with the package are. `resources` loads them."""

from importlib.metadata import distribution
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
RESOURCES = PACKAGE / "resources"
# nilearn carries the template. Importing it, to ask for the path, would take a second.
TEMPLATE_FILE = Path(
    str(distribution("nilearn").locate_file("nilearn/datasets/data")),
    "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz",
)
