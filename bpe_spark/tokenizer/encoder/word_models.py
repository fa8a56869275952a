"""Encode one piece: spell it in base symbols, and have a segmenter cut those into tokens.

Both steps are chosen by the class of their first argument, when a kernel is compiled.

`encode_piece(model, space, data, start, end, ids, out)` writes the tokens of `data[start:end]` from
`ids[out]` on. It returns where they end, and how many bytes had no token. `reference.encode_piece`
is the plain version.

`segment_run(segmenter, space, start, end, count, ids, out)` takes a run of known symbols, both as
bytes in `space.text[start:end]` and as `count` IDs from `space.symbols[1]` on. It writes the tokens
from `ids[out]` on, and returns where they end, or NO_PATH.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bpe_spark.arrays import U8, U32
from bpe_spark.kernels.intrinsics import copy64, get, put
from bpe_spark.kernels.jit import inline, subroutine
from bpe_spark.kernels.numba_private import by_class
from bpe_spark.pretokenize.characters import WHITESPACE, class_table, skip_run
from bpe_spark.registry import Registry
from bpe_spark.tokenizer.encoder.automaton import (
    NO_PATH,
    Automaton,
    ScoredAutomaton,
    best_path,
    build_automaton,
    longest_matches,
)
from bpe_spark.tokenizer.encoder.memory import Workspace
from bpe_spark.tokenizer.encoder.merge_ranks import MergeRanks, build_merge_ranks
from bpe_spark.tokenizer.encoder.merging import (
    ByteMerges,
    DroppedMerges,
    merge_run,
    merge_run_with_dropout,
    merge_word,
)
from bpe_spark.tokenizer.encoder.whole_tokens import (
    ABSENT,
    WholeWords,
    build_whole_characters,
    build_whole_words,
    whole_word,
)
from bpe_spark.tokenizer.models.kinds import LONGEST_MATCHES, MERGES, SCORES
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START, Model
from bpe_spark.tokenizer.options import SHORTEST

Segmenter = MergeRanks | DroppedMerges | Automaton | ScoredAutomaton
segment_run = by_class(
    {
        MergeRanks: merge_run,
        DroppedMerges: merge_run_with_dropout,
        Automaton: longest_matches,
        ScoredAutomaton: best_path,
    }
)


_METHODS: Registry[Callable[[Any], Segmenter]] = Registry(
    "way to cut words",
    {
        MERGES: build_merge_ranks,
        LONGEST_MATCHES: lambda model: build_automaton(model.tokens),
        SCORES: lambda model: ScoredAutomaton(
            build_automaton(model.tokens), np.array(model.scores, np.int32)
        ),
    },
)

_START_MARK, _END_MARK = WORD_START[0], WORD_END[0]


def build_segmenter(model: Model, segmentation: str) -> Segmenter:
    """Build the tables with which the model cuts a run of known symbols into tokens."""
    if segmentation == SHORTEST:
        # Another library's vocabulary may hold its special tokens, which text must not become.
        special = set(model.special_tokens.values())
        tokens = [
            b"" if id_ in special and len(token) > 1 else token
            for id_, token in enumerate(model.tokens)
        ]
        return ScoredAutomaton(build_automaton(tokens), np.full(len(tokens), -1, np.int32))
    return _METHODS[model.traits.method](model)


class Bytes(NamedTuple):
    """Byte-level BPE's alphabet and segmenter, for dropout and for shortest segmentation."""

    segmenter: Segmenter
    alphabet: WholeWords


class Characters(NamedTuple):
    """The alphabet and segmenter of a model of characters, and its rules for words."""

    segmenter: Segmenter
    alphabet: WholeWords
    classes: U8
    keeps_spaces: bool
    marks_start: bool
    marks_end: bool
    attaches_end: bool
    byte_fallback: bool
    first_byte_id: int
    unknown_id: int


WordModel = ByteMerges | Bytes | Characters


