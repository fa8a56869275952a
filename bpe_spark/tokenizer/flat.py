"""Encode many texts to one array, a group at a time, so that each step finds its input in cache."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, U32, Texts, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.engine import Encoded

_GROUP_LENGTH, _TEXT_COST = 1 << 19, 16  # in characters, or in bytes
_MOST_GUESSED = 1 << 26


def encode_in_groups(
    texts: Iterable[str] | Any, encoders: Sequence[Callable[[Texts], Encoded]]
) -> tuple[U32, I64]:
    """Each encoder gets a thread, and a range of groups, since neighbours share words."""
    rows, lengths, pack = _rows(texts)
    ends = offsets_of(lengths + _TEXT_COST)
    count = -(-int(ends[-1]) // (_GROUP_LENGTH * len(encoders))) * len(encoders)
    cuts = ends.searchsorted(np.linspace(0, ends[-1], count + 1)).tolist()
    groups = [(start, stop) for start, stop in pairwise(cuts) if start < stop]
    joined = _Joined(int(ends[-1]))
    taken: dict[int, int] = {}

    def work(thread: int) -> None:
        first = thread * len(groups) // len(encoders)
        for group in (*range(first, len(groups)), *reversed(range(first))):
            if taken.setdefault(group, thread) == thread:
                joined.waiting[group] = encoders[thread](pack(rows[slice(*groups[group])]))
                if thread == 0:
                    joined.take_next()

    with ThreadPoolExecutor(len(encoders)) as pool:
        others = [pool.submit(work, thread) for thread in range(1, min(len(encoders), len(groups)))]
        work(0)
        for other in others:
            other.result()
    return joined.finish()


class _Joined:
    """Groups join in order as soon as they can, so that their IDs are not in memory twice."""

    def __init__(self, length: int) -> None:
        self.waiting: dict[int, Encoded] = {}
        self._ids = np.empty(min(length, _MOST_GUESSED), np.uint32)  # unwritten, it takes no memory
        self._offsets = [np.zeros(1, np.int64)]

    def take_next(self) -> None:
        while part := self.waiting.pop(len(self._offsets) - 1, None):
            start = self._offsets[-1][-1]
            end = start + len(part.ids)
            if end > len(self._ids):
                self._ids.resize(end + end // 4, refcheck=False)
            self._ids[start:end] = part.ids
            self._offsets.append(start + part.offsets[1:])

    def finish(self) -> tuple[U32, I64]:
        self.take_next()
        self._ids.resize(self._offsets[-1][-1], refcheck=False)
        return self._ids, np.concatenate(self._offsets)


def _require_str(kind: type) -> None:
    if not issubclass(kind, str):
        raise TypeError(f"A text to encode is a str, not {kind.__name__}.")


def utf8(text: str) -> bytes:
    _require_str(type(text))
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise BpeSparkError(
            f"The text holds a lone surrogate at character {error.start}, which UTF-8 cannot "
            "express. Replace it with U+FFFD, or read the text in its true encoding."
        ) from None


def _rows(texts: Any) -> tuple[Any, I64, Callable[[Any], Texts]]:
    """Something to slice, its texts' lengths, and how a slice becomes bytes."""
    if isinstance(texts, str):
        raise TypeError("Give several texts, or use encode for one.")
    if type(texts).__module__.startswith("pyarrow"):
        return _arrow_rows(texts)
    rows = list(texts)
    for kind in {*map(type, rows)}:
        _require_str(kind)
    return rows, np.fromiter(map(len, rows), np.int64), _packed


def _packed(rows: list[str]) -> Texts:
    try:
        return Texts.of(map(str.encode, rows))
    except UnicodeEncodeError:
        return Texts.of(map(utf8, rows))  # slower, and says what is wrong


def _arrow_rows(column: Any) -> tuple[Any, I64, Callable[[Any], Texts]]:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = getattr(column, "type", type(column).__name__)
    values = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    if str(values) not in ("string", "large_string", "string_view"):
        raise TypeError(f"A column to encode holds strings, not {kind}.")
    column = column.cast(pa.large_string())
    lengths = pc.binary_length(column).fill_null(0).to_numpy()
    return column, lengths, Texts.from_arrow
