"""From the pieces of a pre-tokenizer to IDs, a chunk at a time.

`ends[i]` records where the IDs of the chunk's first i pieces end. Dropout passes the cache by.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from bpe_spark.arrays import I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import kernel
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder import word_cache
from bpe_spark.tokenizer.encoder.cached_pieces import encode_chunk, new_lookups
from bpe_spark.tokenizer.encoder.dropout import Draws, DropoutRng, reseed
from bpe_spark.tokenizer.encoder.merge_ranks import MergeRanks, build_merge_ranks
from bpe_spark.tokenizer.encoder.merging import DroppedMerges
from bpe_spark.tokenizer.encoder.phrases import Stages, stages_of
from bpe_spark.tokenizer.encoder.segmenters import build_segmenter
from bpe_spark.tokenizer.encoder.word_cache import LONGEST_WORD
from bpe_spark.tokenizer.encoder.word_models import WordModel, build_word_model, encode_piece
from bpe_spark.tokenizer.encoder.workspace import Workspace, workspace_for
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import DEFAULT

_OUTPUT_ROOM = 16  # wide copies write this many IDs, however few are meant


class PieceEncoder:
    """Holds the word cache, so it serves one thread at a time."""

    def __init__(
        self,
        model: Model,
        segmentation: str = DEFAULT,
        max_lines: int = word_cache.MAX_LINES,
        arena_bytes: int = word_cache.ARENA_BYTES,
        whole: bool = False,
    ) -> None:
        """With `whole`, each text is one piece."""
        self._model = model
        # Digits are set apart by now.
        rules = model.pre_tokenizer
        self._pre_tokenizer = PreTokenizer("none") if whole else replace(rules, digits=None)
        self._stages = None
        if isinstance(model, BpeModel) and rules.traits.spans_words and segmentation == DEFAULT:
            self._stages = stages_of(model)
        cached = self._stages.early if self._stages else model
        self._segmenter = build_segmenter(cached, segmentation)
        self._word_model = build_word_model(cached, self._segmenter)
        self._max_lines, self._arena_bytes = max_lines, arena_bytes
        self._start_afresh()

    def twin(self) -> "PieceEncoder":
        """For another thread."""
        twin = copy.copy(self)
        twin._start_afresh()
        return twin

    def _start_afresh(self) -> None:
        vars(self).pop("_dropping", None)
        self._rng = DropoutRng(np.zeros(1, np.int64), np.zeros(1, np.int64))
        self._cache = word_cache.new_cache(self._max_lines, self._arena_bytes)
        self._space = workspace_for(LONGEST_WORD)
        self._lookups = new_lookups()

    def encode(self, texts: Texts, draws: Draws | None = None) -> Encoded:
        ids = self._output_for(texts)
        offsets = np.zeros(len(texts) + 1, np.int64)
        text = dropped = 0
        for bounds, ends, dropped_here in self._chunks(texts, draws, ids):
            reached = texts.offsets.searchsorted(bounds[-1], "right")
            offsets[text:reached] = ends[bounds.searchsorted(texts.offsets[text:reached])]
            text, dropped = int(reached), dropped + dropped_here
        ids.resize(offsets[-1], refcheck=False)
        losses = {"dropped_bytes": dropped}
        if self._model.unknown_id is not None:
            losses["unknown_tokens"] = int(np.count_nonzero(ids == self._model.unknown_id))
        return Encoded(ids, offsets, {name: count for name, count in losses.items() if count})

    def pieces(self, texts: Texts, draws: Draws | None) -> Iterator[tuple[int, int, list[int]]]:
        """Where each piece starts and ends, and its IDs."""
        ids = self._output_for(texts)
        for bounds, ends, _ in self._chunks(texts, draws, ids):
            for i in range(len(bounds) - 1):
                yield int(bounds[i]), int(bounds[i + 1]), ids[ends[i] : ends[i + 1]].tolist()

    def _output_for(self, texts: Texts) -> U32:
        """Room for a token and a `</w>` for each byte. What is never written takes no memory."""
        per_byte = 2 if self._model.traits.marks_end else 1
        return np.empty(per_byte * texts.nbytes + _OUTPUT_ROOM, np.uint32)

    def _chunks(
        self, texts: Texts, draws: Draws | None, ids: U32
    ) -> Iterator[tuple[I64, I64, int]]:
        """Fill `ids`, and yield each chunk's bounds, its ends, and the bytes that had no token."""
        written = 0
        for bounds in self._pre_tokenizer.chunks(texts):
            ends = np.empty(len(bounds), np.int64)
            ends[0] = written
            if draws is not None:
                dropped = self._fill_at_random(draws, texts.data, bounds, ids, ends)
            elif self._stages:
                dropped = self._fill_in_stages(self._stages, texts.data, bounds, ids, ends)
            else:
                dropped = self._fill_cached(texts.data, bounds, ids, ends)
            written = ends[-1]
            yield bounds, ends, dropped

    def _fill_cached(self, data: U8, bounds: I64, ids: U32, ends: I64) -> int:
        self._cache = word_cache.grown(self._cache, self._max_lines)
        space, done, dropped = self._space, 0, 0
        while True:
            done, lost = encode_chunk(
                self._word_model, self._cache, space, self._lookups, data, bounds, done, ids, ends
            )
            dropped += lost
            if done == len(bounds) - 1:
                return dropped
            space = workspace_for(int(np.diff(bounds).max()))

    def _fill_in_stages(self, stages: Stages, data: U8, bounds: I64, ids: U32, ends: I64) -> int:
        words, places = stages.cut(data, bounds)
        word_ends = np.empty_like(words)
        word_ends[0] = ends[0]
        dropped = self._fill_cached(data, words, ids, word_ends)
        word_ends.take(places, out=ends)
        stages.merge_on(data, bounds, ids, ends)
        return dropped

    def _fill_at_random(self, draws: Draws, data: U8, bounds: I64, ids: U32, ends: I64) -> int:
        self._rng.threshold[0] = draws.threshold
        space, seeds = workspace_for(int(np.diff(bounds).max())), draws.seeds(bounds[:-1])
        return _encode_each(self._dropping, self._rng, seeds, space, data, bounds, ids, ends)

    @cached_property
    def _dropping(self) -> WordModel:
        ranks = build_merge_ranks(self._model) if self._stages else self._segmenter
        assert isinstance(ranks, MergeRanks)
        return build_word_model(self._model, DroppedMerges(ranks, self._rng))


def word_encoder(model: Model) -> PieceEncoder:
    """For distinct pieces, each as a text. Only the words inside phrases are worth a cache."""
    spans_words = model.pre_tokenizer.traits.spans_words
    lines = word_cache.MAX_LINES // 4 if spans_words else word_cache.FIRST_LINES
    return PieceEncoder(model, max_lines=lines, whole=True)


@kernel
def _encode_each(
    model: WordModel,
    rng: DropoutRng,
    seeds: I64,
    space: Workspace,
    data: U8,
    bounds: I64,
    ids: U32,
    ends: I64,
) -> int:
    """The word model's segmenter draws from this generator. Return the bytes dropped."""
    dropped = 0
    for piece in range(len(seeds)):
        reseed(rng, get(seeds, piece))
        start, end = get(bounds, piece), get(bounds, piece + 1)
        after, lost = encode_piece(model, space, data, start, end, ids, get(ends, piece))
        put(ends, piece + 1, after)
        dropped += lost
    return dropped
