"""Cut texts by GPT-2's pattern or one of its successors, a chunk at a time.

A chunk is an array of bounds: piece i is `data[bounds[i] : bounds[i + 1]]`. ASCII is cut in blocks
of 64 bytes by `masks.py`. A piece that a block cannot decide goes to a scalar scanner.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import (
    get,
    leading_zeros,
    load64,
    put,
)
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.kernels.numba_private import bind, by_class
from bpe_spark.pretokenize.characters import class_table
from bpe_spark.pretokenize.scanners import deepseek, masks
from bpe_spark.pretokenize.scanners.scalar import cl100k_piece_end, gpt2_piece_end, o200k_piece_end

# Large enough to hide a call from Python, small enough to stay in the processor's cache.
CHUNK_PIECES = 1 << 17

# Qwen's is cl100k with single digits, and Tekken's is o200k with those and no contractions.
_GPT2, _CL100K, _QWEN, _O200K, _TEKKEN = range(5)
_SCANNERS = {"gpt2": _GPT2, "cl100k": _CL100K, "qwen": _QWEN, "o200k": _O200K, "tekken": _TEKKEN}
PATTERNS = (*_SCANNERS, "deepseek")
_BLOCK_ROOM = 64 + 8
_HIGH_BITS = 0x8080808080808080 - (1 << 64)


class _Common(NamedTuple):
    """The rules of any of these patterns but DeepSeek's, which has other character classes."""

    scanner: int
    classes: U8


_Rules = _Common | deepseek.DeepSeek


def scan(pattern: str, texts: Texts) -> Iterator[I64]:
    """Yield chunks that tile the texts. Each is overwritten by the next."""
    rules = _rules_of(pattern)
    bounds = np.empty(min(CHUNK_PIECES, texts.nbytes) + 1 + _BLOCK_ROOM, np.int64)
    position = text = 0
    while position < texts.nbytes:
        bounds[0] = position
        count, text = _scan_chunk(rules, texts.data, texts.offsets, text, bounds)
        position = int(bounds[count])
        yield bounds[: count + 1]


def bound_scan(pattern: str, texts: Texts, bounds: I64) -> Callable[[], tuple[int, int]]:
    """Return a call that cuts the texts into `bounds`, which must start at 0 and have room."""
    return bind(_scan_chunk, _rules_of(pattern), texts.data, texts.offsets, 0, bounds)


def _rules_of(pattern: str) -> _Rules:
    is_common = pattern in _SCANNERS
    return _Common(_SCANNERS[pattern], class_table()) if is_common else deepseek.deepseek()


@inline
def _most_digits(scanner: int) -> int:
    return 1 if scanner == _QWEN or scanner == _TEKKEN else 3


@inline
def _common_block_starts(rules: _Common, data: U8, start: int, end: int) -> int:
    scanner, block = rules.scanner, masks.read_block(data, start)
    if scanner == _GPT2:
        starts = masks.gpt2_starts(block)
    elif scanner <= _QWEN:
        starts = masks.cl100k_starts(block)
    else:
        starts = masks.o200k_starts(block)
    if _most_digits(scanner) == 1:
        starts |= block.digit
    return starts & masks.trusted_bits(block, end - start)


@inline
def _common_piece_end(rules: _Common, data: U8, start: int, end: int) -> int:
    scanner, classes = rules
    if scanner == _GPT2:
        return gpt2_piece_end(classes, data, start, end)
    if scanner <= _QWEN:
        return cl100k_piece_end(classes, data, start, end, _most_digits(scanner))
    return o200k_piece_end(classes, data, start, end, _most_digits(scanner), scanner == _O200K)


_block_starts = by_class({_Common: _common_block_starts, deepseek.DeepSeek: deepseek.block_starts})
_piece_end = by_class({_Common: _common_piece_end, deepseek.DeepSeek: deepseek.piece_end})


@kernel
def _scan_chunk(rules: _Rules, data: U8, offsets: I64, text: int, bounds: I64) -> tuple[int, int]:
    """Fill `bounds` on from `bounds[0]`. Return the number of pieces and the text reached."""
    count, position = 0, get(bounds, 0)
    while count + _BLOCK_ROOM < len(bounds) and text + 1 < len(offsets):
        end = get(offsets, text + 1)
        if position == end:
            text += 1
            continue
        has_ascii_ahead = not load64(data, position) & _HIGH_BITS  # enough to pay for a block
        starts = _block_starts(rules, data, position, end) if has_ascii_ahead else 0
        if starts:
            count = masks.write_positions(starts, position, bounds, count + 1) - 1
            position += 63 - leading_zeros(starts)
        else:
            position = _piece_end(rules, data, position, end)
            count += 1
            put(bounds, count, position)
    return count, text
