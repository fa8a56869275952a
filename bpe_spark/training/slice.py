"""An executor's share of the words, which answers the driver's requests."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from bpe_spark.arrays import I32, I64, Array, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.alphabet import BYTE_ORDER
from bpe_spark.training import slice_kernels as kernels
from bpe_spark.training.goal import BASE_TOKENS
from bpe_spark.training.messages import Ask, Request, Survey, Tallies
from bpe_spark.training.slice_kernels import SliceArrays
from bpe_spark.words.block import WordBlock

Allocator = Callable[[str, int, Any], Array]  # zeros of a name, a length and a type
_MOST_CELLS = (1 << 32) - 1
_BYTE_IDS = np.argsort(np.frombuffer(BYTE_ORDER, np.uint8)).astype(np.int32)


def in_memory(name: str, length: int, dtype: Any) -> Array:
    return np.zeros(length, dtype)


class Slice:
    def __init__(self, state: SliceArrays, totals: dict[str, int], merges: int = 0) -> None:
        self.state, self.totals, self.merges = state, totals, merges
        self._sums = np.empty(4 * len(state.spans), np.int64)

    @classmethod
    def build(cls, block: WordBlock, tokens: int, allocate: Allocator = in_memory) -> Self:
        """Index words for a vocabulary of up to `tokens`."""
        totals = {"words": len(block), "word_bytes": block.words.nbytes}
        totals["text_bytes"] = block.text_bytes
        built = cls(_lay_out(block, tokens, allocate), totals)
        del block  # the index can have its memory
        kernels.index_base_tokens(built.state, np.zeros(BASE_TOKENS * kernels.BASE_KEYS, np.int64))
        return built

    def answer(self, request: Request, unseen_pairs: I32) -> bytes:
        """`unseen_pairs` are the merges from `self.merges` on."""
        asked = request.last - request.first if request.ask == Ask.MERGE else 0
        replayed = len(unseen_pairs) - 2 * asked
        while replayed:
            done, _ = self._apply(unseen_pairs[:replayed])
            unseen_pairs, replayed = unseen_pairs[2 * done :], replayed - 2 * done
        if request.ask == Ask.SURVEY:
            return self._survey().to_bytes()
        first, last = request.first, request.last
        weights = self._merge(unseen_pairs) if asked else self._recount(first, last)
        runs = self.state.first_run[first : last + 1]
        return Tallies(runs - runs[0], weights, self.state.run_keys[runs[0] : runs[-1]]).to_bytes()

    def _apply(self, pairs: I32) -> tuple[int, I64]:
        done, sums = kernels.apply_merges(self.state, pairs, BASE_TOKENS + self.merges, self._sums)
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
        return Survey(self.totals, np.diff(self.state.first_run[: BASE_TOKENS + self.merges + 1]))


def _lay_out(block: WordBlock, tokens: int, allocate: Allocator) -> SliceArrays:
    cells = block.words.nbytes + len(block) + 1
    if cells > _MOST_CELLS:
        raise BpeSparkError(
            f"A slice of the word table has {cells:,} bytes, and the limit is 4 GiB. Give the job "
            "more task slots and --workers, or prune with --min-word-count."
        )
    order = np.argsort(-block.counts, kind="stable")
    weights, weight_ends = _weight_table(block.counts[order], block.lengths[order])
    block_starts = np.arange(0, cells, 1 << kernels.WEIGHT_BLOCK_BITS)

    def filled(name: str, values: Array, dtype: Any) -> Array:
        array = allocate(name, len(values), dtype)
        array[:] = values
        return array

    # A merged occurrence uses up a cell and adds at most two positions, in at most two runs.
    # These are the worst cases; pages that are never written take no memory.
    runs = min(2 * cells, tokens * tokens) + BASE_TOKENS**2 + 1
    state = SliceArrays(
        symbols=allocate("symbols", cells, np.int32),
        spans=filled("spans", np.ones(tokens), np.int64),
        weights=filled("weights", weights, np.int64),
        weight_ends=filled("weight_ends", weight_ends, np.int64),
        block_weights=filled(
            "block_weights", np.searchsorted(weight_ends, block_starts, "right"), np.int32
        ),
        positions=allocate("positions", 3 * cells, np.uint32),
        first_position=allocate("first_position", tokens + 1, np.int64),
        run_keys=allocate("run_keys", runs, np.int32),
        run_ends=allocate("run_ends", runs, np.uint32),
        first_run=allocate("first_run", tokens + 1, np.int64),
        scratch=allocate("scratch", 4 * tokens, np.int64),
    )
    kernels.write_symbols(block.words.data, block.words.offsets, order, _BYTE_IDS, state.symbols)
    return state


def _weight_table(counts: I64, lengths: I64) -> tuple[I64, I64]:
    """The distinct counts of words in descending order, and the cell at which each one ends."""
    last_rows = np.flatnonzero(np.diff(counts, append=-1))
    return counts[last_rows], offsets_of(lengths + 1)[last_rows + 1]
