"""Render a report as report.html: one file, with its charts, no script and nothing to fetch.

Every value that a template prints is made printable and then escaped, so users' text stays text.
Only the charts pass as markup, and matplotlib escapes their labels.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import resources
from operator import itemgetter
from statistics import fmean
from typing import Any

import jinja2
from markupsafe import Markup

from bpe_spark.errors import printable
from bpe_spark.evaluation import labels, plots
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.metrics import LONG_TOKEN
from bpe_spark.progress import size_text


def render_page(report: Json) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        whole="{:,}".format,
        fixed=labels.fixed,
        percent=labels.percent,
        compact=labels.compact,
        shortened=labels.shortened,
        size=size_text,
        spaces_shown=_spaces_shown,
    )
    names = labels.group_labels(report)
    return environment.get_template("page.html").render(
        report=report,
        tokenizers=report["tokenizers"],
        charts={name: Markup(svg) for name, svg in _draw_charts(report).items()},
        group_order=_group_order(report),
        group_labels=names,
        label_of=lambda name: names[labels.group_index(report, name)],
        baseline=labels.baseline_label(report),
        verdicts=labels.verdicts(report),
        parity_rows=labels.parity_rows(report),
        costliest_group=partial(labels.dearest, report),
        colour_of=plots.colour_of,
        sign_of=plots.sign_of,
    )


def _template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def _as_text(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _spaces_shown(text: str) -> str:
    return text.replace(" ", "·")


_SCRIPTS_SHOWN = 11


def _draw_charts(report: Json) -> dict[str, str]:
    """Return each chart's SVG by name. A chart that would be empty is left out."""
    with plots.drawing():
        return _group_charts(report) | _vocabulary_charts(report) | _artifact_charts(report)


def _group_order(report: Json) -> list[int]:
    """Order the groups' indices from the cheapest up, with the sum of the smaller groups last."""

    def rank(index: int) -> tuple[int, float, float]:
        groups = [tokenizer["groups"][index] for tokenizer in report["tokenizers"]]
        cost = fmean(group["cost"][report["cost_per"]] or 0 for group in groups)
        fertility = fmean(group["fertility"] or 0 for group in groups)
        return report["groups"][index]["other_groups"], cost, fertility

    return sorted(range(len(report["groups"])), key=rank)


def _tokenizer_names(report: Json) -> list[str]:
    return [printable(tokenizer["name"]) for tokenizer in report["tokenizers"]]


def _number_tick(value: float) -> str:
    return f"{value:g}"


def _percent_tick(share: float) -> str:
    return f"{100 * share:g}%"


def _group_charts(report: Json) -> dict[str, str]:
    order, names = _group_order(report), labels.group_labels(report)

    def by_group(
        figure: Callable[[Json], float | None], tick: plots.Format, reference: float | None = None
    ) -> str:
        series = [
            [figure(tokenizer["groups"][i]) for i in order] for tokenizer in report["tokenizers"]
        ]
        if len(order) == 1:
            return plots.bars(_tokenizer_names(report), [values[0] or 0 for values in series], tick)
        return plots.dot_plot([names[index] for index in order], series, tick, reference)

    charts = {
        "compression": by_group(lambda group: group["bytes_per_token"], _number_tick),
        "fertility": by_group(lambda group: group["fertility"], _number_tick),
    }
    if len(order) > 1 and labels.baseline_label(report) is not None:
        unit = report["cost_per"]
        charts["cost"] = by_group(lambda group: group["cost"][unit], "{:g}×".format, 1)
    for trait in ("single_byte", "partial_utf8", "unknown"):
        if any(tokenizer["total"][f"{trait}_tokens"] for tokenizer in report["tokenizers"]):
            charts[trait] = by_group(itemgetter(f"{trait}_share"), _percent_tick)
    return charts


def _vocabulary_charts(report: Json) -> dict[str, str]:
    usages = [tokenizer["vocabulary"] for tokenizer in report["tokenizers"]]
    charts = {
        "use": plots.stacked_bars(
            _tokenizer_names(report), list(map(_use_shares, usages)), _percent_tick
        ),
        "scripts": _script_chart(usages, "tokens"),
        "script_uses": _script_chart(usages, "uses"),
        "lengths": plots.line_plot(
            [[(r["bytes"], r["tokens"] / u["tokens"]) for r in u["by_length"]] for u in usages],
            f"bytes in the token; {LONG_TOKEN} stands for more too",
            _number_tick,
            _percent_tick,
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
    """Return the shares of a vocabulary that are common, rare and never seen."""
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
    return plots.dot_plot(scripts, series, _percent_tick)


def _artifact_charts(report: Json) -> dict[str, str]:
    numbers = [tokenizer["numbers"]["by_digits"] for tokenizer in report["tokenizers"]]
    forms = [tokenizer["word_forms"]["by_form"] for tokenizer in report["tokenizers"]]
    return {
        "numbers": plots.line_plot(
            [[(row["digits"], row["mean_tokens"]) for row in rows] for rows in numbers],
            "digits",
            _number_tick,
            _number_tick,
        ),
        "forms": plots.dot_plot(
            [row["form"].replace(" ", "·") for row in forms[0]],
            [[row["mean_tokens"] for row in rows] for rows in forms],
            _number_tick,
        ),
    }
