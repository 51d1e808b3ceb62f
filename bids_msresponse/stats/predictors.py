"""The sets of measures that models are fitted to."""

import numpy as np

GLOBAL_SETS = {
    "brain_volume": "brain_ml",
    "lesion_count": "lesion_count",
    "lesion_volume": "lesion_ml",
}


def predictor_sets(names: list[str]) -> dict[str, np.ndarray]:
    """The columns of each predictor set that these measures can fill."""
    sets = {label: [names.index(n)] for label, n in GLOBAL_SETS.items() if n in names}
    sets["global"] = [columns[0] for columns in sets.values()]
    sets["regional_atrophy"] = [i for i, n in enumerate(names) if n.startswith("vol_")]
    sets["regional_disconnection"] = [i for i, n in enumerate(names) if n.startswith("disc_")]
    sets["joint"] = sets["regional_atrophy"] + sets["regional_disconnection"] or sets["global"]
    return {label: np.array(columns) for label, columns in sets.items() if columns}
