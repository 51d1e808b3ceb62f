"""The sets of measures that models are fitted to, under the names that the tables give them."""

import numpy as np

GLOBAL_SETS = {
    "brain_volume": "brain_ml",
    "lesion_count": "lesion_count",
    "lesion_volume": "lesion_ml",
}
"""The conventional end points, each a set of one measure."""
REGIONAL_SETS = {"regional_atrophy": "vol_", "regional_disconnection": "disc_"}
"""With the prefix of their measures."""
LOW, HIGH = "best_low_dimensional", "best_high_dimensional"
JOINT = "joint"
PREDICTORS = (*GLOBAL_SETS, LOW, *REGIONAL_SETS, HIGH, JOINT)
"""In the order of the paper's Table 1."""


def predictor_sets(names: list[str]) -> dict[str, np.ndarray]:
    """Return the positions in `names` of each set that these measures can fill.

    `global` is the conventional end points together. `JOINT` is all regional measures or, if there
    are none, the global ones, or failing those the new lesions.
    """
    sets = {label: [names.index(name)] for label, name in GLOBAL_SETS.items() if name in names}
    sets["global"] = [columns[0] for columns in sets.values()]
    for label, prefix in REGIONAL_SETS.items():
        sets[label] = [column for column, name in enumerate(names) if name.startswith(prefix)]
    regional = [column for label in REGIONAL_SETS for column in sets[label]]
    sets[JOINT] = regional or sets["global"] or list(range(len(names)))
    return {label: np.array(columns) for label, columns in sets.items() if columns}
