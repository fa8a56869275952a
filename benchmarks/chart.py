"""Draw how much faster than the best peer we are: `python chart.py JSON_SPEEDUPS FILE`."""

import json
import sys

from matplotlib.figure import Figure

speedups = json.loads(sys.argv[1])
figure = Figure((8, 0.9 + 0.34 * len(speedups)), layout="constrained")
axes = figure.subplots()
colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in speedups.values()]
axes.bar_label(axes.barh(list(speedups), list(speedups.values()), color=colours), fmt=" %.2f×")
axes.axvline(1, color="#333333", linewidth=1)
axes.invert_yaxis()
axes.margins(x=0.12)
axes.set_xlabel("bpe-spark's speed over the fastest peer's (1 is a tie)")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=120)
