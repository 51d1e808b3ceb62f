"""What a patient's page shows of the scans. It is stored, to remake the page without them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Pictures:
    """One visit's pictures, as data URIs."""

    checks: dict[str, str] = field(default_factory=dict)
    """What was measured, drawn on the scans, by caption."""
    aligned: dict[str, str] = field(default_factory=dict)
    """The bare scans, by contrast, on the same slices at every visit."""
    new_lesions: list[tuple[str, str]] = field(default_factory=list)
    """The caption and the picture of each, the largest first."""
    new_since: str | None = None
    """The name of the visit that they are new since."""


@dataclass(frozen=True)
class VisitView:
    """What the page shows of one visit, beside its row of the table."""

    name: str
    files: list[str]
    failure: str | None
    pictures: Pictures = field(default_factory=Pictures)
