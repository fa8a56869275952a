"""Run a chain of regexes, in which each one cuts the pieces of the one before."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, Texts
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.pretokenize.regex.parser import parse, parsed
from bpe_spark.pretokenize.regex.tables import as_run, build_tables
from bpe_spark.pretokenize.regex.tree import Node, PatternError, may_be_empty
from bpe_spark.registry import deferred


class Pass(NamedTuple):
    """One pass over the text, by a compiled pattern or by the fallback."""

    scan: Callable[[Texts], Iterator[I64]]
    unsupported_reason: str | None = None  # why it could not be compiled
    may_leave_gaps: bool = True


@functools.lru_cache(maxsize=64)
def passes_of(patterns: tuple[str, ...], dialect: str) -> tuple[Pass, ...]:
    """Compile a chain into as few passes as possible.

    A pattern that only repeats one class, such as DeepSeek's for digits, shares the next one's
    pass.
    """
    if not patterns:
        return ()
    *earlier, last = patterns
    runs: list[Node] = []
    try:
        tree = parse(last, dialect)
        if dialect == PYTHON and may_be_empty(tree):
            raise PatternError("matches that can be empty")
        while earlier and (run := parsed(earlier[-1], dialect)) and as_run(run):
            runs.insert(0, run)
            earlier.pop()
        tables = build_tables(runs, tree)
    except PatternError as error:
        slow = Pass(deferred("pretokenize.scanners.backtracking:scan", last, dialect), str(error))
        return (*passes_of(patterns[:-1], dialect), slow)
    quick = Pass(deferred("pretokenize.scanners.compiled:scan", tables), None, tables.has_gaps)
    return (*passes_of(tuple(earlier), dialect), quick)


def scan(passes: tuple[Pass, ...], texts: Texts) -> Iterator[I64]:
    """Yield the bounds of the pieces that are left after all passes, a chunk at a time."""
    if len(passes) == 1:
        yield from passes[0].scan(texts)
        return
    for bounds in passes[0].scan(texts):
        start = bounds[0]
        for finer in scan(passes[1:], Texts(texts.data[start:], bounds - start)):
            yield np.add(finer, start)
