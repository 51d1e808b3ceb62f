"""model.json: the primary model as plain JSON."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bids_msresponse.errors import InputError
from bids_msresponse.io.files import write_json
from bids_msresponse.settings import FORMAT_VERSION
from bids_msresponse.stats.scoring import Calibration, Model

PER_MEASURE = ("weights", "centre", "limit")


def write_model(model: Model, path: Path) -> None:
    write_json({"format_version": FORMAT_VERSION} | asdict(model), path)


def read_model(path: Path) -> Model:
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{path.name} is in a newer format. Upgrade bids-msresponse.")
        size = len(fields["measures"])
        fields |= {name: np.array(fields[name], float).reshape(size) for name in PER_MEASURE}
        for site, stored in fields["sites"].items():
            count = len(stored["acquisitions"])
            fields["sites"][site] = Calibration(
                stored["acquisitions"],
                np.array(stored["offsets"], float).reshape(count, size),
                np.array(stored["information"], float).reshape(count, count),
            )
        return Model(**fields)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a saved model ({error!r}). Give a group/model.json."
        ) from None
