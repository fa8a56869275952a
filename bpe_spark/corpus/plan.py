"""Plan the splits of a corpus on the driver.

The plan depends on the input alone. Only a file that is large enough to be cut is opened here;
the format of any other is found in its task.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

from bpe_spark.corpus.content import Content, open_content
from bpe_spark.corpus.discover import discover
from bpe_spark.corpus.formats import UnreadableError, compression_of_name, format_of_name
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.splits import InputFile, Segment, Split
from bpe_spark.storage import Location

__all__ = ["Corpus", "InputFile", "Segment", "Split", "plan_corpus"]

_TARGET_SPLITS = 32
_MIN_SPLIT_BYTES, _MAX_SPLIT_BYTES = 4 << 20, 128 << 20
_COMPRESSION_RATIO, _PARQUET_RATIO = 4, 2
_OPENING_COST_BYTES = 4 << 10
_THREADS = 16


@dataclass(frozen=True)
class Corpus:
    """`unread` holds (file, why). Tasks may find more such files: see `Tally.unread`."""

    files: list[InputFile]
    splits: list[Split]
    unread: list[tuple[str, str]]

    @property
    def nbytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def fingerprint(self) -> str:
        """Changes when a file is added, removed, renamed or written."""
        facts = [(str(file.location), file.size, file.version, file.source) for file in self.files]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def plan_corpus(
    paths: Sequence[Location],
    options: ReadOptions,
    *,
    seams: bool = False,
    split_bytes: int | None = None,
) -> Corpus:
    """With `seams`, a large text is cut too, and `read_split` then needs its `find_seam`."""
    files, unread = discover(paths)
    wholes = [Segment(index, file, file.size) for index, file in enumerate(files)]
    share = sum(map(_work, wholes)) // _TARGET_SPLITS
    target = split_bytes or min(max(share, _MIN_SPLIT_BYTES), _MAX_SPLIT_BYTES)
    large = [whole for whole in wholes if _part_count(whole, target) > 1]
    with ThreadPoolExecutor(_THREADS) as pool:
        parts = pool.map(lambda whole: _cut(whole, options, seams, target), large)
        cut = {whole.file: segments for whole, segments in zip(large, parts, strict=True)}
    segments = (segment for whole in wholes for segment in cut.get(whole.file, [whole]))
    splits = [Split(index, group) for index, group in enumerate(_pack(segments, target))]
    return Corpus(files, splits, unread)


def _work(segment: Segment) -> int:
    """About how many bytes of text it holds."""
    name = segment.input.location.name
    ratio = _PARQUET_RATIO if format_of_name(name) == "parquet" else 1
    ratio = _COMPRESSION_RATIO if compression_of_name(name) else ratio
    return max(segment.nbytes * ratio, _OPENING_COST_BYTES)


def _part_count(whole: Segment, target: int) -> int:
    name = whole.input.location.name
    if compression_of_name(name) and format_of_name(name) != "parquet":
        return 1
    return round(
        whole.nbytes * (_PARQUET_RATIO if format_of_name(name) == "parquet" else 1) / target
    )


def _cut(whole: Segment, options: ReadOptions, seams: bool, target: int) -> list[Segment]:
    count, size = _part_count(whole, target), whole.nbytes
    try:
        with open_content(whole.input, options) as content:
            if content.is_plain and content.format in ("parquet", "arrow"):
                starts = _table_starts(content, size, count)
            elif content.is_plain and _can_cut_bytes(content, options, seams):
                starts = {start: start for start in range(0, size, math.ceil(size / count))}
            else:
                return [whole]
    except UnreadableError:  # its task reports it
        return [whole]
    bounds = pairwise([*starts.items(), (None, size)])
    return [
        Segment(whole.file, whole.input, last - first, start or 0, end)
        for (start, first), (end, last) in bounds
    ]


def _can_cut_bytes(content: Content, options: ReadOptions, seams: bool) -> bool:
    if content.format != "text":
        return content.format == "jsonl"
    if options.split_on is None:
        return seams and options.on_error == "stop"  # only one task can skip a whole document
    return options.split_on == "line"


def _table_starts(content: Content, size: int, count: int) -> dict[int, int]:
    """The row groups that begin a part, each with its share of the file's bytes before it."""
    from bpe_spark.corpus.table_files import open_table

    with open_table(content) as table:
        weights = table.group_weights()
    starts, passed, last, total = {0: 0}, 0, 0, sum(weights)
    for group, weight in enumerate(weights):
        if passed > last and (passed - last + weight / 2) * count > total:
            starts[group], last = size * passed // total, passed
        passed += weight
    return starts


def _pack(segments: Iterable[Segment], target: int) -> Iterator[tuple[Segment, ...]]:
    """Group neighbours to come near the target. Two parts of a file never share a split."""
    group: list[Segment] = []
    filled = 0
    for segment in segments:
        work = _work(segment)
        if group and (segment.start or filled + work // 2 > target):
            yield tuple(group)
            group, filled = [], 0
        group.append(segment)
        filled += work
    yield tuple(group)
