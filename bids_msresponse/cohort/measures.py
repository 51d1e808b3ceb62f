"""The measures in a cohort table, and the scale on which each changes linearly with time."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

LESION_FLOOR_ML = 0.1  # Keeps the logarithm finite for a patient without lesions.
FLUID = re.compile(r"ventricle|lat_?vent|csf")


def is_measure(column: str) -> bool:
    return column in ("brain_ml", "lesion_count", "lesion_ml") or column.startswith(
        ("vol_", "disc_")
    )


def is_volume(name: str) -> bool:
    return name == "brain_ml" or name.startswith("vol_")


def is_logarithmic(name: str) -> bool:
    return is_volume(name) or name == "lesion_ml"


def unsided(name: str) -> str:
    return re.sub(r"_[LR]$", "", name)


def benefit_sign(name: str) -> int:
    """+1 where a higher rate means less damage: tissue, but not fluid, lesions or disconnection."""
    return 1 if is_volume(name) and not FLUID.search(name) else -1


@dataclass(frozen=True, eq=False)
class Measures:
    """Visits by measures, NaN where missing."""

    names: list[str]
    values: np.ndarray

    def sides(self) -> tuple[list[str], np.ndarray]:
        """The regions, and which measures (rows) belong to each (columns)."""
        region, names = pd.factorize(np.array([unsided(name) for name in self.names]))
        return names.tolist(), np.eye(len(names))[region]

    def merged(self) -> "Measures":
        """Left and right averaged. A visit that lacks either side lacks the region."""
        names, member = self.sides()
        missing = np.isnan(self.values)
        mean = np.where(missing, 0, self.values) @ (member / member.sum(axis=0))
        mean[missing @ member > 0] = np.nan
        return Measures(names, mean)


def intracranial_ml(table: pd.DataFrame) -> np.ndarray:
    """Each visit's divisor. A gap takes the patient's median, so it cannot make a step."""
    if "icv_ml" not in table:
        return np.ones(len(table))
    icv = table["icv_ml"].where(table["icv_ml"] > 0)
    usual = icv.groupby([table["site"], table["participant_id"]]).transform("median")
    return icv.fillna(usual).fillna(1.0).to_numpy(float)


def linearised(table: pd.DataFrame) -> Measures:
    """Log volumes over intracranial volume; disconnection and lesion count as they are."""
    names = sorted(c for c in table.columns if is_measure(c) and table[c].notna().any())
    values = table[names].to_numpy(float, copy=True)
    if "lesion_ml" in names:
        values[:, names.index("lesion_ml")] += LESION_FLOOR_ML
    logged = [is_logarithmic(name) for name in names]
    volumes = values[:, logged]
    values[:, logged] = np.log(np.where(volumes > 0, volumes, np.nan))
    values[:, logged] -= np.log(intracranial_ml(table))[:, None]
    present = np.isfinite(values).any(axis=0)
    return Measures([n for n, kept in zip(names, present, strict=True) if kept], values[:, present])
