"""Figures as PNG, PDF and TensorBoard images."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from lit_hallu.files import write_bytes
from lit_hallu.reporting.tables.table import write_csv as write_csv

Table = Sequence[Mapping[str, Any]]

# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#777777"
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a model's "$" stays text
}


def panels(count: int, height: float = 2.6, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure with a row of panels, as wide as a two-column page."""
    figure = Figure(figsize=(7, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def where(table: Iterable[Mapping[str, Any]], **wanted: Any) -> list[Mapping[str, Any]]:
    return [row for row in table if all(row[key] == value for key, value in wanted.items())]


def band(axes: Axes, rows: Table, x: str, color: str, label: str | None = None, **style: Any) -> None:
    """The rows' values as a line, and their intervals as a band."""
    places = [row[x] for row in rows]
    value, low, high = (np.array([row[key] for row in rows], dtype=float) for key in ("value", "low", "high"))
    axes.plot(places, value, color=color, label=label, linewidth=1.2, **style)
    axes.fill_between(places, low, high, color=color, alpha=0.13, linewidth=0)


def save(figure: Figure, path: Path, writer: Any = None) -> None:
    """Writes PDF and PNG at `path`, which has no suffix, and logs the image if there is a TensorBoard writer."""
    for kind in ("pdf", "png"):
        file = io.BytesIO()
        with matplotlib.rc_context(STYLE):
            figure.savefig(file, format=kind, dpi=200)
        write_bytes(path.with_suffix(f".{kind}"), file.getvalue())
    if writer:
        writer.add_image(f"figures/{path.name}", np.array(Image.open(file).convert("RGB")), 0, dataformats="HWC")
