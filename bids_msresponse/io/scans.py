"""What one scan's name and sidecar say of how it was made."""

import hashlib
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bids_msresponse.io.names import entities, scan_kind

PART_SEPARATOR, UNSTATED_PART = " / ", "?"
"""A sequence or a software version is written in parts, of which a sidecar may lack some."""

# These match the output of `_words`, in English and the commonest other European spellings.
_AGENT = (
    r"(contrast\w*|gad(?!get)\w*|gd|km|kontrast\w*|mdc|cm|ce|agent|inj\w*|iv|enhanced|"
    r"dotarem|clariscan|prohance|multihance|magnevist|omniscan)"
)
_NOT_CONTRAST = r"(?! ?(op|surg|proc|treat|therap|scan|sat|fossa|ictal))"
UNENHANCED = re.compile(
    rf"\b(pre|prae|prä|no|non|not|un|without|wo|w o|ohne|vor|sans|avant|sin|senza|sem|zonder) ?"
    rf"({_AGENT}|c|con)\b( {_AGENT}\b)*"
    rf"|\b(pre|prae|prä)\b{_NOT_CONTRAST}|\b(nati[vf]\w*|plain)\b|\b(without|wo|w o)$"
)
ENHANCED = re.compile(
    rf"\b(post ?)?{_AGENT}\b|\bpost ?c(on)?\b|\bpost\b{_NOT_CONTRAST}|\bt 1 (w )?c\b"
)
BOTH = re.compile(r"\b(w|with) (and |& )?(wo|w o|without)\b|\bwwo\b")
"""How an examination with scans before and after the injection is named."""
NO_AGENT = re.compile(r"(no?|non|none|false|off|0|nein|keine?s?)")
"""What stands in place of an agent's name."""

UNCORRECTED = re.compile(r"\b(nd|uncorr\w*|no ?(gdc|dis|dist ?corr\w*|grad ?warp))\b")
CORRECTED = re.compile(r"\b(gdc|dist ?corr\w*|grad ?(un)?warp\w*|unwarp\w*|rec corrected)\b")
REFORMAT_NAMES = re.compile(r"\b(reformat\w*|rfmt|rec mpr)\b")  # Alone, mpr is often MPRAGE.
REFORMAT_TYPES = {"MPR", "REFORMATTED", "PROJECTION IMAGE", "MIP"}

LONGEST_SECONDS = {"RepetitionTime": 100, "EchoTime": 1, "InversionTime": 20}
"""No anatomical sequence takes longer, so a larger number was written in milliseconds."""


def pseudonym(identifier: str) -> str:
    """Three hexadecimal digits that tell a site's few scanners apart.

    They are far too few to give a serial number back.
    """
    return hashlib.sha256(identifier.encode(errors="replace")).hexdigest()[:3]


def _words(text: str) -> str:
    """Lower-case words between spaces: `T1mpragePost+C` is `t 1 mprage post contrast`."""
    text = re.sub(r"(?i)(?<![a-z])2nd|\d ?cm\b", " ", text)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    text = re.sub(r"(mprage|mpr|spgr|bravo|tfe|t1w(?!o|ith)|flair)", r" \1 ", text)
    text = re.sub(r"\+ ?c(?![a-z])|(?<![a-z])c\+", " contrast ", text)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text))


def _enhancement(text: str) -> str | None:
    """`yes` or `no` if a label or a description says one of them, and not both."""
    words = _words(text)
    rest, negations = UNENHANCED.subn(" ", words)
    enhanced = bool(ENHANCED.search(rest))
    if BOTH.search(words) or enhanced == bool(negations):
        return None
    return "yes" if enhanced else "no"


def _agent_given(agent: str | None) -> str | None:
    """The same for a field that names the agent, where any name means `yes`."""
    if not agent or agent.casefold() in ("unknown", "na"):
        return None
    return "no" if NO_AGENT.fullmatch(agent.casefold()) else _enhancement(agent) or "yes"


def _in_parts(*parts: str | None) -> str | None:
    stated = list(parts)
    while stated and not stated[-1]:
        stated.pop()
    return PART_SEPARATOR.join(part or UNSTATED_PART for part in stated) or None


