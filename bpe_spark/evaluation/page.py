"""report.html: one file, with no script and nothing to fetch.

Every value that a template prints is made printable and then escaped, so users' text stays text.
Only the charts pass as markup, and matplotlib escapes their labels.
"""

from functools import partial
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from bpe_spark.errors import printable
from bpe_spark.evaluation import labels, plots
from bpe_spark.evaluation.charts import draw_charts, group_order
from bpe_spark.evaluation.folder import Json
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
        charts={name: Markup(svg) for name, svg in draw_charts(report).items()},
        group_order=group_order(report),
        group_labels=names,
        label_of=lambda name: names[labels.group_index(report, name)],
        baseline=labels.baseline_label(report),
        verdicts=labels.verdicts(report),
        parity_rows=labels.parity_rows(report),
        dearest=partial(labels.dearest, report),
        colour_of=plots.colour_of,
        sign_of=plots.sign_of,
    )


def _template(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def _as_text(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _spaces_shown(text: str) -> str:
    return text.replace(" ", "·")
