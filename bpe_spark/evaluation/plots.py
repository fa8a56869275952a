"""Draw each shape of chart with matplotlib, as SVG to put inside a page.

Each is as wide as a phone, and a wider screen sets several side by side. Text stays text, so the
browser finds the glyphs that matplotlib's own font lacks. There is a series for each tokenizer.
"""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from rich.cells import cell_len

from bpe_spark.evaluation.labels import compact, shortened

Format = Callable[[float], str]
Points = Sequence[tuple[float, float]]

_COLOURS = ("#2563c9", "#e0701a", "#14917a", "#b03fa0", "#c9a100", "#5b6472", "#d13b4f", "#3aa7d9")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_INK, _MUTED, _GRID = "#1d2430", "#5d6675", "#e4e7ec"
# In points, which the page shows as about a pixel each.
_WIDTH, _ROW, _AXIS, _WIDEST_LABEL = 340, 21, 24, 130
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 12,
    "axes.edgecolor": _GRID,
    "axes.labelcolor": _MUTED,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    "xtick.major.pad": 6,
    "ytick.major.pad": 9,
    **{f"{axis}tick.color": _MUTED for axis in "xy"},
}


def colour_of(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def sign_of(series: int) -> str:
    """Return the character that shows a series' marker in a legend."""
    return list(_MARKERS.values())[series % len(_MARKERS)]


@contextmanager
def drawing() -> Iterator[None]:
    """Apply the charts' style while drawing, whatever the user's matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def dot_plot(
    labels: Sequence[str],
    series: Sequence[Sequence[float | None]],
    tick: Format,
    reference: float | None = None,
) -> str:
    """Draw a row for each label, with a dot for each series, and a line at `reference`."""
    axes = _row_axes(labels, tick, 1.05 * max((v for line in series for v in line if v), default=1))
    for row, values in enumerate(zip(*series, strict=True)):
        if known := [value for value in values if value is not None]:
            axes.plot([min(known), max(known)], [row, row], color="#c5cad3", linewidth=1.5)
    for index, line in enumerate(series):
        rows = [row for row, value in enumerate(line) if value is not None]
        values = tuple(line[row] for row in rows)
        axes.plot(values, rows, linestyle="", markersize=8.5, clip_on=False, **_series_style(index))
    if reference is not None:
        axes.axvline(reference, color=_MUTED, linewidth=1, linestyle=(0, (3, 2)), zorder=1)
    return _svg(axes)


def bars(labels: Sequence[str], values: Sequence[float], tick: Format) -> str:
    """Draw a bar for each series."""
    axes = _row_axes(labels, tick, 1.3 * max(values) or 1, tallest_row=40)
    rows = range(len(values))
    drawn = axes.barh(rows, values, 0.62, color=list(map(colour_of, rows)))
    axes.bar_label(drawn, [tick(float(f"{value:.3g}")) for value in values], padding=5, color=_INK)
    return _svg(axes)


def stacked_bars(labels: Sequence[str], shares: Sequence[Sequence[float]], tick: Format) -> str:
    """Draw a bar for each series, of three parts that fade from its colour to grey."""
    axes = _row_axes(labels, tick, 1)
    for row, parts in enumerate(shares):
        looks = (colour_of(row), "white"), (f"{colour_of(row)}66", _INK), (_GRID, _INK)
        for index, (share, (fill, ink)) in enumerate(zip(parts, looks, strict=True)):
            left = sum(parts[:index])
            axes.barh(row, share, 0.62, left, color=fill)
            if share > 0.15:
                axes.text(
                    left + share / 2, row, f"{share:.0%}", ha="center", va="center", color=ink
                )
    axes.grid(False)
    return _svg(axes)


def line_plot(series: Sequence[Points], x_label: str, x_tick: Format, y_tick: Format) -> str:
    axes = _line_axes(series, x_label)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.xaxis.set_major_formatter(_formatter(x_tick))
    axes.yaxis.set_major_formatter(_formatter(y_tick))
    _start_at_zero(axes)
    return _svg(axes)


def log_log_plot(series: Sequence[Points], x_label: str) -> str:
    axes = _line_axes(series, x_label)
    axes.set(xscale="log", yscale="log")
    highest = [max([10, *(point[side] for line in series for point in line)]) for side in (0, 1)]
    axes.set(xlim=(0.8, 1.5 * highest[0]), ylim=(0.8, 1.5 * highest[1]))
    for axis in (axes.xaxis, axes.yaxis):
        _tick_logarithmic(axis, 10, compact)
    return _svg(axes)


def size_plot(series: Sequence[Points], model_width: int) -> str:
    """Draw lines over vocabulary sizes, with their embedding parameters on an axis above."""
    axes = _line_axes(series, "vocabulary size", top=_AXIS + 20)
    axes.set_xscale("log")
    _start_at_zero(axes)
    sizes = [size for points in series for size, _ in points]
    base = 2 ** math.ceil((math.log2(max(sizes) / min(sizes)) + 1) / 5)  # five ticks at most
    axes.set_xlim(min(sizes) / 1.45, max(sizes) * 1.45)
    above = axes.secondary_xaxis("top")
    above.set_xlabel("embedding parameters", labelpad=6)
    _tick_logarithmic(axes.xaxis, base, "{:,.0f}".format)
    _tick_logarithmic(above.xaxis, base, lambda size: compact(size * model_width))
    return _svg(axes)


def _line_axes(series: Sequence[Points], x_label: str, top: int = 8) -> Axes:
    """Make axes with a line for each series, and its marker at its end."""
    axes = _axes(height=250, left=48, top=top, bottom=_AXIS + 20)
    for index, points in enumerate(series):
        if points:
            look: dict[str, Any] = _series_style(index) | {"markevery": [-1], "markersize": 8.5}
            axes.plot(*zip(*points, strict=True), linewidth=2, clip_on=False, **look)
    axes.set_xlabel(x_label)
    axes.grid(True)
    return axes


def _start_at_zero(axes: Axes) -> None:
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])


def _tick_logarithmic(axis: Axis, base: int, tick: Format) -> None:
    axis.set_major_locator(LogLocator(base, numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_formatter(tick))


def _series_style(series: int) -> dict[str, Any]:
    marker = list(_MARKERS)[series % len(_MARKERS)]
    return {"color": colour_of(series), "marker": marker, "mec": "white", "mew": 0.7}


def _formatter(tick: Format) -> FuncFormatter:
    return FuncFormatter(lambda value, _: tick(value))


def _axes(height: float, left: float, top: float, bottom: float) -> Axes:
    figure = Figure((_WIDTH / 72, height / 72))
    right = 22
    return figure.add_axes(
        (left / _WIDTH, bottom / height, 1 - (left + right) / _WIDTH, 1 - (top + bottom) / height)
    )


def _label_width(label: str) -> float:
    """Estimate a label's width generously, since the browser chooses the font."""
    return 7 * cell_len(label) + sum(5 if c in "MWmw@%…" else 2 * c.isupper() for c in label)


def _fitted_label(label: str) -> str:
    shorter = (shortened(label, most) for most in range(20, 0, -1))
    return next(text for text in shorter if _label_width(text) <= _WIDEST_LABEL)


def _row_axes(labels: Sequence[str], tick: Format, end: float, tallest_row: int = 64) -> Axes:
    """Make empty axes with a row for each label, and values from 0 to `end`."""
    row_height = min(max(190 // len(labels), _ROW), tallest_row)
    labels = list(map(_fitted_label, labels))
    left = 16 + max(map(_label_width, labels))
    axes = _axes(row_height * len(labels) + _AXIS + 4, left, top=_AXIS, bottom=4)
    axes.set_yticks(range(len(labels)), labels, color=_INK)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.spines["bottom"].set_visible(False)
    axes.xaxis.tick_top()
    axes.set_xlim(0, end)
    tick_width = 64 if end < 0.02 else 44  # a small share takes many digits
    axes.xaxis.set_major_locator(MaxNLocator(int((_WIDTH - left) / tick_width), steps=[1, 2, 5]))
    axes.xaxis.set_major_formatter(_formatter(tick))
    axes.grid(True, axis="x")
    axes.grid(True, axis="y", color="#f2f4f7")
    return axes


def _svg(axes: Axes) -> str:
    file = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": "bpe-spark"}):  # else IDs are random
        cast(Figure, axes.figure).savefig(file, format="svg", transparent=True, metadata=metadata)
    svg = file.getvalue()
    return re.sub(r'<g id="\w+\.?\w*"', "<g", svg[svg.index("<svg") :])
