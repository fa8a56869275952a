"""An executor's share of the words, which answers the driver's requests."""

from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from bpe_spark.arrays import I32, I64, Array, offsets_of
from bpe_spark.errors import refusal
from bpe_spark.tokenizer.models.alphabet import BYTE_ORDER
from bpe_spark.training.merges import slice_kernels as kernels
from bpe_spark.training.merges import slice_setup as setup
from bpe_spark.training.merges.languages import counts_by_language, most_entries
from bpe_spark.training.merges.slice_kernels import SliceArrays
from bpe_spark.training.merges.slice_setup import BYTE_KEYS, BYTE_TOKENS
from bpe_spark.training.messages import Allocator, Ask, NeighbourCounts, Request, Survey
from bpe_spark.words.batch import WordBatch, WordsByLanguage

_MOST_CELLS = (1 << 32) - 1
_BYTE_IDS = np.argsort(np.frombuffer(BYTE_ORDER, np.uint8)).astype(np.int32)


class BaseSymbols(Protocol):
    """What words are spelt in at the start, if not bytes: characters, or a parent's tokens."""

    @property
    def size(self) -> int: ...
    def spell(self, batch: WordBatch, order: I64) -> tuple[I32, I64]: ...


class Slice:
    def __init__(
        self, state: SliceArrays, totals: dict[str, int], base: int, merges: int = 0
    ) -> None:
        self.state, self.totals, self.base, self.merges = state, totals, base, merges
        self._sums = np.empty(4 * len(state.spans), np.int64)

    @classmethod
    def build(
        cls, batch: WordBatch, allocate: Allocator, tokens: int, alphabet: BaseSymbols | None = None
    ) -> Self:
        """Index words for a vocabulary of up to `tokens`, from an alphabet or else from bytes."""
        base = alphabet.size if alphabet else BYTE_TOKENS
        built = cls(_lay_out(batch, alphabet, base, tokens, allocate), batch.totals, base)
        del batch  # the index can have its memory
        if alphabet:
            setup.index_characters(built.state, np.zeros(base + 1, np.int64), built._sums)
        else:
            setup.index_bytes(built.state, np.zeros(BYTE_TOKENS * BYTE_KEYS, np.int64))
        return built

    def answer(self, request: Request, unseen_pairs: I32) -> bytes:
        """`unseen_pairs` are the merges from `self.merges` on."""
        asked = request.last - request.first if request.ask == Ask.MERGE else 0
        is_by_language = len(self.state.language_ends) > 0
        replayed = len(unseen_pairs) - (0 if is_by_language else 2 * asked)
        self.replay(unseen_pairs[:replayed])
        if request.ask == Ask.SURVEY:
            return self._survey().to_bytes()
        if request.ask == Ask.WEIGH:
            counts = np.zeros(self.base + self.merges, np.int64)
            kernels.weigh_tokens(self.state, counts)
            return counts.tobytes()
        first, last = request.first, request.last
        if is_by_language:
            return counts_by_language(self.state, first, last).to_bytes()
        weights = self._merge(unseen_pairs[replayed:]) if asked else self._recount(first, last)
        runs = self.state.first_run[first : last + 1]
        return NeighbourCounts(
            runs - runs[0], weights, self.state.run_keys[runs[0] : runs[-1]]
        ).to_bytes()

    def replay(self, pairs: I32) -> None:
        while len(pairs):
            pairs = pairs[2 * self._apply(pairs)[0] :]

    def _apply(self, pairs: I32) -> tuple[int, I64]:
        done, sums = kernels.apply_merges(self.state, pairs, self.base + self.merges, self._sums)
        self.merges += done
        return done, self._sums[:sums]

    def _merge(self, pairs: I32) -> I64:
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
    rows = batch.rows if isinstance(batch, WordsByLanguage) else np.array([0, len(batch)])
    order = np.concatenate(
        [a + np.argsort(-batch.counts[a:b], kind="stable") for a, b in pairwise(rows)]
    )
    symbols, word_ends = _spell(batch, order, alphabet, allocate)
    cells = len(symbols)
    weights, weight_ends = _weight_table(batch.counts[order], word_ends)
    page_starts = np.arange(0, cells, 1 << kernels.WEIGHT_PAGE_BITS)

    language_ends = lengths = np.empty(0, np.int64)
    if isinstance(batch, WordsByLanguage):  # and spelt in bytes
        language_ends = batch.words.offsets[rows[1:]] + rows[1:]
        lengths = np.tile(np.diff(offsets_of(batch.lengths * batch.counts)[rows]), 2)

    def filled(name: str, values: Array, dtype: Any) -> Array:
        array = allocate(name, len(values), dtype)
        array[:] = values
        return array

    # A merged occurrence uses up a cell and adds at most two positions, in at most two runs.
    # These are the worst cases; pages that are never written take no memory.
    runs = min(2 * cells, tokens * tokens) + min(cells, base * base) + 1
    return SliceArrays(
        symbols=symbols,
        spans=filled("spans", np.ones(tokens), np.int64),
        weights=filled("weights", weights, np.int64),
        weight_ends=filled("weight_ends", weight_ends, np.int64),
        page_weights=filled(
            "page_weights", np.searchsorted(weight_ends, page_starts, "right"), np.int32
        ),
        positions=allocate("positions", 3 * cells, np.uint32),
        first_position=allocate("first_position", tokens + 1, np.int64),
        run_keys=allocate("run_keys", runs, np.int32),
        run_ends=allocate("run_ends", runs, np.uint32),
        first_run=allocate("first_run", tokens + 1, np.int64),
        scratch=allocate("scratch", 4 * tokens, np.int64),
        language_ends=filled("language_ends", language_ends, np.int64),
        lengths=filled("lengths", lengths, np.int64),
    )


def _spell(
    batch: WordBatch, order: I64, alphabet: BaseSymbols | None, allocate: Allocator
) -> tuple[I32, I64]:
    """The symbols, and the cell at which each word ends."""
    spelled, ends = alphabet.spell(batch, order) if alphabet else (None, None)
    cells = batch.words.nbytes + len(batch) + 1 if spelled is None else len(spelled)
    if cells > _MOST_CELLS:
        raise refusal(
            "A slice of the word table has {:,} symbols, and the limit is 4 Gi. Give the job "
            "more task slots and {workers}, or prune with {min_word_count}.",
            cells,
        )
    symbols = allocate("symbols", cells, np.int32)
    if ends is not None:
        symbols[:] = spelled
        return symbols, ends
    setup.write_symbols(batch.words.data, batch.words.offsets, order, _BYTE_IDS, symbols)
    return symbols, offsets_of(batch.lengths[order] + 1)[1:]


def _weight_table(counts: I64, word_ends: I64) -> tuple[I64, I64]:
    """The distinct counts of words as they follow each other, and the cell where each ends."""
    last_rows = np.flatnonzero(np.diff(counts, append=-1))
    return counts[last_rows], word_ends[last_rows]
