"""What all pages share: the template environment, colours, and embedding figures."""

import base64
import io
from contextlib import AbstractContextManager
from functools import cache

import jinja2
import matplotlib
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

from bids_msresponse import __version__

# Okabe and Ito's colours stay apart under the common forms of colour blindness.
BLUE, ORANGE, GREEN, SKY, VERMILION, PURPLE, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#56B4E9",
    "#D55E00",
    "#CC79A7",
    "#F0E442",
)
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#000000")
MARKERS = "osD^vP*X"
LINES = ("-", "--", "-.", ":")
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bids-msresponse",
    "text.parse_math": False,  # A dollar sign in a user's label is a dollar sign.
}


def styled() -> AbstractContextManager:
    """Return the context in which figures are drawn and saved."""
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def svg(figure: Figure) -> bytes:
    """Return a figure as SVG, with the same bytes each time."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None}, dpi=150)
    return buffer.getvalue()


def data_uri(content: bytes, kind: str = "svg+xml") -> str:
    """Return an image in the form that a page embeds."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _cell(value: object) -> str:
    if pd.isna(value):  # type: ignore[call-overload]
        return "n/a"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:z.3g}"
    return str(value)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bids_msresponse.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    return environment


def render(template: str, **values: object) -> str:
    """Fill in a template. Every value is escaped."""
    return _environment().get_template(template).render(version=__version__, **values)
