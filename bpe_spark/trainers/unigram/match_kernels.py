"""Match a trie at every place of the words, and count the strings that would extend it.

`symbols` has all words in one array, with a 0 before and after each, and for every character
outside the alphabet. `ends[row]` is the 0 after a word. `longest[cell]` is the trie's longest
string that starts at a cell, so the others that start there are its prefixes.

A *table* has a key and a value in each of a power of two of entries. An empty entry is two zeros.
"""

from bpe_spark.arrays import I32, I64
from bpe_spark.kernels.intrinsics import fold_multiply, get, prefetch, put
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.trainers.unigram.trie import ROOT, SYMBOL_BITS

_MIXER = 0x2545F4914F6CDD1D
_AHEAD = 16


@inline
def _home(table: I64, key: int) -> int:
    return fold_multiply(key, _MIXER) & len(table) - 2


@inline
def _entry(table: I64, key: int) -> int:
    entry = _home(table, key)
    while get(table, entry) != key and get(table, entry) != 0:
        entry = entry + 2 & len(table) - 1
    return entry


@kernel
def add_to_table(table: I64, keys: I64, values: I64) -> int:
    """Add each value to its key's entry, and return how many keys were new. All must fit."""
    new = 0
    for index in range(len(keys)):
        prefetch(table, _home(table, get(keys, min(index + _AHEAD, len(keys) - 1))))
        entry = _entry(table, get(keys, index))
        new += get(table, entry) == 0
        put(table, entry, get(keys, index))
        put(table, entry + 1, get(table, entry + 1) + get(values, index))
    return new


@kernel
def renumber(longest: I32, numbers: I32) -> None:
    for cell in range(len(longest)):
        put(longest, cell, get(numbers, get(longest, cell)))


@kernel
def lengthen(
    symbols: I32, longest: I32, lengths: I32, first: int, children: I64, cells: I64
) -> None:
    """Extend each match that is node `first` or later, as far as the table `children` leads.

    `cells` is scratch space. Picking out many matches first spares an unpredictable branch, and
    lets their loads overlap.
    """
    for start in range(0, len(longest), len(cells)):
        count = 0
        for cell in range(start, min(start + len(cells), len(longest))):
            put(cells, count, cell)
            count += get(longest, cell) >= first
        while count:
            count = _step_down(symbols, longest, lengths, children, cells, count)


@inline
def _next_key(symbols: I32, longest: I32, lengths: I32, cell: int) -> int:
    node = get(longest, cell)
    return node << SYMBOL_BITS | get(symbols, cell + get(lengths, node))


@inline
def _step_down(
    symbols: I32, longest: I32, lengths: I32, children: I64, cells: I64, count: int
) -> int:
    """Add one character to each of these matches, and keep the cells where that worked."""
    for index in range(count):
        prefetch(children, _home(children, _next_key(symbols, longest, lengths, get(cells, index))))
    kept = 0
    for index in range(count):
        cell = get(cells, index)
        child = get(children, _entry(children, _next_key(symbols, longest, lengths, cell)) + 1)
        put(longest, cell, max(child, get(longest, cell)))
        put(cells, kept, cell)
        kept += child != ROOT
    return kept


@kernel
def list_extensions(
    symbols: I32, longest: I32, first: int, length: int, start: int, keys: I64, cells: I64
) -> int:
    """List where two strings of the last level, which begins at `first`, overlap in all but one.

    Look at `len(keys)` cells from `start`, and return how many were listed.
    """
    count = 0
    for cell in range(start, min(start + len(keys), len(symbols) - length)):
        put(keys, count, get(longest, cell) << SYMBOL_BITS | get(symbols, cell + length))
        put(cells, count, cell)
        count += min(get(longest, cell), get(longest, cell + 1)) >= first
    return count


@kernel
def look_up_counts(ends: I64, counts: I64, row: int, cells: I64, weights: I64) -> None:
    """Write the count of the word at each of these ascending cells, from word `row` on."""
    for index in range(len(cells)):
        while get(ends, row) < get(cells, index):
            row += 1
        put(weights, index, get(counts, row))
