"""Cut prepared texts into pieces, and encode those a chunk at a time.

A chunk takes one of three ways: through the word cache; through the cache and then the late merges
of superwords (`phrases.py`); or, with dropout, with no cache at all.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bpe_spark.arrays import I64, U32, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.kernels.numba_private import bind
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder import word_cache
from bpe_spark.tokenizer.encoder.cached_pieces import Chunk, encode_chunk, new_lookups
from bpe_spark.tokenizer.encoder.memory import Workspace, workspace_for
from bpe_spark.tokenizer.encoder.merge_ranks import MergeRanks, build_merge_ranks
from bpe_spark.tokenizer.encoder.merging import ByteMerges, Draws, DropoutRng, DroppedMerges, reseed
from bpe_spark.tokenizer.encoder.phrases import Stages, stages_of
from bpe_spark.tokenizer.encoder.word_cache import LONGEST_WORD, MISS
from bpe_spark.tokenizer.encoder.word_models import (
    WordModel,
    build_segmenter,
    build_word_model,
    encode_piece,
)
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import DEFAULT

_OUTPUT_ROOM = 16  # wide copies write this many IDs, however few are meant


class PieceEncoder:
    """Encodes pieces with one model. It holds a word cache, so it serves one thread at a time."""

    def __init__(
        self,
        model: Model,
        segmentation: str = DEFAULT,
        max_lines: int = word_cache.MAX_LINES,
        arena_bytes: int = word_cache.ARENA_BYTES,
        whole: bool = False,
    ) -> None:
        """Build the model's tables. With `whole`, each text is taken as one piece."""
        self._model = model
        # `Preparation` has already set the digits apart.
        rules = model.pre_tokenizer
        self._pre_tokenizer = PreTokenizer("none") if whole else replace(rules, digits=None)
        self._stages = None
        if isinstance(model, BpeModel) and rules.traits.spans_words and segmentation == DEFAULT:
            self._stages = stages_of(model)
        cached = self._stages.early if self._stages else model
        self._segmenter = build_segmenter(cached, segmentation)
        self._word_model = build_word_model(cached, self._segmenter)
        # A vocabulary's tokens are its commonest words. Low IDs go in last, to stay longest.
        starts_warm = isinstance(self._word_model, ByteMerges) and not whole
        self._likely_words = Texts.of(filter(None, reversed(cached.tokens)) if starts_warm else ())
        self._max_lines, self._arena_bytes = max_lines, arena_bytes
        self._start_afresh()

    def thread_copy(self) -> "PieceEncoder":
        """Return an encoder for another thread, with the same tables and a new cache."""
        thread_copy = copy.copy(self)
        thread_copy._start_afresh()
        return thread_copy

    def _start_afresh(self) -> None:
        """Allocate all that a thread may not share, and warm the cache with the vocabulary."""
        vars(self).pop("_dropout_model", None)
        self._rng = DropoutRng(np.zeros(1, np.int64), np.zeros(1, np.int64))
        lines = max(word_cache.FIRST_LINES, 1 << (len(self._likely_words) * 3 // 2).bit_length())
        self._cache = word_cache.new_cache(min(lines, self._max_lines), self._arena_bytes)
        self._space = workspace_for(LONGEST_WORD)
        self._lookups = new_lookups()
        words = self._likely_words
        marks, starts = np.full((2, 1), len(words))
        self._fill_cached(
            Chunk(words.data, words.offsets, marks, self._output_for(words), starts), 0
        )

    def encode(self, texts: Texts, draws: Draws | None = None) -> Encoded:
        ids, offsets = self._output_for(texts), np.zeros(len(texts) + 1, np.int64)
        text = written = dropped = 0
        for bounds in self._pre_tokenizer.chunks(texts):
            reached = int(texts.offsets.searchsorted(bounds[-1], "right"))
            marks = np.full(reached - text + 1, len(bounds) - 1)
            marks[:-1] = bounds.searchsorted(texts.offsets[text:reached])
            chunk = Chunk(texts.data, bounds, marks, ids, np.empty_like(marks))
            dropped += self._fill(chunk, written, draws)
            offsets[text:reached] = chunk.starts[:-1]
            text, written = reached, int(chunk.starts[-1])
        ids, losses = ids[:written], {"dropped_bytes": dropped}
        if self._model.unknown_id is not None:
            losses["unknown_tokens"] = int(np.count_nonzero(ids == self._model.unknown_id))
        return Encoded(ids, offsets, {name: count for name, count in losses.items() if count})

    def pieces(self, texts: Texts, draws: Draws | None) -> Iterator[tuple[int, int, list[int]]]:
        """Yield each piece's start, its end and its IDs."""
        ids = self._output_for(texts)
        for bounds in self._pre_tokenizer.chunks(texts):
            starts = np.empty_like(bounds)
            self._fill(Chunk(texts.data, bounds, np.arange(len(bounds)), ids, starts), 0, draws)
            for i in range(len(bounds) - 1):
                yield int(bounds[i]), int(bounds[i + 1]), ids[starts[i] : starts[i + 1]].tolist()

    def bound_fill(self, chunk: Chunk) -> Callable[[], int] | None:
        """Return a call that runs `encode_chunk` on this chunk, or None for superwords.

        The call keeps the present cache, so bind it again now and then to let the cache grow.
        """
        if self._stages:
            return None
        self._cache = word_cache.grown(self._cache, self._max_lines)
        state = self._word_model, self._cache, self._space, self._lookups
        return bind(encode_chunk, *state, chunk, 0)

    def _output_for(self, texts: Texts) -> U32:
        """Allocate room for a token and a `</w>` per byte. Unwritten pages take no memory."""
        per_byte = 2 if self._model.traits.marks_end else 1
        return np.empty(per_byte * texts.nbytes + _OUTPUT_ROOM, np.uint32)

    def _fill(self, chunk: Chunk, out: int, draws: Draws | None) -> int:
        """Write the chunk's IDs from `out` on. Return the number of bytes that had no token."""
        if draws is not None:
            return self._fill_with_dropout(draws, chunk, out)
        if self._stages:
            return self._fill_in_stages(self._stages, chunk, out)
        return self._fill_cached(chunk, out)

    def _fill_cached(self, chunk: Chunk, out: int) -> int:
        self._cache = word_cache.grown(self._cache, self._max_lines)
        encode = partial(encode_chunk, self._word_model, self._cache)
        dropped = encode(self._space, self._lookups, chunk, out)
        if dropped == MISS:
            dropped = encode(_workspace_of(chunk), self._lookups, chunk, out)
        return dropped

    def _fill_in_stages(self, stages: Stages, chunk: Chunk, out: int) -> int:
        words, places = stages.cut(chunk.data, chunk.bounds)
        ends = np.empty_like(places)
        dropped = self._fill_cached(Chunk(chunk.data, words, places, chunk.ids, ends), out)
        stages.merge_late(chunk.data, chunk.bounds, chunk.ids, ends)
        ends.take(chunk.marks, out=chunk.starts)
        return dropped

    def _fill_with_dropout(self, draws: Draws, chunk: Chunk, out: int) -> int:
        self._rng.threshold[0] = draws.threshold
        seeds, ends = draws.seeds(chunk.bounds[:-1]), np.full(len(chunk.bounds), out)
        dropped = _encode_with_dropout(
            self._dropout_model, self._rng, seeds, _workspace_of(chunk), chunk, ends
        )
        ends.take(chunk.marks, out=chunk.starts)
        return dropped

    @cached_property
    def _dropout_model(self) -> WordModel:
        ranks = build_merge_ranks(self._model) if self._stages else self._segmenter
        assert isinstance(ranks, MergeRanks)
        return build_word_model(self._model, DroppedMerges(ranks, self._rng))


def _workspace_of(chunk: Chunk) -> Workspace:
    return workspace_for(int(np.diff(chunk.bounds).max()))


def word_encoder(model: Model) -> PieceEncoder:
    """Return an encoder for distinct pieces, each given as a text.

    Such pieces never repeat, so only the words inside phrases are worth a large cache.
    """
    spans_words = model.pre_tokenizer.traits.spans_words
    lines = word_cache.MAX_LINES // 4 if spans_words else word_cache.FIRST_LINES
    return PieceEncoder(model, max_lines=lines, whole=True)


@kernel
def _encode_with_dropout(
    model: WordModel, rng: DropoutRng, seeds: I64, space: Workspace, chunk: Chunk, ends: I64
) -> int:
    """Encode each piece with dropout, and return the number of bytes that had no token.

    `rng` is the generator inside `model`, and is seeded anew for each piece.
    """
    data, bounds, ids, dropped = chunk.data, chunk.bounds, chunk.ids, 0
    for piece in range(len(seeds)):
        reseed(rng, get(seeds, piece))
        start, end = get(bounds, piece), get(bounds, piece + 1)
        after, lost = encode_piece(model, space, data, start, end, ids, get(ends, piece))
        put(ends, piece + 1, after)
        dropped += lost
    return dropped
