"""Which of a report's figures each chart shows."""

from collections import Counter
from collections.abc import Callable
from operator import itemgetter
from statistics import fmean

from bpe_spark.errors import printable
from bpe_spark.evaluation import plots
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.labels import baseline_label, group_labels
from bpe_spark.evaluation.usage import LONG_TOKEN

_SCRIPTS_SHOWN = 11


def draw_charts(report: Json) -> dict[str, str]:
    """SVG by name. A chart that would be empty is left out."""
    with plots.drawing():
        return _group_charts(report) | _vocabulary_charts(report) | _artifact_charts(report)


def group_order(report: Json) -> list[int]:
    """The cheapest first, and the sum of the smaller groups last."""

    def rank(index: int) -> tuple[int, float, float]:
        groups = [each["groups"][index] for each in report["tokenizers"]]
        cost = fmean(group["cost"][report["cost_per"]] or 0 for group in groups)
        fertility = fmean(group["fertility"] or 0 for group in groups)
        return report["groups"][index]["other_groups"], cost, fertility

    return sorted(range(len(report["groups"])), key=rank)


def _names(report: Json) -> list[str]:
    return [printable(each["name"]) for each in report["tokenizers"]]


def _plain(value: float) -> str:
    return f"{value:g}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _group_charts(report: Json) -> dict[str, str]:
    order, labels = group_order(report), group_labels(report)

    def by_group(
        figure: Callable[[Json], float | None], tick: plots.Format, reference: float | None = None
    ) -> str:
        series = [[figure(each["groups"][i]) for i in order] for each in report["tokenizers"]]
        if len(order) == 1:
            return plots.bars(_names(report), [values[0] or 0 for values in series], tick)
        return plots.dot_plot([labels[index] for index in order], series, tick, reference)

    charts = {
        "compression": by_group(lambda group: group["bytes_per_token"], _plain),
        "fertility": by_group(lambda group: group["fertility"], _plain),
    }
    if len(order) > 1 and baseline_label(report) is not None:
        unit = report["cost_per"]
        charts["cost"] = by_group(lambda group: group["cost"][unit], "{:g}×".format, 1)
    for trait in ("single_byte", "partial_utf8", "unknown"):
        if any(each["total"][f"{trait}_tokens"] for each in report["tokenizers"]):
            charts[trait] = by_group(itemgetter(f"{trait}_share"), _percent)
    return charts


def _vocabulary_charts(report: Json) -> dict[str, str]:
    usages = [each["vocabulary"] for each in report["tokenizers"]]
    charts = {
        "use": plots.stacked_bars(_names(report), list(map(_use_shares, usages)), _percent),
        "scripts": _script_chart(usages, "tokens"),
        "script_uses": _script_chart(usages, "uses"),
        "lengths": plots.line_plot(
            [[(r["bytes"], r["tokens"] / u["tokens"]) for r in u["by_length"]] for u in usages],
            f"bytes in the token; {LONG_TOKEN} stands for more too",
            _plain,
            _percent,
        ),
        "ranks": plots.log_log_plot(
            [[(row["rank"], row["uses"]) for row in usage["rank_frequency"]] for usage in usages],
            "rank",
        ),
    }
    sizes: list[list[Json]] = [(t["sizes"] or {}).get("points", []) for t in report["tokenizers"]]
    curves = [[(p["vocab_size"], p["bytes_per_token"] or 0) for p in points] for points in sizes]
    if any(curves):
        charts["sizes"] = plots.size_plot(curves, report["model_width"])
    return charts


def _use_shares(usage: Json) -> list[float]:
    common = usage["tokens"] - usage["rare"] - usage["never_seen"]
    return [part / max(usage["tokens"], 1) for part in (common, usage["rare"], usage["never_seen"])]


def _script_chart(usages: list[Json], key: str) -> str:
    counts = [Counter({row["script"]: row[key] for row in usage["by_script"]}) for usage in usages]
    shares = [{script: n / count.total() for script, n in (+count).items()} for count in counts]
    overall: Counter[str] = sum(map(Counter, shares), Counter())
    scripts = [script for script, _ in overall.most_common(_SCRIPTS_SHOWN)]
    series = [[share.get(script, 0) for script in scripts] for share in shares]
    if len(overall) > len(scripts) or not scripts:
        scripts.append("all the rest")
        series = [[*values, max(1 - sum(values), 0)] for values in series]
    return plots.dot_plot(scripts, series, _percent)


def _artifact_charts(report: Json) -> dict[str, str]:
    numbers = [each["numbers"]["by_digits"] for each in report["tokenizers"]]
    forms = [each["word_forms"]["by_form"] for each in report["tokenizers"]]
    return {
        "numbers": plots.line_plot(
            [[(row["digits"], row["mean_tokens"]) for row in rows] for rows in numbers],
            "digits",
            _plain,
            _plain,
        ),
        "forms": plots.dot_plot(
            [row["form"].replace(" ", "·") for row in forms[0]],
            [[row["mean_tokens"] for row in rows] for rows in forms],
            _plain,
        ),
    }
