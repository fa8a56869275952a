"""Cut bytes into tokens by the vocabulary alone: the longest match, or the path of best score.

The tokens form an Aho-Corasick automaton. A node is a prefix of a token, node 0 the empty one, and
an open-addressed table finds a node by its parent and last byte. One pass over a word then meets
every token that ends at each place, the longest first, however long the tokens are.
Both ways are segmenters, with the arguments that `word_models.py` describes. `reference.py` has
the plain versions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, U8, U32, Texts
from bpe_spark.kernels.intrinsics import fold_multiply, get, put
from bpe_spark.kernels.jit import inline, kernel, subroutine
from bpe_spark.tokenizer.encoder.memory import Workspace

NO_PATH = -1
_NONE = -1
_UNREACHED = -(1 << 62)
_EDGE_MIX = 0x2545F4914F6CDD1D


class Automaton(NamedTuple):
    """A vocabulary as an Aho-Corasick automaton."""

    entries: I32  # the hash table of edges: each slot holds a node, or 0
    edges: I64  # by node: its parent above its last byte
    suffixes: I32  # by node: the longest other node that it ends in
    longest: I32  # by node: the longest token that it ends in, or _NONE
    shorter: I32  # by token: the longest other token that it ends in, or _NONE
    lengths: I32  # by token


class ScoredAutomaton(NamedTuple):
    """An automaton with a score for each token, for Viterbi's algorithm."""

    automaton: Automaton
    scores: I32  # by token


def build_automaton(tokens: Sequence[bytes]) -> Automaton:
    """Build the automaton of these tokens. An empty token is never matched."""
    texts = Texts.of(tokens)
    lengths, nodes = np.diff(texts.offsets).astype(np.int32), texts.nbytes + 1
    automaton = Automaton(
        np.zeros(2 << nodes.bit_length(), np.int32),
        np.zeros(nodes, np.int64),
        np.zeros(nodes, np.int32),
        np.full(nodes, _NONE, np.int32),
        np.full(len(tokens), _NONE, np.int32),
        lengths,
    )
    _fill(automaton, texts.data, texts.offsets, np.argsort(-lengths), np.zeros_like(lengths))
    return automaton


@inline
def _entry_of(automaton: Automaton, edge: int) -> int:
    """Return the table's slot for this edge: where it is, or where it would go."""
    entries = automaton.entries
    entry = fold_multiply(edge, _EDGE_MIX) & len(entries) - 1
    while get(entries, entry) and get(automaton.edges, get(entries, entry)) != edge:
        entry = entry + 1 & len(entries) - 1
    return entry


@inline
def _advance(automaton: Automaton, node: int, byte: int) -> int:
    """Return the longest node that is a suffix of this node's bytes followed by `byte`."""
    while True:
        child = get(automaton.entries, _entry_of(automaton, node << 8 | byte))
        if child or not node:
            return child
        node = get(automaton.suffixes, node)


@kernel
def _fill(automaton: Automaton, data: U8, offsets: I64, longest_first: I64, reached: I32) -> None:
    """Insert the tokens one depth at a time, so that a new node's suffixes already exist."""
    nodes, depth, unfinished = 1, 0, len(longest_first)
    while unfinished:
        for turn in range(unfinished):
            id_ = get(longest_first, turn)
            if get(automaton.lengths, id_) == depth:
                unfinished = turn
                break
            parent, byte = get(reached, id_), get(data, get(offsets, id_) + depth)
            entry = _entry_of(automaton, parent << 8 | byte)
            if not get(automaton.entries, entry):
                suffix = _advance(automaton, get(automaton.suffixes, parent), byte)
                put(automaton.entries, entry, nodes)
                put(automaton.edges, nodes, parent << 8 | byte)
                put(automaton.suffixes, nodes, suffix)
                put(automaton.longest, nodes, get(automaton.longest, suffix))
                nodes += 1
            node = get(automaton.entries, entry)
            put(reached, id_, node)
            if get(automaton.lengths, id_) == depth + 1:
                put(automaton.shorter, id_, get(automaton.longest, node))
                put(automaton.longest, node, id_)
        depth += 1


@subroutine
def longest_matches(
    automaton: Automaton, space: Workspace, start: int, end: int, count: int, ids: U32, out: int
) -> int:
    """Take the longest token at each place, as WordPiece does. Return NO_PATH if none fits."""
    while start < end:
        node, match = 0, _NONE
        for position in range(start, end):
            entry = _entry_of(automaton, node << 8 | get(space.text, position))
            node = get(automaton.entries, entry)
            if not node:
                break
            id_ = get(automaton.longest, node)
            if id_ != _NONE and get(automaton.lengths, id_) == position + 1 - start:
                match = id_
        if match == _NONE:
            return NO_PATH
        put(ids, out, match)
        start, out = start + get(automaton.lengths, match), out + 1
    return out


@subroutine
def best_path(
    scored: ScoredAutomaton, space: Workspace, start: int, end: int, count: int, ids: U32, out: int
) -> int:
    """Write the tokens with the highest total score, by Viterbi's algorithm.

    A tie goes to the path whose last token is longest, and so on backwards.
    """
    automaton, totals, last_tokens = scored.automaton, space.queue, space.before
    put(totals, start, 0)
    node = 0
    for position in range(start + 1, end + 1):
        node = _advance(automaton, node, get(space.text, position - 1))
        best, last, id_ = _UNREACHED, _NONE, get(automaton.longest, node)
        while id_ != _NONE:
            before = get(totals, position - get(automaton.lengths, id_))
            if before != _UNREACHED and before + get(scored.scores, id_) > best:
                best, last = before + get(scored.scores, id_), id_
            id_ = get(automaton.shorter, id_)
        put(totals, position, best)
        put(last_tokens, position, last)
    if get(totals, end) == _UNREACHED:
        return NO_PATH
    return _write_path(automaton.lengths, last_tokens, start, end, ids, out)


@inline
def _write_path(lengths: I32, last_tokens: I32, start: int, end: int, ids: U32, out: int) -> int:
    """Follow `last_tokens` back from `end`, and write the tokens in reading order."""
    position = end
    while position > start:
        position, out = position - get(lengths, get(last_tokens, position)), out + 1
    place = out
    while end > start:
        place -= 1
        put(ids, place, get(last_tokens, end))
        end -= get(lengths, get(last_tokens, end))
    return out
