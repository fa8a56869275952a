"""Format a folder's facts as lines for a terminal, leaving out those that are unset or empty."""

from collections.abc import Iterator
from typing import Any

from bpe_spark.cli.terminal import quoted, table_lines
from bpe_spark.errors import printable
from bpe_spark.progress import size_text

_MOST_ROWS = 20
_QUOTED = ("token", "eos", "special_tokens", "initial_alphabet")
_HEADING = ("folder", "format", "state", "stages")


def fact_lines(facts: dict[str, Any]) -> Iterator[str]:
    return map(printable, _lines(facts))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    state = None if facts["state"] == "finished" else facts["state"]
    yield f"{facts['folder']}: {', '.join(filter(None, [facts['format'], state]))}"
    shown = {name: value for name, value in facts.items() if _is_worth_showing(name, value)}
    if not facts.get("pack"):
        shown.pop("packing", None)
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        is_table = isinstance(value, list) and isinstance(value[0], dict)
        for row, line in enumerate(_table(value) if is_table else [_formatted(name, value)]):
            yield f"  {'' if row else _title(name):<{width}}  {line}"
    if "saved" in facts:
        start = "goes on from what is saved" if facts["saved"] else "starts from the beginning"
        yield f"  It is still running, or was stopped. If stopped, the same command {start}."
    for subfolder in facts.get("stages", ()):
        yield ""
        yield from _lines(subfolder)


def _is_worth_showing(name: str, value: Any) -> bool:
    return name not in _HEADING and (bool(value) or name == "byte_fallback" or _is_id(name, value))


def _is_id(name: str, value: Any) -> bool:
    return name.rpartition("_")[2] == "id" and value is not None


def _title(name: str) -> str:
    return name.replace("llama_cpp", "llama.cpp").replace("pre_tok", "pre-tok").replace("_", " ")


def _table(rows: list[dict[str, Any]]) -> Iterator[str]:
    cells = ([printable(_formatted(n, row[n])) for n in rows[0]] for row in rows[:_MOST_ROWS])
    is_text = [isinstance(first, str | bytes) for first in rows[0].values()]
    yield from table_lines([map(_title, rows[0]), *cells], is_text)
    if more := len(rows[_MOST_ROWS:]):
        yield f"and {more:,} more, which --json lists"


def _formatted(name: str, value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int() if name in ("bytes", "text_bytes"):
            return size_text(value)
        case int():
            return str(value) if _is_id(name, value) else f"{value:,}"
        case float():
            return f"{value:.1%}" if name == "share" else f"{value:.3f}"
        case dict():
            return ", ".join(f"{_title(k)}: {_formatted(k, v)}" for k, v in value.items() if v)
        case list() | tuple():
            return ", ".join(_formatted(name, item) for item in value)
        case bytes():
            return quoted(value)
    return quoted(value.encode()) if name in _QUOTED else str(value)
