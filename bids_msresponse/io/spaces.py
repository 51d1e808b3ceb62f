"""The templates that outputs can be written in, and the way from each to the default one."""

from dataclasses import dataclass
from functools import cache

from bids_msresponse.imaging.nonrigid import Deformation, compose, to_default_space
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.io import resources
from bids_msresponse.io.archive import template_files
from bids_msresponse.io.images import read_grid, read_volume
from bids_msresponse.io.shipped import TEMPLATE_FILE
from bids_msresponse.settings import DEFAULT_SPACE


@dataclass(frozen=True, eq=False)
class Space:
    """A template, on whose grid outputs can be written."""

    name: str
    grid: Grid
    to_default: Deformation | None = None
    """From its points to those of the default template; None if it is that template."""

    def starting_here(self, from_default: Volume) -> Volume:
        """A warp that starts at the default template's points, made to start at this one's."""
        return compose(self.to_default.forward, from_default) if self.to_default else from_default


@cache
def load_space(name: str) -> Space:
    """The default template, or one from TemplateFlow, which is registered to the default."""
    if name == DEFAULT_SPACE:
        return Space(name, read_grid(TEMPLATE_FILE))
    head, mask = template_files(name)
    t1w = read_volume(head)
    brain = t1w.with_data(t1w.data * (resample(read_volume(mask), t1w.grid).data > 0.5))
    return Space(name, read_grid(head), to_default_space(brain, resources.template()))
