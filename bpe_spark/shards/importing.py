"""Read another tool's token files as documents, and check their IDs against the tokenizer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array
from bpe_spark.errors import dead_end, printable
from bpe_spark.readers.batch import Batch, repeated, to_arrow
from bpe_spark.shards.batches import BATCH_WEIGHT, runs, taken, token_column
from bpe_spark.shards.encoding import EncodeCounts
from bpe_spark.shards.keys import with_hashes
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.token_files import TokenFile
from bpe_spark.tokenizer.tokenizer import Tokenizer

ADDED = "added_separators"  # its key in `EncodeCounts.losses`
_RANGE_TOKENS = 2**24
_LONGEST_DOCUMENT = 2**27  # of a file with no index, in tokens
_SAMPLE_TOKENS, _LEAST_AGREEMENT = 2**15, 0.99
_PAIRS_AT_CUTS = 8  # that may differ because the sample starts and ends inside a word


class FileRange(NamedTuple):
    """The documents of a file from `start` to `stop`, or those that start among these tokens."""

    number: int
    file: TokenFile
    start: int
    stop: int
    tokens: float  # about how many it has


def file_ranges(files: list[TokenFile]) -> list[FileRange]:
    ranges: list[FileRange] = []
    for file in files:
        size = file.tokens if file.documents is None else file.documents
        count = min(-(-file.tokens // _RANGE_TOKENS), max(size, 1))
        for start, stop in pairwise(size * step // max(count, 1) for step in range(count + 1)):
            ranges.append(FileRange(len(ranges), file, start, stop, file.tokens / count))
    return ranges


@dataclass(frozen=True)
class Importer:
    """The task that reads a `FileRange`. `is_known` tells which IDs the tokenizer has."""

    layout: Layout
    is_known: Array

    @classmethod
    def of(cls, layout: Layout, tokenizer: Tokenizer) -> "Importer":
        return cls(layout, np.array(list(map(bool, tokenizer.tokens))))

    def read(self, item: FileRange, counts: dict[int, EncodeCounts]) -> Iterator[tuple[str, Batch]]:
        """Yield the range's documents, with the layout's separators."""
        from bpe_spark.shards.framing import frame

        layout, file, total = self.layout, item.file, EncodeCounts()
        counts[item.number], total.losses = total, {ADDED: 0}
        separators = [id_ for id_ in (layout.bos_id, layout.eos_id) if id_ is not None]
        edges = self.edges(item)
        for first, last in runs(edges, BATCH_WEIGHT):
            ids = self.checked(file, int(edges[first]), int(edges[last]))
            offsets = edges[first : last + 1] - edges[first]
            tokens, framed = frame(ids, offsets, layout, once=separators)
            rows = np.flatnonzero(np.diff(framed) > len(layout.prefix) + len(layout.suffix))
            total.stats.empty += last - first - len(rows)
            total.losses[ADDED] += int((np.diff(framed) - np.diff(offsets))[rows].sum())
            columns = {
                "file": repeated(printable(file.facts.file), last - first),
                "line": to_arrow(edges[first:last] + 1),
                "source": repeated(printable(file.facts.source), last - first),
                "id": pa.nulls(last - first, pa.large_string()),
                "input_ids": token_column(tokens, framed),
            }
            if len(rows):
                total.add(batch := taken(Batch.from_pydict(columns), rows))
                yield "train", with_hashes(batch, layout)

    def edges(self, item: FileRange) -> I64:
        """Return where the range's documents start, and where the last ends."""
        file = item.file
        if file.documents is not None:
            return file.edges(item.start, item.stop)
        starts = self._starts_among(file, item.start, item.stop)
        if not len(starts):
            return np.array([item.stop])
        for start in range(item.stop, file.tokens, BATCH_WEIGHT):
            following = self._starts_among(file, start, min(start + BATCH_WEIGHT, file.tokens))
            if len(following):
                return np.append(starts, following[0])
            if start - item.stop > _LONGEST_DOCUMENT:
                raise dead_end(
                    "{} has no separator in the {:,} tokens from token {:,}. Check {eos}.",
                    *(file.location, _LONGEST_DOCUMENT, item.stop),
                )
        return np.append(starts, file.tokens)

    def checked(self, file: TokenFile, start: int, stop: int) -> Array:
        """Read tokens, and refuse one that the tokenizer does not have."""
        ids = file.read(start, stop)
        is_known = self.is_known.take(ids, mode="clip") & (ids >= 0) & (ids < len(self.is_known))
        if not is_known.all():
            place = int(is_known.argmin())
            raise dead_end(
                "Token {:,} of {} has the ID {}, which the tokenizer does not have. Check "
                "{tokenizer} and, for a file with no header, {token_type}.",
                *(start + place + 1, file.location, ids[place]),
            )
        return ids.astype(np.uint32)

    def _starts_among(self, file: TokenFile, start: int, stop: int) -> I64:
        """Find where documents start: after each end token, and at each start token."""
        ids = file.read(max(start - 1, 0), stop)
        is_start = ids[:-1] == self.layout.eos_id
        if self.layout.bos_id is not None:
            is_start |= ids[1:] == self.layout.bos_id
        return (
            np.flatnonzero(is_start) + start if start else np.flatnonzero(np.append(True, is_start))
        )


def require_right_tokenizer(importer: Importer, file: TokenFile, tokenizer: Tokenizer) -> None:
    """Refuse a file whose first tokens this tokenizer would not have written, or not ended so.

    Another tokenizer's IDs may all be in range. They then decode to nonsense, which this one
    encodes in another way.
    """
    ids = importer.checked(file, 0, min(file.tokens, _SAMPLE_TOKENS))
    specials = {id_: token for token, id_ in tokenizer.special_tokens.items()}
    separators = {*importer.layout.prefix, *importer.layout.suffix}
    first, *later = np.split(ids, np.flatnonzero(np.isin(ids, [*specials, *separators])))
    # After any other special token, such as <unk>, a piece may start inside a word.
    pieces = [first, *(piece[1:] for piece in later if piece[0] in separators)]
    again = tokenizer.encode_batch([tokenizer.decode(piece) for piece in pieces])
    theirs = Counter(pair for piece in pieces for pair in pairwise(piece.tolist()))
    ours = Counter(pair for piece in again for pair in pairwise(piece))
    if (theirs & ours).total() + _PAIRS_AT_CUTS < _LEAST_AGREEMENT * theirs.total():
        raise dead_end(
            "{} does not look like the work of this tokenizer: it starts {!r}, and only {:.0%} of "
            "its tokens come back when its text is encoded again. Check {tokenizer}. If it is "
            "right, as it may be after dropout, add {trust_tokenizer:True}.",
            *(file.location, tokenizer.decode(ids[:16]), (theirs & ours).total() / theirs.total()),
        )
    present = specials.keys() & set(ids.tolist())
    if present and not present & separators:
        raise dead_end(
            "The start of {} has the token {}, and none with the ID {}. Name the one that ends "
            "its documents with {eos}, or add {trust_tokenizer:True}.",
            *(file.location, specials[min(present)], importer.layout.eos_id),
        )
