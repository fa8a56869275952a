"""The short table that `evaluate` prints."""

from bpe_spark.cli.terminal import table_lines
from bpe_spark.errors import printable
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.labels import (
    baseline_label,
    dearest,
    fixed,
    parity_rows,
    percent,
    shortened,
    verdicts,
)

_NAME_COLUMNS = 28
_HEADINGS = ("vocabulary", "tokens", "bytes/token", "tokens/word", "unknown", "1-byte", "altered")


def summary_lines(report: Json) -> list[str]:
    tokenizers = report["tokenizers"]
    rows = [["tokenizer", *_HEADINGS], *map(_row, tokenizers)]
    lines = [*_answer(report), *table_lines(rows, [True, *[False] * len(_HEADINGS)])]
    if parity := parity_rows(report):
        rows = [["language", *(each["name"] for each in tokenizers)], *parity]
        lines += ["", "Tokens in the parallel text, and against the best served:"]
        lines += table_lines(
            [[*map(_name, row)] for row in rows], [True, *[False] * len(tokenizers)]
        )
    worst = [(each["name"], found) for each in tokenizers if (found := dearest(report, each))]
    if (baseline := baseline_label(report)) is None:
        lines += ["", "To see what each group pays against one of them, name it with --baseline."]
    elif worst:
        lines += ["", f"Most tokens per {report['cost_per']}, against {_name(baseline)}:"]
        rows = [[_name(name), fixed(cost, "×"), _name(group)] for name, (cost, group) in worst]
        lines += table_lines(rows, [True, False, True])
    return lines


def _answer(report: Json) -> list[str]:
    if not (rows := [[_name(name), *rest] for name, *rest in verdicts(report)]):
        return []
    basis = "under your weights" if report["group_weights"] else "on this corpus"
    width = report["model_width"]
    heading = (
        f"Against {_name(report['tokenizers'][0]['name'])}, {basis}, at a model width of {width:,}:"
    )
    return [heading, *table_lines(rows, [True, False, False]), ""]


def _row(tokenizer: Json) -> list[str]:
    total = tokenizer["total"]
    return [
        _name(tokenizer["name"]),
        f"{tokenizer['vocab_size']:,}",
        f"{total['tokens']:,}",
        fixed(total["bytes_per_token"]),
        fixed(total["fertility"]),
        percent(total["unknown_share"]),
        percent(total["single_byte_share"]),
        percent(total["round_trip_failures"] / total["documents"]),
    ]


def _name(text: str) -> str:
    return shortened(printable(text), _NAME_COLUMNS)
