"""The contrasts that are measured, and what tells them apart."""

from typing import NamedTuple


class Contrast(NamedTuple):
    """How one kind of scan shows the brain."""

    title: str
    levels: tuple[float, float, float]
    """Of fluid, cortex and white matter, roughly. They give the template this contrast."""
    shows_lesions: bool

    @property
    def bright_fluid(self) -> bool:
        """Whether fluid is brighter than white matter."""
        return self.levels[0] > self.levels[2]


T1W, FLAIR, T2W, PDW = "t1w", "flair", "t2w", "pdw"
CONTRASTS = {
    T1W: Contrast("T1w", (0.3, 0.65, 0.88), shows_lesions=False),
    FLAIR: Contrast("FLAIR", (0.1, 1.0, 0.85), shows_lesions=True),
    T2W: Contrast("T2w", (1.6, 0.95, 0.7), shows_lesions=True),
    PDW: Contrast("PDw", (1.1, 1.0, 0.8), shows_lesions=True),
}
"""In the order of preference. A T1w after gadolinium, and MP2RAGE's UNIT1, count as T1w."""


def is_spare(contrast: str, first: str) -> bool:
    """Whether a visit goes on without this scan if it is unfit: a T2w or PDw beside a better one.

    Hospitals store the orbits, the spine and other short slabs under those names.
    """
    return contrast not in (first, T1W, FLAIR)
