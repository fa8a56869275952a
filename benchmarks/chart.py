"""Draw how much faster than the best peer we are."""

from pathlib import Path

from matplotlib.figure import Figure


def draw_speedups(speedups: dict[str, float], picture: Path) -> None:
    figure = Figure((8, 0.9 + 0.34 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in speedups.values()]
    bars = axes.barh(list(speedups), list(speedups.values()), color=colours)
    axes.bar_label(bars, fmt="%.2f×", padding=-34, color="white")
    axes.axvline(1, color="#333333", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("bpe-spark's speed over the fastest peer's (1 is a tie)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=120)
