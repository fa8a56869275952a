"""From one piece to its IDs: spell it in a model's base symbols, and hand those to a segmenter.

`encode_piece(model, space, data, start, end, ids, out)` writes the tokens of `data[start:end]`
from `ids[out]` on. It returns where they end, and how many bytes had no token.
`subword_reference.encode_piece` is the plain version.
"""

from typing import NamedTuple

from bpe_spark.arrays import U8, U32
from bpe_spark.kernels.intrinsics import copy64, get, put
from bpe_spark.kernels.jit import inline, subroutine
from bpe_spark.kernels.numba_private import by_class
from bpe_spark.pretokenize.characters import WHITESPACE, class_table, skip_run
from bpe_spark.tokenizer.encoder.automaton import NO_PATH
from bpe_spark.tokenizer.encoder.merge_ranks import MergeRanks
from bpe_spark.tokenizer.encoder.merging import ByteMerges, merge_word
from bpe_spark.tokenizer.encoder.segmenters import Segmenter, segment_run
from bpe_spark.tokenizer.encoder.whole_characters import build_whole_characters
from bpe_spark.tokenizer.encoder.whole_words import (
    ABSENT,
    WholeWords,
    build_whole_words,
    whole_word,
)
from bpe_spark.tokenizer.encoder.workspace import Workspace
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START, Model

_START_MARK, _END_MARK = WORD_START[0], WORD_END[0]


class Bytes(NamedTuple):
    """Byte-level BPE's alphabet, for the modes other than plain merging."""

    segmenter: Segmenter
    alphabet: WholeWords


class Characters(NamedTuple):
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
    """Put the word in `text` as tokens spell it, and return its length there."""
    first = int(model.marks_start)
    put(text, 0, _START_MARK)
    for done in range(0, end - start, 64):
        copy64(text, first + done, data, start + done)
    put(text, first + end - start, _END_MARK)
    return first + end - start + model.marks_end


@inline
def _symbol_end(model: Characters, text: U8, position: int) -> int:
    """The word is followed by the end mark, even where that is no part of it."""
    if get(text, position) == _END_MARK:
        return position + 1
    position += 1
    while get(text, position) & 0xC0 == 0x80:
        position += 1
    return position + (model.attaches_end and get(text, position) == _END_MARK)


@inline
def _encode_runs(model: Characters, space: Workspace, length: int, ids: U32, out: int) -> int:
    """No token holds a symbol outside the alphabet, so each run between two goes on its own."""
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
    """WordPiece knows all of a word or none of it."""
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
