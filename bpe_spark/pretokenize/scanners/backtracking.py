"""Cut texts with the `regex` package: the fallback and the reference for compiled patterns.

Matches are pieces, and so is each gap between them. A pattern of another dialect is written out
with its classes as ranges, so that it keeps the meaning that it has in its engine.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import regex

from bpe_spark.arrays import I64, Texts
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.pretokenize.regex.parser import parse
from bpe_spark.pretokenize.regex.spelling import listed, to_pattern

_CHUNK_PIECES = 1 << 15


def scan(pattern: str, dialect: str, texts: Texts) -> Iterator[I64]:
    ends, position = _piece_ends(_finder(pattern, dialect), texts), 0
    while chunk := list(islice(ends, _CHUNK_PIECES)):
        yield np.array([position, *chunk], np.int64)
        position = chunk[-1]


@functools.lru_cache(maxsize=64)
def _finder(pattern: str, dialect: str) -> Callable[[str], Iterator[Any]]:
    compiled = regex.compile(
        pattern
        if dialect == PYTHON
        else to_pattern(parse(pattern, dialect), lambda c: listed(c.codes))
    )

    def find(text: str) -> Iterator[Any]:
        """Yield matches, moving on after an empty one, where `finditer` tries a longer one."""
        position = 0
        while position < len(text) and (match := compiled.search(text, position)):
            yield match
            position = max(match.end(), match.start() + 1)

    return compiled.finditer if dialect == PYTHON else find


def _piece_ends(find: Callable[[str], Iterator[Any]], texts: Texts) -> Iterator[int]:
    position = 0
    for data in texts.to_list():
        text, done = data.decode(), 0
        for match in find(text):
            for cut in match.span():
                if cut > done:
                    position += len(text[done:cut].encode())
                    done = cut
                    yield position
        if done < len(text):
            position += len(text[done:].encode())
            yield position
