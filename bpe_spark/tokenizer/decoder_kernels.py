"""Join the bytes of many tokens. `Decoder.join` is the plain version.

Token i is `data[offsets[i] : offsets[i + 1]]`. Common tokens have low IDs, so the part of both
arrays that is in use stays in the processor's cache.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8, Array, Texts
from bpe_spark.kernels.intrinsics import copy16, get, put
from bpe_spark.kernels.jit import kernel, kernel_with_gil
from bpe_spark.kernels.numba_private import list_item
from bpe_spark.tokenizer.models.subword import ENDS_WORD, STARTS_WORD

_SPACE = ord(" ")


class Spellings(NamedTuple):
    """The tokens' bytes, and the rules for the spaces between them."""

    data: U8
    offsets: I32
    word_edges: U8  # by ID, as `SubwordModel` has them; empty if the tokens hold their spaces
    drops_first_space: bool


def spellings_of(tokens: list[bytes], word_edges: U8 | None, drops_first_space: bool) -> Spellings:
    texts, edges = Texts.of(tokens), np.empty(0, np.uint8) if word_edges is None else word_edges
    return Spellings(texts.data, texts.offsets.astype(np.int32), edges, drops_first_space)


def list_as_array(ids: list[int]) -> I64:
    """Copy a list of IDs, several times as fast as NumPy. What is not an integer becomes -1."""
    array = np.empty(len(ids), np.int64)
    _copy_list(id(ids), array)
    return array


def join_texts(spellings: Spellings, ids: Array, offsets: I64) -> Texts | None:
    """Decode text i from `ids[offsets[i] : offsets[i + 1]]`. Return None if an ID has no token."""
    if (size := _most_bytes(spellings.offsets, len(spellings.word_edges), ids)) < 0:
        return None
    data, ends = np.empty(size + PADDING, np.uint8), np.zeros(len(offsets), np.int64)
    _join(*spellings, ids, offsets, data, ends)
    return Texts(data, ends)


@kernel_with_gil
def _copy_list(address: int, array: I64) -> None:
    for index in range(len(array)):
        put(array, index, list_item(address, index))


@kernel
def _most_bytes(token_offsets: I32, has_edges: int, ids: Array) -> int:
    """Return the room that the IDs' text needs, or -1 if one of them has no token."""
    total = len(ids) if has_edges else 0
    for index in range(len(ids)):
        id_ = get(ids, index)
        if id_ < 0 or id_ >= len(token_offsets) - 1:
            return -1
        size = get(token_offsets, id_ + 1) - get(token_offsets, id_)
        if size == 0 and not has_edges:  # a model with edges has no gaps, but an empty `</w>`
            return -1
        total += size
    return total


@kernel
def _join(
    tokens: U8,
    token_offsets: I32,
    word_edges: U8,
    drops_first_space: bool,
    ids: Array,
    offsets: I64,
    data: U8,
    ends: I64,
) -> None:
    out = 0
    for text in range(len(offsets) - 1):
        first = get(offsets, text)
        for index in range(first, get(offsets, text + 1)):
            id_ = get(ids, index)
            start, end = get(token_offsets, id_), get(token_offsets, id_ + 1)
            if index == first:
                start += drops_first_space and get(tokens, start) == _SPACE
            elif len(word_edges):
                before = get(word_edges, get(ids, index - 1))
                put(data, out, _SPACE)
                out += (before & ENDS_WORD | get(word_edges, id_) & STARTS_WORD) != 0
            copy16(data, out, tokens, start)
            while end - start > 16:
                start, out = start + 16, out + 16
                copy16(data, out, tokens, start)
            out += end - start
        put(ends, text + 1, out)
