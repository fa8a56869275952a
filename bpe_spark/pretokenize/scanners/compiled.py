"""Cut texts by a compiled pattern's tables, without a branch for each piece.

`regex/tables.py` explains the machine, and `backtracking.scan` is the reference.
"""

from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, U8, Texts
from bpe_spark.kernels.intrinsics import get, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.pretokenize.characters import read_character
from bpe_spark.pretokenize.regex.nfa import GAP, MATCH
from bpe_spark.pretokenize.regex.tables import END_SHIFT, REGISTERS, SET_SHIFT, SplitTables
from bpe_spark.pretokenize.scanners.blockwise import CHUNK_PIECES

_POSITION_MASK = (1 << END_SHIFT) - 1
_LEAST_ROOM = 1 << 10


def scan(tables: SplitTables, texts: Texts) -> Iterator[I64]:
    """Yield chunks of bounds. Cuts that the machine may still take back wait for the next chunk."""
    cuts = np.zeros(min(CHUNK_PIECES, texts.nbytes) + 4 * _LEAST_ROOM, np.int64)
    registers = np.zeros(REGISTERS, np.int64)
    text = position = row = count = 0
    while text < len(texts):
        text, position, row, count = _scan_chunk(
            tables, texts.data, texts.offsets, text, position, row, count, registers, cuts
        )
        final = pieces = count
        if text < len(texts):  # one is held back, since the next may join its gap
            oldest = int(tables.oldest[row // (tables.edge + 1)])
            final = pieces = max(
                (int(registers[oldest]) if tables.uses_registers else count - oldest) - 1, 0
            )
        else:
            cuts[count + 1] = MATCH
        if tables.has_gaps:
            pieces = _join_gaps(cuts, final)
        if pieces:
            yield cuts[: pieces + 1]
        cuts[0] = cuts[pieces]
        cuts[1 : count - final + 1] = cuts[final + 1 : count + 1]
        registers -= final
        count -= final
        if count > len(cuts) // 2:
            cuts = np.concatenate([cuts, cuts])


@inline
def _cut(
    tables: SplitTables, cell: int, position: int, count: int, registers: I64, cuts: I64
) -> int:
    """Make one move: take cuts back, and write one at `position`. Return the new count."""
    move = get(tables.moves, cell)
    if tables.uses_registers:
        count = get(registers, move & REGISTERS - 1) + 1
        put(registers, move >> SET_SHIFT & REGISTERS - 1, count)
    else:
        count += 1 - (move & REGISTERS - 1)
    put(cuts, count, position | move & ~_POSITION_MASK)
    return count


@kernel
def _scan_chunk(
    tables: SplitTables,
    data: U8,
    offsets: I64,
    text: int,
    position: int,
    row: int,
    count: int,
    registers: I64,
    cuts: I64,
) -> tuple[int, int, int, int]:
    """Scan until `cuts` is nearly full. Return the text, position, row and count reached."""
    while text + 1 < len(offsets) and count + _LEAST_ROOM < len(cuts):
        end = get(offsets, text + 1)
        stop = min(end, position + len(cuts) - count - 3)
        while position < stop:
            symbol, after = read_character(tables.symbols, data, position, end)
            cell, row = row + symbol, get(tables.rows, row + symbol)
            count, position = _cut(tables, cell, position, count, registers, cuts), after
        if position == end:
            if row:
                count = _cut(tables, row + tables.edge, end, count, registers, cuts)
            text, row = text + 1, 0
    return text, position, row, count


@kernel
def _join_gaps(cuts: I64, count: int) -> int:
    """Drop the cuts inside gaps, and clear each cut's kind of end. Return how many are left."""
    kept = 0
    for index in range(1, count + 1):
        cut, later = get(cuts, index), get(cuts, index + 1)
        put(cuts, kept + 1, cut & _POSITION_MASK)
        kept += (cut >> END_SHIFT == MATCH) | (later >> END_SHIFT != GAP)
    return kept