def build_word_model(model: Model, segmenter: Segmenter) -> WordModel:
    """Gather the tables with which `encode_piece` encodes for this model and segmenter."""
    if model.traits.of_bytes:
        if isinstance(segmenter, MergeRanks):
            words = build_whole_words(model.tokens if model.ignore_merges else ())
            return ByteMerges(segmenter, words, build_whole_characters(model))
        return Bytes(segmenter, build_whole_words(model.alphabet))
    return Characters(
        segmenter,
        build_whole_words(model.alphabet),
        class_table(),
        keeps_spaces=model.traits.keeps_spaces,
        marks_start=model.traits.marks_start,
        marks_end=model.end_of_word != "none",
        attaches_end=model.end_of_word == "attached",
        byte_fallback=model.byte_fallback,
        first_byte_id=model.first_byte_id,
        unknown_id=model.unknown_id or 0,
    )


@subroutine
def _encode_bytes(
    model: Bytes, space: Workspace, data: U8, start: int, end: int, ids: U32, out: int
) -> tuple[int, int]:
    count = 0
    for position in range(start, end):
        symbol = whole_word(model.alphabet, data, position, 1)
        if symbol != ABSENT:
            put(space.text, count, get(data, position))
            count += 1
            put(space.symbols, count, symbol)
    return segment_run(model.segmenter, space, 0, count, count, ids, out), end - start - count


@inline
def _copy_marked(model: Characters, text: U8, data: U8, start: int, end: int) -> int:
    """Copy the word to `text` with its start or end mark, and return its length there."""
    first = int(model.marks_start)
    put(text, 0, _START_MARK)
    for done in range(0, end - start, 64):
        copy64(text, first + done, data, start + done)
    put(text, first + end - start, _END_MARK)
    return first + end - start + model.marks_end


@inline
def _symbol_end(model: Characters, text: U8, position: int) -> int:
    """Return where the base symbol at `position` ends.

    `_copy_marked` always writes an end mark after the word, so the scan cannot run past it.
    """
    if get(text, position) == _END_MARK:
        return position + 1
    position += 1
    while get(text, position) & 0xC0 == 0x80:
        position += 1
    return position + (model.attaches_end and get(text, position) == _END_MARK)


@inline
def _encode_runs(model: Characters, space: Workspace, length: int, ids: U32, out: int) -> int:
    """Segment each run of known symbols, and write bytes or `<unk>` for the symbols between.

    No token holds a symbol outside the alphabet, so the runs are independent.
    """
    text, alphabet = space.text, model.alphabet
    position = first = count = 0
    while position < length:
        after = _symbol_end(model, text, position)
        symbol = whole_word(alphabet, text, position, after - position)
        if symbol != ABSENT:
            count += 1
            put(space.symbols, count, symbol)
        else:
            if count:
                out = segment_run(model.segmenter, space, first, position, count, ids, out)
            if model.byte_fallback:
                for place in range(position, after):
                    put(ids, out, model.first_byte_id + get(text, place))
                    out += 1
            elif count or not position or not model.keeps_spaces:  # else it joins the last one
                put(ids, out, model.unknown_id)
                out += 1
            first, count = after, 0
        position = after
    if count:
        out = segment_run(model.segmenter, space, first, length, count, ids, out)
    return out


@inline
def _encode_whole(model: Characters, space: Workspace, length: int, ids: U32, out: int) -> int:
    """Segment a word for WordPiece. If any of it has no token, all of it is one unknown token."""
    after: int = segment_run(model.segmenter, space, 0, length, 0, ids, out)
    if after != NO_PATH:
        return after
    put(ids, out, model.unknown_id)
    return out + 1


@subroutine
def _encode_characters(
    model: Characters, space: Workspace, data: U8, start: int, end: int, ids: U32, out: int
) -> tuple[int, int]:
    while start < end:
        word_end = end
        if not model.keeps_spaces:
            start = skip_run(model.classes, data, start, end, WHITESPACE)
            word_end = skip_run(model.classes, data, start, end, ~WHITESPACE)
        if start < word_end:
            length = _copy_marked(model, space.text, data, start, word_end)
            if model.marks_start:
                out = _encode_whole(model, space, length, ids, out)
            else:
                out = _encode_runs(model, space, length, ids, out)
        start = word_end
    return out, 0


encode_piece = by_class(
    {ByteMerges: merge_word, Bytes: _encode_bytes, Characters: _encode_characters}
)