@dataclass(frozen=True, eq=False)
class Scan:
    """An image's path and its sidecars' merged content.

    A field that is absent, empty, `n/a` or of a JSON type that makes no sense for it is `None`.
    """

    path: Path
    metadata: dict

    def text(self, *keys: str) -> str | None:
        """The first of these fields that is stated. A list is joined as DICOM joins it."""
        for key in keys:
            value = self.metadata.get(key)
            items = [
                str(int(item) if isinstance(item, float) and item.is_integer() else item)
                for item in (value if isinstance(value, list) else [value])
                if isinstance(item, str | int | float)
            ]
            if (text := "\\".join(items).strip()).casefold() not in ("", "n/a", "nan"):
                return text
        return None

    def label(self, *keys: str) -> str | None:
        """`text`, fit to be shared: a long number, such as a serial, becomes its pseudonym.

        Underscores become spaces, since older versions of dcm2niix wrote the one for the other.
        """
        text = re.sub(r"\d{5,}", lambda number: f"#{pseudonym(number[0])}", self.text(*keys) or "")
        return " ".join(re.findall(r"[^\s_\\\x00-\x1f\ud800-\udfff]+", text)) or None

    def number(self, key: str) -> float | None:
        """A positive number, which may be written as text, as in `1,5 T`. Of a list, the first."""
        written = re.match(r"\d*[.,]?\d+(e[-+]?\d+)?", self.text(key) or "")
        number = float(written[0].replace(",", ".")) if written else 0
        return number if 0 < number < math.inf else None

    def milliseconds(self, key: str) -> float | None:
        """`RepetitionTime`, `EchoTime` or `InversionTime`, which BIDS gives in seconds."""
        time = self.number(key) or self.number(f"{key}Excitation")
        return time and round(time if time > LONGEST_SECONDS[key] else 1000 * time, 2)

    @cached_property
    def _image_type(self) -> set[str]:
        marks = "\\".join(self.text(key) or "" for key in ("ImageType", "ImageTypeText"))
        return {mark.strip() for mark in re.split(r"[\\,_]", marks.upper())} - {""}

    @cached_property
    def _description(self) -> str:
        # On GE scanners, ProtocolName names the whole examination.
        on_ge = re.match(r"ge\b|gems|general", _words(self.text("Manufacturer") or ""))
        return self.text("SeriesDescription", *([] if on_ge else ["ProtocolName"])) or ""

    @cached_property
    def _named_as(self) -> str:
        """The words of the file's name and of the series description."""
        return f"{_words(scan_kind(self.path))} | {_words(self._description)}"

    @cached_property
    def contrast_agent(self) -> str:
        """`yes`, `no` or `unknown`, from the most specific source that says.

        In order: `ce-`, the other entities, the series description and `ContrastBolus*`, which
        scanners also fill in before the injection. `ProcedureStepDescription` is not read: it
        describes the examination, and would split the plain scans of one protocol in two.
        """
        named = entities(self.path)
        dose = self.number("ContrastBolusVolume") or self.number("ContrastBolusTotalDose")
        return (
            _agent_given(named.get("ce"))
            or _enhancement(" ".join(named.get(key, "") for key in ("acq", "rec", "desc")))
            or _enhancement(self._description)
            or _agent_given(self.text("ContrastBolusIngredient", "ContrastBolusAgent"))
            or ("yes" if dose else "unknown")
        )

    @cached_property
    def gradient_correction(self) -> str:
        """`no`, `2d`, `3d`, `yes` (corrected in a way that is not stated) or `unknown`."""
        flag = (self.text("NonlinearGradientCorrection") or "").casefold()
        if flag in ("false", "no", "0") or UNCORRECTED.search(_words(scan_kind(self.path))):
            return "no"
        for dimensions in "32":  # A scan corrected in 3D carries both marks.
            if f"DIS{dimensions}D" in self._image_type or f"dis {dimensions} d" in self._named_as:
                return f"{dimensions}d"
        if flag in ("true", "yes", "1"):
            return "yes"
        if UNCORRECTED.search(self._named_as):
            return "no"
        if CORRECTED.search(self._named_as):
            return "yes"
        # Siemens marks every correction beside NORM, but some routes of export drop the ND.
        on_siemens = "siemens" in (self.text("Manufacturer") or "").casefold()
        unmarked = on_siemens and "NORM" in self._image_type
        return "no" if unmarked or "ND" in self._image_type else "unknown"

    @cached_property
    def is_reformat(self) -> bool:
        """Whether it was resampled from another series.

        Correcting distortion and averaging echoes also mark a scan as derived, and do not count.
        """
        marks = self._image_type
        derived = "DERIVED" in marks and not marks & {"DIS2D", "DIS3D", "MEAN"}
        return bool(derived or marks & REFORMAT_TYPES or REFORMAT_NAMES.search(self._named_as))

    @property
    def echo(self) -> int:
        """The echo's number, or 0 for the only echo or an average of all."""
        label = entities(self.path).get("echo", "")
        return int(label if label.isdecimal() else self.number("EchoNumber") or 0)

    @property
    def software(self) -> str | None:
        """The version. Philips's patch level is a second part, because reformats omit it."""
        version = self.label("SoftwareVersions") or ""
        patched = re.fullmatch(r"(\d+(?:\.\d+)+) (\1\.\d+.*)", version)
        return _in_parts(*patched.groups()) if patched else version or None

    @property
    def sequence(self) -> str | None:
        """The pulse sequence, as in `2D / SE / original / sagittal / SP / se2d1 / se`.

        The parts are 2D or 3D, DICOM's scanning sequence, the processing, a 2D scan's plane,
        DICOM's sequence variant, and the maker's two names for the sequence. Series descriptions
        are left out: they vary within a protocol, and are free text.
        """
        dimensions = (self.text("MRAcquisitionType") or "").upper()
        processing = "reformat" if self.is_reformat else "original" if self._image_type else None
        return _in_parts(
            dimensions if dimensions in ("2D", "3D") else None,
            self._codes("ScanningSequence"),
            f"{processing} normalised" if "NORM" in self._image_type else processing,
            self._plane() if dimensions == "2D" else None,
            self._codes("SequenceVariant"),
            self._makers_name("SequenceName", "PulseSequenceName"),
            self._makers_name("PulseSequenceDetails"),
        )

    def _codes(self, key: str) -> str | None:
        """DICOM's codes in one order, without oversampling, which operators set for each head."""
        codes = set((self.label(key) or "").upper().replace(",", " ").split())
        return " ".join(sorted(codes - {"OSP"})) or ("NONE" if codes else None)

    def _makers_name(self, *keys: str) -> str | None:
        """A research sequence's path can name its author, so that becomes a pseudonym."""
        name = (self.label(*keys) or "").removeprefix("%SiemensSeq% ").lstrip("*")
        is_plain = re.fullmatch(r"[A-Za-z0-9 -]{0,16}", name)  # DICOM's limit for such a name.
        return (name or None) if is_plain else f"#{pseudonym(name)}"

    def _plane(self) -> str | None:
        with suppress(ValueError):
            cosines = (self.text("ImageOrientationPatientDICOM") or "").split("\\")
            rows, columns = np.array(cosines, float).reshape(2, 3)
            return ("sagittal", "coronal", "axial")[np.abs(np.cross(rows, columns)).argmax()]
        return None
