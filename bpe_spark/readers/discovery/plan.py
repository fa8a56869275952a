"""Cut and group the listed files into input splits, one for each task.

The plan depends on the input alone. Only a file that is large enough to be cut is opened here;
the format of any other is found in its task.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, pairwise

from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import (
    LIGHT_COMPRESSIONS,
    UnreadableError,
    compression_of_name,
    format_of_name,
)
from bpe_spark.readers.discovery.files import Listing
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import INPUT_FORMATS
from bpe_spark.readers.splits import InputFile, InputSplit, Segment
from bpe_spark.storage.hub import Commits

_TARGET_SPLITS = 32
_MIN_SPLIT_BYTES, MOST_SPLIT_BYTES = 4 << 20, 128 << 20
_COMPRESSION_RATIO = 4  # about how many bytes of text such a stored byte holds
_OPENING_COST_BYTES = 4 << 10
_THREADS = 16


@dataclass(frozen=True)
class Corpus:
    """The files to read, and their input splits. Tasks may find more `unread` files."""

    files: list[InputFile]
    splits: list[InputSplit]
    unread: list[UnreadFile]
    tables: dict[str, int] = field(default_factory=dict)  # the version that each is read at
    packed_patterns: Sequence[str] = ()  # of `exclude`, which some archive's member must match
    commits: Commits = field(default_factory=dict)

    @cached_property
    def nbytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def has_cut_files(self) -> bool:
        return any(split.segments[0].start for split in self.splits)

    @cached_property
    def expanded_bytes(self) -> int:
        """Estimate the bytes of text, once the files are decompressed."""
        return sum(file.size * _expansion(file) for file in self.files)


def plan_corpus(
    listing: Listing,
    options: ReadOptions,
    *,
    split_points: bool = False,
    split_bytes: int | None = None,
    most_split_bytes: int = MOST_SPLIT_BYTES,
) -> Corpus:
    """Plan input splits of about equal work.

    With `split_points`, a large text that is one document is cut too: see `read_split`.
    """
    files = listing.files
    ratios = [_expansion(file) for file in files]
    total = sum(_work(file.size, ratio) for file, ratio in zip(files, ratios, strict=True))
    target = split_bytes or max(
        min(total // _TARGET_SPLITS, most_split_bytes, MOST_SPLIT_BYTES), _MIN_SPLIT_BYTES
    )
    counts = {
        index: count
        for index, (file, ratio) in enumerate(zip(files, ratios, strict=True))
        if ratio != _COMPRESSION_RATIO and (count := round(file.size * ratio / target)) > 1
    }

    def whole(index: int) -> Segment:
        return Segment(index, files[index], files[index].size)

    with ThreadPoolExecutor(_THREADS) as pool:  # a failure in its `map` cancels the rest
        cut = pool.map(lambda i: _cut(whole(i), counts[i], options, split_points), counts)
        cuts = dict(zip(counts, cut, strict=True))
    segments = chain.from_iterable(cuts.get(index) or [whole(index)] for index in range(len(files)))
    splits = [
        InputSplit(index, group) for index, group in enumerate(_pack(segments, ratios, target))
    ]
    return Corpus(
        files, splits, listing.unread, listing.tables, listing.packed_patterns, listing.commits
    )


def _expansion(file: InputFile) -> int:
    """Estimate from a file's name how many bytes of text each stored byte holds."""
    name = file.location.name
    return _expansion_of(name[max(name.find("."), 0) :])


@lru_cache(maxsize=1024)
def _expansion_of(suffixes: str) -> int:
    if compression_of_name(suffixes) in LIGHT_COMPRESSIONS:
        return 1
    ratio = INPUT_FORMATS[format_of_name(suffixes) or "text"].expansion
    return _COMPRESSION_RATIO if ratio == 1 and compression_of_name(suffixes) else ratio


def _work(stored_bytes: int, ratio: int) -> int:
    return max(stored_bytes * ratio, _OPENING_COST_BYTES)


def _cut(whole: Segment, count: int, options: ReadOptions, split_points: bool) -> list[Segment]:
    """Cut a file into about `count` even segments, if its format allows it."""
    size, starts = whole.nbytes, None
    # If the file cannot be read, its task reports that.
    with suppress(UnreadableError), open_content(whole.input, options) as content:
        if content.is_plain and (cut := INPUT_FORMATS[content.format].cut):
            starts = cut(content, size, count, options, split_points)
    if starts is None:
        return [whole]
    bounds = pairwise([*starts.items(), (None, size)])
    return [
        Segment(whole.file, whole.input, last - first, start or 0, end)
        for (start, first), (end, last) in bounds
    ]


def _pack(
    segments: Iterable[Segment], ratios: list[int], target: int
) -> Iterator[tuple[Segment, ...]]:
    """Group neighbouring segments to about the target. No group has two segments of a file."""
    group: list[Segment] = []
    filled = 0
    for segment in segments:
        work = _work(segment.nbytes, ratios[segment.file])
        if group and (segment.start or filled + work // 2 > target):
            yield tuple(group)
            group, filled = [], 0
        group.append(segment)
        filled += work
    if group:
        yield tuple(group)
