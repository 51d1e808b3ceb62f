"""What the JSON sidecars say of a visit's scanner."""

import json
from pathlib import Path

from bids_msresponse.cohort.reading import pseudonym
from bids_msresponse.errors import InputError
from bids_msresponse.io.names import entities


class Sidecars:
    """Resolves BIDS inheritance for single scans, which needs no index of the dataset."""

    def __init__(self, root: Path) -> None:
        self.root, self._at_root = root, sorted(root.glob("*.json"))

    def metadata(self, scan: Path) -> dict:
        suffix, named = scan.name.split(".")[0].split("_")[-1], entities(scan).items()
        folders = [self.root / parent for parent in scan.relative_to(self.root).parents[:-1]]
        merged: dict = {}
        for level in (self._at_root, *(sorted(f.glob("*.json")) for f in reversed(folders))):
            for path in sorted(level, key=lambda p: len(entities(p))):
                applies = path.stem.split("_")[-1] == suffix and entities(path).items() <= named
                if applies and not path.name.startswith("."):
                    try:
                        merged |= json.loads(path.read_bytes().decode("utf-8-sig", "replace"))
                    except (OSError, ValueError, TypeError) as error:
                        raise InputError(
                            f"{path} is not a valid sidecar ({error}). Correct it."
                        ) from None
        return merged

    def scanner(self, scans: list[Path]) -> dict:
        """Cohort table columns for a visit's scans, of which the first has the last word."""
        first, *others = map(self.metadata, scans)
        said = {
            k: v
            for metadata in (*others, first)
            for k, v in metadata.items()
            if v not in ("", "n/a", None)
        }
        device = said.get("DeviceSerialNumber") or said.get("StationName")
        parts = said.get("ManufacturersModelName"), device and f"#{pseudonym(str(device))}"
        agent = (
            first.get("ContrastBolusIngredient")
            or first.get("ContrastBolusAgent")
            or entities(scans[0]).get("ce")
        )
        return {
            "scanner": " ".join(str(part) for part in parts if part) or None,
            "manufacturer": said.get("Manufacturer"),
            "field_strength": said.get("MagneticFieldStrength"),
            "contrast_agent": "no" if str(agent).casefold() in ("none", "no", "n/a") else "yes",
        }
