"""One style for every figure, and the kinds of plot that several sections draw."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from markupsafe import Markup
from matplotlib.colors import LogNorm, Normalize

from phyloq.core.arrays import Floats
from phyloq.report.blocks import Figure

INK, FAINT, ACCENT, ALERT = "#27313b", "#9aa4ae", "#2a78b5", "#cf3f45"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    # Room is measured in the first, which comes with matplotlib and is wider than the others.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    **dict.fromkeys(("xtick.color", "ytick.color"), FAINT),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
}
_LETTER = 0.075
"""Inches."""


@contextmanager
def style() -> Iterator[None]:
    """Every figure is made and finished inside this, whatever the user's own matplotlib settings."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")  # The browser, not matplotlib, draws the letters.
        yield


def canvas(width: float, height: float, *grid: int, **options: Any) -> Any:
    """The axes of a new figure, of a size in inches."""
    return matplotlib.figure.Figure((width, height), layout="constrained").subplots(*grid, **options)


def finish(axes: Any, name: str, caption: str) -> Figure:
    stream = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": name}):
        axes.figure.savefig(stream, format="svg", metadata=metadata, dpi=150)
    svg = stream.getvalue()
    svg = re.sub(
        r'"([\d.]+)pt"', lambda size: f'"{1.2 * float(size[1]):.0f}"', svg[svg.index("<svg") :], count=2
    )
    return Figure(name, Markup(svg), caption)


def short(label: str, limit: int = 32) -> str:
    label = " ".join(label.split())
    return label if len(label) <= limit else label[: limit // 2] + "…" + label[1 - limit // 2 :]


def _room(labels: Sequence[str]) -> float:
    return _LETTER * max(map(len, labels))


def heat_map(
    matrix: Floats, labels: Sequence[str], rows: str, columns: str, scale: str, signed: bool = False
) -> Any:
    """NaN is left blank. Unsigned values that span orders of magnitude get a logarithmic scale."""
    size, labels = len(labels), [short(label, 24) for label in labels]
    side = float(np.clip(0.2 * size, min(0.55 * size + 0.6, 3.2), 8))
    turned = _room(labels) > 0.85 * side / size
    axes = canvas(side + _room(labels) + 1.5, side + (_room(labels) if turned else 0) + 0.55)
    largest = float(np.nanmax(np.abs(matrix), initial=0)) or 1.0
    is_flat = np.nanmin(matrix, initial=largest) > 0.99 * largest
    norm = Normalize(-largest, largest) if signed else Normalize(0, largest * (1 + is_flat))
    if logarithmic := not signed and np.nanmedian(matrix) < largest / 20 and size > 3:
        norm = LogNorm(largest / 1000, largest)
    options = {"cmap": "RdBu_r" if signed else "YlGnBu", "norm": norm}
    shown = matrix.clip(largest / 1000) if logarithmic else matrix
    if size <= 30:
        edges = np.arange(size + 1) - 0.5
        cells = axes.pcolormesh(edges, edges, shown, edgecolors="white", linewidth=0.5, **options)
        axes.invert_yaxis()
    else:
        cells = axes.imshow(shown, aspect="auto", interpolation="none", **options)
    for (row, column), value in np.ndenumerate(matrix) if size <= 6 else ():
        if not np.isnan(value):
            dark = sum(cells.to_rgba(shown[row, column])[:3]) < 1.5
            digits = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.2g}"
            digits = "0" if abs(value) < 1e-6 * largest else digits
            axes.text(column, row, digits, ha="center", va="center", size=7, color="white" if dark else INK)
    step, font = -(-size // 80), min(9, 55 * side / min(size, 80))
    axes.set_xticks(range(0, size, step), labels[::step], rotation=90 * turned, size=font)
    axes.set_yticks(range(0, size, step), labels[::step], size=font)
    axes.set(ylabel=rows, xlabel=columns)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    bar = axes.figure.colorbar(cells, label=scale, shrink=min(1, 3 / side), aspect=18, format="%g")
    bar.minorticks_off()
    bar.outline.set_visible(False)
    return axes


def ranked(labels: Sequence[str], scale: str, width: float = 3.2) -> Any:
    """Axes with a labelled row for each item, the first on top."""
    labels = [short(label, 70) for label in labels]
    axes = canvas(width + _room(labels), 0.21 * len(labels) + 0.7)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel=scale)
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e8ebee")
    axes.set_axisbelow(True)
    return axes


def bars(labels: Sequence[str], values: Any, scale: str, colours: Any = ACCENT) -> Any:
    axes = ranked(labels, scale)
    axes.barh(range(len(labels)), values, 0.7, color=colours)
    return axes
