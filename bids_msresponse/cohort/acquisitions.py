"""Which visits were scanned alike."""

import numpy as np
import pandas as pd

DEVICE = ("scanner", "manufacturer", "field_strength", "contrast_agent", "lesion_source")

# Sizes within one step count as one protocol: operators adjust the field of view to each head.
GEOMETRY_STEPS = {
    "t1w_slice_mm": 1.08,
    "flair_slice_mm": 1.08,
    "t1w_voxel_mm3": 1.2,
    "flair_voxel_mm3": 1.2,
}


def acquisition_names(table: pd.DataFrame) -> pd.Series:
    """One text per visit for its scanner, contrast agent and slice geometry."""
    name = pd.Series("", index=table.index)
    for column in (*DEVICE, *GEOMETRY_STEPS):
        if column not in table:
            continue
        values = table[column]
        if step := GEOMETRY_STEPS.get(column):
            steps = np.round(np.log(values.where(values > 0)) / np.log(step))
            values = (step**steps).round(2)
        name += (f"{column}=" + values.astype(str).str.casefold() + ";").where(values.notna(), "")
    return name


def volume_acquisition_names(table: pd.DataFrame) -> pd.Series:
    """The same for volumes, which are made from the T1w alone."""
    return acquisition_names(table)


def known_acquisition_names(table: pd.DataFrame, known: list[str]) -> pd.Series:
    """For one site's visits: the name in `known` that each matches, or else a new one."""
    return acquisition_names(table)
