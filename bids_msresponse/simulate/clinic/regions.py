"""The regions that a synthetic clinic measures: their sizes, rates of loss, noise and offsets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_msresponse.cohort.measures import unsided
from bids_msresponse.io.shipped import RESOURCES

YEARLY_LOSS = {
    "ventricle": -0.025,
    "thalamus": 0.012,
    "caudate|putamen|pallidum|accumbens|hippocampus|amygdala": 0.008,
    "white_matter|stem|ventral_?d": 0.003,
}
"""By a pattern in the region's name. Deep grey matter goes fastest in MS, and ventricles grow."""
CORTICAL_LOSS, BRAIN_LOSS = 0.005, 0.005
SHARED_NOISE, LOBAR_NOISE, OWN_NOISE = 0.006, 0.004, 0.011
"""Standard deviations that give a rescan difference of about 1% a region, as 6 mm scans have."""
LOBES, SAMPLES = 6, 2000


@dataclass(frozen=True, eq=False)
class Regions:
    """A set of regions, and what scanners do to them.

    Attributes
    ----------
    names : list of str
        As in the columns `vol_<name>`.
    noise, offsets : (sample, region + 1) arrays
        Errors in the logarithm of each region's volume, and last of the brain's. A visit's noise
        and a scanner's offset are drawn from these rows, which may come from real rescans.
    """

    names: list[str]
    noise: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of_atlas(cls, pairs: int | None = None) -> "Regions":
        """Take the built-in atlas's regions, or only its first `pairs` with both their sides."""
        keys = pd.read_csv(RESOURCES / "atlas.tsv", sep="\t")["key"].dropna()
        pair = pd.factorize(keys.map(unsided))[0]
        kept = pair < (pairs or len(pair))
        names, pair, rng = keys[kept].tolist(), pair[kept], np.random.default_rng(0)

        def errors() -> np.ndarray:
            shared = SHARED_NOISE * rng.standard_normal((SAMPLES, 1))
            lobar = LOBAR_NOISE * rng.standard_normal((SAMPLES, LOBES))
            own = OWN_NOISE * rng.standard_normal((SAMPLES, len(names)))
            own *= rng.uniform(0.6, 1.4, pair.max() + 1)[pair]
            brain = shared + lobar.mean(axis=1, keepdims=True)
            return np.hstack([shared + lobar[:, pair % LOBES] + own, brain])

        return cls(names, errors(), 1.5 * errors())

    @property
    def fluid(self) -> np.ndarray:
        """(region,): whether it is a ventricle."""
        return pd.Series(self.names).str.contains("ventricle").to_numpy()

    @property
    def yearly_loss(self) -> np.ndarray:
        """(region + 1,): a typical patient's loss a year, in each region and last in the brain."""
        names = pd.Series(self.names)
        matches = [names.str.contains(pattern).to_numpy() for pattern in YEARLY_LOSS]
        return np.append(np.select(matches, list(YEARLY_LOSS.values()), CORTICAL_LOSS), BRAIN_LOSS)
