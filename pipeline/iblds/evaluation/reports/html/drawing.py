"""Gives the report's charts one style, and turns each into an SVG image."""

import io
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

# The palette of Okabe and Ito, which people with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#767f8a"
WIDE, HALF = 9.0, 4.4
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1.2}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "iblds",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
}


def image_of(draw: Callable[[Figure], None], width: float, height: float) -> str:
    """Returns a data URL. A notebook's own style settings do not reach the chart."""
    with matplotlib.style.context(["default", _STYLE]):
        draw(figure := Figure(figsize=(width, height), layout="constrained"))
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg := io.BytesIO(), format="svg", metadata=metadata)
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def legend_above(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0, borderaxespad=0.3)


def show_percent(axes: Axes, sides: str) -> None:
    for side in sides:
        formatter = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")
        getattr(axes, f"{side}axis").set_major_formatter(formatter)
