"""Encode many texts into one array of IDs, on one thread or several.

The texts go in groups that are small enough for each step to find its input in the CPU's cache.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, U32, Texts, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.engine import Encoded

_GROUP_LENGTH, _LEAST_GROUP_LENGTH, _TEXT_COST = 1 << 19, 1 << 16, 16  # in characters, or in bytes
_MAX_RESERVED_IDS = 1 << 26  # the most IDs to make room for before any are known


def encode_in_groups(
    texts: Iterable[str] | Any, encoders: Sequence[Callable[[Texts], Encoded]]
) -> tuple[U32, I64]:
    """Return the texts' IDs and offsets. Each encoder takes groups on a thread of its own."""
    rows, lengths, pack = _rows(texts)
    ends = offsets_of(lengths + _TEXT_COST)
    groups, joined = list(enumerate(_groups(ends, len(encoders)))), _JoinedGroups(int(ends[-1]))
    untaken = iter(groups)

    def work(encode: Callable[[Texts], Encoded]) -> None:
        try:
            for number, group in untaken:
                joined.add(number, encode(pack(rows[group])))
        except BaseException:
            groups.clear()  # so that the other threads stop too
            raise

    with ThreadPoolExecutor(len(encoders)) as pool:
        futures = [pool.submit(work, encode) for encode in encoders[1 : len(groups)]]
        work(encoders[0])
        for future in futures:
            future.result()
    return joined.finish()


def _groups(ends: I64, threads: int) -> Iterator[slice]:
    """Cut the texts into groups. The last groups are smaller, so that threads end together."""
    start = 0
    while start < len(ends) - 1:
        share = max((ends[-1] - ends[start]) // (2 * threads - 1), _LEAST_GROUP_LENGTH)
        stop = int(ends.searchsorted(ends[start] + min(share, _GROUP_LENGTH)))
        yield slice(start, stop)
        start = stop


class _JoinedGroups:
    """Joins encoded groups in order, as early as it can, so that no IDs are in memory twice."""

    def __init__(self, length: int) -> None:
        self._waiting: dict[int, Encoded] = {}
        self._ids = np.empty(
            min(length, _MAX_RESERVED_IDS), np.uint32
        )  # unwritten, it takes no memory
        self._offsets = [np.zeros(1, np.int64)]
        self._lock = threading.Lock()

    def add(self, number: int, group: Encoded) -> None:
        self._waiting[number] = group
        if self._lock.acquire(blocking=False):  # else a later call joins this group
            try:
                self._take_waiting()
            finally:
                self._lock.release()

    def finish(self) -> tuple[U32, I64]:
        self._take_waiting()
        self._ids.resize(self._offsets[-1][-1], refcheck=False)
        return self._ids, np.concatenate(self._offsets)

    def _take_waiting(self) -> None:
        while group := self._waiting.pop(len(self._offsets) - 1, None):
            start = self._offsets[-1][-1]
            end = start + len(group.ids)
            if end > len(self._ids):
                self._ids.resize(end + end // 4, refcheck=False)
            self._ids[start:end] = group.ids
            self._offsets.append(start + group.offsets[1:])


def _require_str(kind: type) -> None:
    if not issubclass(kind, str):
        raise TypeError(f"A text to encode is a str, not {kind.__name__}.")


def utf8(text: str) -> bytes:
    """Encode a string as UTF-8, and refuse one with a lone surrogate."""
    _require_str(type(text))
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise BpeSparkError(
            f"The text holds a lone surrogate at character {error.start}, which UTF-8 cannot "
            "express. Replace it with U+FFFD, or read the text in its true encoding."
        ) from None


def _rows(texts: Any) -> tuple[Any, I64, Callable[[Any], Texts]]:
    """Return the texts as a sliceable value, their lengths, and a function to pack a slice."""
    if isinstance(texts, str):
        raise TypeError("Give several texts, or use encode for one.")
    if type(texts).__module__.startswith("pyarrow"):
        return _arrow_rows(texts)
    rows = list(texts)
    for kind in {*map(type, rows)}:
        _require_str(kind)
    return rows, np.fromiter(map(len, rows), np.int64), _packed


def _packed(rows: list[str]) -> Texts:
    from bpe_spark.tokenizer.strings import packed_strings

    return packed_strings(rows) or Texts.of(map(utf8, rows))  # `utf8` names the surrogate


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
