"""The short table that `evaluate` prints."""

from bpe_spark.cli.tables import table_lines
from bpe_spark.errors import printable
from bpe_spark.evaluation.folder import Json
from bpe_spark.evaluation.labels import (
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
    rows = [["tokenizer", *_HEADINGS], *map(_row, tokenizers)]
    lines = table_lines(rows, [True, *[False] * len(_HEADINGS)])
    worst = [(each["name"], found) for each in tokenizers if (found := dearest(report, each))]
    if worst:
        baseline = _name(group_labels(report)[group_index(report, report["baseline"])])
        lines += ["", f"Most tokens per {report['cost_per']}, against {baseline}:"]
        rows = [[_name(name), fixed(cost, "×"), _name(group)] for name, (cost, group) in worst]
        lines += table_lines(rows, [True, False, True])
    return lines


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
