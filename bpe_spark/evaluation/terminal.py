"""The short table that the command prints."""

from bpe_spark.errors import printable
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.labels import (
    columns,
    dearest,
    fixed,
    group_index,
    group_labels,
    percent,
    shortened,
)

_NAME_COLUMNS = 28
_HEADINGS = ("vocabulary", "tokens", "bytes/token", "tokens/word", "unknown", "1-byte", "altered")


def summary_lines(report: Json) -> list[str]:
    tokenizers = report["tokenizers"]
    lines = _table([["tokenizer", *_HEADINGS], *map(_row, tokenizers)])
    worst = [(each["name"], found) for each in tokenizers if (found := dearest(report, each))]
    if worst:
        baseline = _name(group_labels(report)[group_index(report, report["baseline"])])
        lines += ["", f"Most tokens per {report['cost_per']}, against {baseline}:"]
        table = _table([[name, fixed(cost, "×")] for name, (cost, _) in worst])
        groups = [_name(group) for _, (_, group) in worst]
        lines += [f"{line}  {group}" for line, group in zip(table, groups, strict=True)]
    return lines


def _row(tokenizer: Json) -> list[str]:
    total = tokenizer["total"]
    return [
        tokenizer["name"],
        f"{tokenizer['vocab_size']:,}",
        f"{total['tokens']:,}",
        fixed(total["bytes_per_token"]),
        fixed(total["fertility"]),
        percent(total["unknown_share"]),
        percent(total["single_byte_share"]),
        percent(total["round_trip_failures"] / total["documents"]),
    ]


def _table(rows: list[list[str]]) -> list[str]:
    """A name on the left, and figures aligned on the right."""
    rows = [[_name(name), *figures] for name, *figures in rows]
    first, *widths = (max(map(columns, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name + " " * (first - columns(name)), *map(str.rjust, figures, widths)])
        for name, *figures in rows
    ]


def _name(text: str) -> str:
    return shortened(printable(text), _NAME_COLUMNS)
