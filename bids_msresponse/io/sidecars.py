"""A dataset's JSON sidecars, and the cohort table's columns that come from them."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from bids_msresponse.errors import InputError
from bids_msresponse.io.names import SUFFIXES, anatomical_images, list_participants, suffix
from bids_msresponse.io.scans import PART_SEPARATOR, Scan, pseudonym

PLACEHOLDER = re.compile(
    r"[^1-9]*((?<!c)anon|remov|delet|redact|de.?ident|unknown|hidden|masked|dummy|blank|empty"
    r"|withheld|not.?(avail|spec|set))[^1-9]*"
    r"|\W*(none|null|na|false|(device.?)?serial.?(number)?|station.?name)\W*|[\W_0x]*|9{4,}",
    re.IGNORECASE,
)
"""What anonymisers write for every serial number or station alike. `ANON12` names one device."""
SAMPLED_PATIENTS = 200  # Enough to meet a site's scanners, and read in under a second.

Value = TypeVar("Value")
Devices = dict[tuple[str | None, str | None], set[str]]
"""The serial numbers (else stations) seen for a model and a station, or for any station: `None`."""


def _first(values: Iterable[Value | None]) -> Value | None:
    return next(filter(None, values), None)


def _identifier(scans: list[Scan], key: str) -> str | None:
    stated = filter(None, (scan.text(key) for scan in scans))
    return next((text for text in stated if not PLACEHOLDER.fullmatch(text)), None)


def _device(scans: list[Scan]) -> tuple[str | None, str | None, str | None]:
    """The model, the serial number and the station, each from the first scan that gives it."""
    model = _first(scan.label("ManufacturersModelName") for scan in scans)
    return model, _identifier(scans, "DeviceSerialNumber"), _identifier(scans, "StationName")


def _software(scans: list[Scan]) -> str | None:
    """The first scan's version, with the patch level if only another scan gives that."""
    first, *others = [scan.software for scan in scans if scan.software] or [""]
    return next((v for v in others if v.startswith(first + PART_SEPARATOR)), first) or None


class Sidecars:
    """Reads the sidecars of single scans, by BIDS's inheritance principle.

    pybids is not used for this. It has to index first, which took 3.9 s for 100 patients against
    0.1 s here, and the whole index fails on one sidecar that is broken, starts with a byte order
    mark, or holds `"run": 1` beside `run-01`.

    Parameters
    ----------
    root
        The dataset's folder. Keep one instance for all of its visits: listings are cached.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listing = cache(self._list)
        self._own_devices = cache(lambda participant: self._devices([participant]))

    def _list(self, folder: Path) -> list[tuple[set[str], Path]]:
        """A folder's sidecars with the parts of their names, the most general first."""
        named = [(set(path.stem.split("_")), path) for path in sorted(folder.glob("*.json"))]
        return sorted(named, key=lambda sidecar: len(sidecar[0]))

    def read(self, image: Path) -> Scan:
        """An image with the content of every sidecar that applies to it; the nearest wins.

        Raises
        ------
        InputError
            If one of them is not a JSON object.
        """
        parts = set(image.name.split(".nii")[0].split("_"))
        merged: dict = {}
        for folder in reversed(image.relative_to(self.root).parents):
            for own_parts, path in self._listing(self.root / folder):
                if own_parts <= parts and suffix(image) in own_parts:
                    try:
                        merged |= {**json.loads(path.read_bytes().decode("utf-8-sig", "replace"))}
                    except (OSError, ValueError, TypeError, RecursionError) as error:
                        raise InputError(
                            f"{path} is not a valid sidecar ({error}). Correct it."
                        ) from None
        return Scan(image, merged)

    def scanner(self, scans: list[Path]) -> dict[str, str | float | None]:
        """A visit's columns of the cohort table that describe its acquisition.

        Parameters
        ----------
        scans
            The visit's scans, the T1w first if there is one. On the scanner, the first
            has the last word; on the contrast agent, the only one.

        Returns
        -------
        dict
            `scanner`, `manufacturer`, `field_strength`, `software` and `contrast_agent`; and for
            each scan, prefixed with its contrast, `sequence`, `tr_ms`, `te_ms`, `ti_ms`,
            `flip_degrees`, `gradient_correction` and `coil`. `None` is not stated. No value holds
            a serial number, a station's name or a description.
        """
        read = [self.read(path) for path in scans]
        columns: dict[str, str | float | None] = {
            "scanner": self._label(read),
            "manufacturer": _first(s.label("Manufacturer") for s in read),
            "field_strength": _first(s.number("MagneticFieldStrength") for s in read),
            "software": _software(read),
            "contrast_agent": read[0].contrast_agent,
        }
        for scan in read:
            prefix = SUFFIXES[suffix(scan.path)]
            columns |= {
                f"{prefix}_sequence": scan.sequence,
                f"{prefix}_tr_ms": scan.milliseconds("RepetitionTime"),
                f"{prefix}_te_ms": scan.milliseconds("EchoTime"),
                f"{prefix}_ti_ms": scan.milliseconds("InversionTime"),
                f"{prefix}_flip_degrees": scan.number("FlipAngle"),
                f"{prefix}_gradient_correction": scan.gradient_correction,
                f"{prefix}_coil": scan.label("ReceiveCoilName", "CoilString"),
            }
        return columns

    def _label(self, scans: list[Scan]) -> str | None:
        """The model and a pseudonym of the device, as in `Aera #4f1`.

        A visit without a serial number takes the only one that its model and station have in the
        patient's other visits, or else in the dataset. Failing that, the station stands for it.
        """
        model, device, station = _device(scans)
        if not device and (model or station):
            participant = scans[0].path.relative_to(self.root).parts[0]
            seen = self._own_devices(participant).get((model, station))
            seen = seen or self._sampled_devices.get((model, station)) or set()
            device = min(seen) if len(seen) == 1 else station
        return " ".join(filter(None, (model, device and f"#{pseudonym(device)}"))) or None

    @cached_property
    def _sampled_devices(self) -> Devices:
        """From an even sample of the patients, so that a job for one does not read thousands."""
        participants = list_participants(self.root)
        return self._devices(participants[:: math.ceil(len(participants) / SAMPLED_PATIENTS) or 1])

    def _devices(self, participants: list[str]) -> Devices:
        devices: Devices = defaultdict(set)
        stations = set()
        for image in (i for name in participants for i in anatomical_images(self.root / name)):
            if suffix(image) not in SUFFIXES:
                continue
            with suppress(InputError):  # A broken sidecar is reported with its own visit.
                model, serial, station = _device([self.read(image)])
                if serial:
                    devices[model, station].add(serial)
                    devices[model, None].add(serial)
                elif station:
                    stations.add((model, station))
        for model, station in stations - devices.keys():
            devices[model, None].add(station)
        return devices
