"""Hold an executor's share of the words, apply merges to it, and report the new pair counts."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from bpe_spark.arrays import I32, I64, Array, offsets_of
from bpe_spark.errors import Message, refusal
from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER
from bpe_spark.trainers.bpe import slice_kernels as kernels
from bpe_spark.trainers.bpe import slice_setup as setup
from bpe_spark.trainers.bpe.cells import FIRST_WIDE, Cells
from bpe_spark.trainers.bpe.languages import counts_by_language, most_entries
from bpe_spark.trainers.bpe.runs import Runs, list_keys
from bpe_spark.trainers.bpe.slice_kernels import SliceArrays
from bpe_spark.trainers.bpe.slice_setup import BYTE_KEYS, BYTE_TOKENS
from bpe_spark.trainers.messages import Allocator, Ask, NeighbourCounts, Request, Survey
from bpe_spark.wordcount.batch import WordBatch, WordsByLanguage

_MOST_CELLS, _MOST_SPARE_INDEX = (1 << 32) - 1, 1 << 28
_USE_SMALLER_SLICES = Message(
    "Give the job more task slots and {workers}, or prune with {min_word_count}."
)
_BYTE_IDS = np.argsort(np.frombuffer(BYTE_ORDER, np.uint8)).astype(np.int32)


class BaseSymbols(Protocol):
    """What words are first spelt in, if not in bytes: characters, or a parent's tokens."""

    @property
    def size(self) -> int: ...
    def spell(self, batch: WordBatch, order: I64) -> tuple[I32, I64]: ...


class Slice:
    """One task's words as tokens, with an index of their pairs.

    `base` is the number of base symbols, and `merges` is how many merges have been applied.
    """

    def __init__(
        self, state: SliceArrays, totals: dict[str, int], base: int, merges: int = 0
    ) -> None:
        self.state, self.totals, self.base, self.merges = state, totals, base, merges
        self._runs = Runs(state.entries, state.blocks, state.first_run)
        self._sums = np.empty(4 * len(state.spans), np.int64)
        # The index is built at first use, when the batch of words has freed its memory.
        self._make_index: Callable[[Slice], None] | None = None

    @classmethod
    def build(
        cls, batch: WordBatch, allocate: Allocator, tokens: int, alphabet: BaseSymbols | None = None
    ) -> Self:
        """Build a slice with room for `tokens`, spelt in an alphabet or else in bytes."""
        base, totals = alphabet.size if alphabet else BYTE_TOKENS, batch.totals
        new_slice = cls(_lay_out(batch, alphabet, base, tokens, allocate), totals, base)
        new_slice._make_index = cls._index_symbols if alphabet else cls._index_bytes
        return new_slice

    def _index_bytes(self) -> None:
        setup.index_bytes(self.state, np.zeros(BYTE_TOKENS * BYTE_KEYS, np.int64))

    def _index_symbols(self) -> None:
        by_token = np.empty(len(self.state.cells), np.uint32)
        setup.index_symbols(self.state, np.zeros(self.base + 1, np.int64), by_token, self._sums)

    def answer(self, request: Request, new_pairs: I32) -> bytes:
        """Apply `new_pairs`, the merges that this slice has not seen, and answer the request."""
        merges_to_report = request.last - request.first if request.ask == Ask.MERGE else 0
        is_by_language = len(self.state.language_ends) > 0
        replayed = len(new_pairs) - (0 if is_by_language else 2 * merges_to_report)
        self.replay(new_pairs[:replayed])
        if request.ask == Ask.SURVEY:
            return self._survey().to_bytes()
        if request.ask == Ask.WEIGH:
            counts = np.zeros(self.base + self.merges, np.int64)
            kernels.weigh_tokens(self.state, counts)
            return counts.tobytes()
        first, last = request.first, request.last
        if is_by_language:
            return counts_by_language(self.state, first, last).to_bytes()
        weights = (
            self._merge(new_pairs[replayed:]) if merges_to_report else self._recount(first, last)
        )
        runs, keys = self.state.first_run[first : last + 1], np.empty(len(weights), np.int32)
        list_keys(self._runs, first, last, keys)
        return NeighbourCounts(runs - runs[0], weights, keys).to_bytes()

    def replay(self, pairs: I32) -> None:
        """Apply merges without reporting their counts."""
        if self._make_index:
            self._make_index(self)
            self._make_index = None
        while len(pairs):
            pairs = pairs[2 * self._apply(pairs)[0] :]

    def _apply(self, pairs: I32) -> tuple[int, I64]:
        """Apply as many merges as there is room to report. Return how many, and their counts."""
        done, sums = kernels.apply_merges(self.state, pairs, self.base + self.merges, self._sums)
        if len(pairs) and not done:
            raise refusal(
                "A slice of the word table has too many distinct pairs. {}", _USE_SMALLER_SLICES
            )
        self.merges += done
        return done, self._sums[:sums]

    def _merge(self, pairs: I32) -> I64:
        """Apply merges, and return the count of each pair that holds a new token."""
        done, sums = self._apply(pairs)
        parts = []
        while 2 * done < len(pairs):
            parts.append(sums.copy())
            more, sums = self._apply(pairs[2 * done :])
            done += more
        return np.concatenate([*parts, sums]) if parts else sums

    def _recount(self, first: int, last: int) -> I64:
        sums = np.empty(self.state.first_run[last] - self.state.first_run[first], np.int64)
        kernels.recount(self.state, first, last, sums)
        return sums

    def _survey(self) -> Survey:
        tokens = self.base + self.merges
        if len(self.state.language_ends):
            return Survey(self.totals, most_entries(self.state, tokens))
        return Survey(self.totals, np.diff(self.state.first_run[: tokens + 1]))


def _lay_out(
    batch: WordBatch, alphabet: BaseSymbols | None, base: int, tokens: int, allocate: Allocator
) -> SliceArrays:
    """Allocate a slice's arrays, and write the words into its cells, the most frequent first."""
    rows = batch.rows if isinstance(batch, WordsByLanguage) else np.array([0, len(batch)])
    order = np.concatenate(
        [a + np.argsort(-batch.counts[a:b], kind="stable") for a, b in pairwise(rows)]
    )
    # Words of equal count lie together, so only the last word of each count is recorded.
    last_rows = np.flatnonzero(np.diff(batch.counts[order], append=-1))
    weights = batch.counts[order[last_rows]]
    if alphabet:
        cells, weight_ends = _cells_of_symbols(*alphabet.spell(batch, order), last_rows, allocate)
    else:
        cells, weight_ends = _cells_of_bytes(batch, order, last_rows, allocate)
    page_starts = np.arange(0, len(cells), 1 << kernels.WEIGHT_PAGE_BITS)
    spans = np.ones(tokens)
    spans[FIRST_WIDE:base] = 2

    language_ends = lengths = np.empty(0, np.int64)
    if isinstance(batch, WordsByLanguage):  # parity always starts from bytes
        language_ends = batch.words.offsets[rows[1:]] + rows[1:]
        lengths = np.tile(np.diff(offsets_of(batch.lengths * batch.counts)[rows]), 2)

    def filled(name: str, values: Array, dtype: Any) -> Array:
        array = allocate(name, len(values), dtype)
        array[:] = values
        return array

    # Pages that are never written take no memory, but no system hands out more than it has.
    # So only a small slice gets room for the worst case, in which nearly every pair is distinct.
    index_room = 3 * len(cells) + min(12 * len(cells), _MOST_SPARE_INDEX) + 1
    return SliceArrays(
        cells=cells,
        spans=filled("spans", spans, np.int64),
        weights=filled("weights", weights, np.int64),
        weight_ends=filled("weight_ends", weight_ends, np.int64),
        page_weights=filled(
            "page_weights", np.searchsorted(weight_ends, page_starts, "right"), np.int32
        ),
        entries=allocate("entries", index_room, np.uint32),
        blocks=allocate("blocks", tokens + 1, np.int64),
        first_run=allocate("first_run", tokens + 1, np.int64),
        index_limit=filled("index_limit", np.array([len(cells)]), np.int64),
        run_stats=allocate("run_stats", 2 * kernels.STATS_FIELDS * tokens, np.int64),
        language_ends=filled("language_ends", language_ends, np.int64),
        lengths=filled("lengths", lengths, np.int64),
    )


def _cells_of_bytes(
    batch: WordBatch, order: I64, rows: I64, allocate: Allocator
) -> tuple[Cells, I64]:
    """Return the cells of the words in this order, and the cell where each of `rows` ends."""
    ends = batch.lengths[order].cumsum()[rows] + rows + 1
    cells = _new_cells(batch.words.nbytes + len(batch) + 1, allocate)
    setup.write_bytes(batch.words.data, batch.words.offsets, order, _BYTE_IDS, cells)
    return cells, ends


def _cells_of_symbols(
    symbols: I32, word_ends: I64, rows: I64, allocate: Allocator
) -> tuple[Cells, I64]:
    """Return the cells of words that are spelt already, and the cell where each of `rows` ends."""
    cells = _new_cells(len(symbols) + int(np.count_nonzero(symbols >= FIRST_WIDE)), allocate)
    ends = word_ends[rows]
    setup.write_symbols(symbols, ends, cells)
    return cells, ends


def _new_cells(count: int, allocate: Allocator) -> Cells:
    if count > _MOST_CELLS:
        problem = f"A slice of the word table has {count:,} symbols, and the limit is 4 Gi."
        raise refusal("{} {}", problem, _USE_SMALLER_SLICES)
    return allocate("cells", count, np.uint16)
