r"""Build the tables of a state machine that splits a text and reads each character once.

A backtracking engine returns to the end of a match and starts again. This machine runs the next
attempt alongside. Its state is a list of attempts, each begun where the one before has its best end
so far. When an attempt finds a later end, those after it are void, and so are the cuts they wrote.

So for every character, one attempt writes a cut just after those that came before its start, and a
new attempt starts. Under `\s*\n|\s+|x`, the text "\n  x" goes:

    sees    "\n"   " "    " "     "x"     the end
    cuts           1      1 2     1 3     1 3 4

The first attempt lives until "x". A second "\n" there would have put 4 in place of 1 3.

The state mostly knows how many cuts to take back. Where there is no bound, as under `a*b|a`, each
attempt has a register in memory for the number of cuts before it, which takes half as long again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I64, U8, U32
from bpe_spark.pretokenize.regex.nfa import GAP, MATCH, NEW_GAP, Nfa, Threads, symbols_of
from bpe_spark.pretokenize.regex.tree import Chars, Node, PatternError, Repeat
from bpe_spark.pretokenize.unicode import CODE_POINTS, mask_of

REGISTERS = 16
# A move is the cuts to take back or the register to read, then that to set, and the kind of end.
SET_SHIFT, END_SHIFT = 8, 60
_MOVE_WORK, _MOST_TAKEN_BACK = 4, 6
Attempts = list[tuple[int, Threads]]  # each with the cuts since its start, or its register


class SplitTables(NamedTuple):
    """A compiled pattern, in the arrays that the scanner's kernel reads."""

    symbols: U8  # by code point
    rows: U32  # by a state's row plus a symbol: the next state's row
    moves: I64  # by the same index: what to do to the cuts
    edge: int  # the symbol that ends a text, and leads to row 0
    oldest: U8  # by state: its first attempt's cuts or register. Earlier cuts are final.
    uses_registers: bool
    has_gaps: bool  # whether some text may be matched by nothing


class _UnboundedError(Exception):
    """The machine would have to take back more cuts than its states can count."""


class _State(NamedTuple):
    attempts: tuple[tuple[int, Threads], ...]
    before: int  # the last symbol
    runs: tuple[int, ...]  # for each earlier split, the length of its match so far


def as_run(tree: Node) -> tuple[Chars, int | None] | None:
    """Return the class and the longest match of a pattern that only repeats one class, else None.

    Such a *run* never takes a cut back, so it can share a machine with the pattern after it.
    """
    match tree:
        case Chars():
            return tree, 1
        case Repeat(Chars() as chars, 1, most, False):
            return chars, most
    return None


def build_tables(runs: Sequence[Node], tree: Node) -> SplitTables:
    """Build the tables that split by each of the runs in turn, and then by the tree."""
    symbols = symbols_of([*runs, tree])
    nfa, by_code = Nfa(tree, symbols), np.zeros(CODE_POINTS, np.uint8)
    for number, codes in enumerate(symbols):
        by_code[mask_of(codes)] = number
    try:
        return _Machine(nfa, runs, uses_registers=False).tables(by_code)
    except _UnboundedError:
        return _Machine(nfa, runs, uses_registers=True).tables(by_code)


class _Machine:
    """Finds every state that the start can reach, and the move for each state and symbol."""

    def __init__(self, nfa: Nfa, runs: Sequence[Node], uses_registers: bool) -> None:
        self._nfa, self._uses_registers = nfa, uses_registers
        self._runs = [(nfa.bits(chars), most) for chars, most in filter(None, map(as_run, runs))]
        self._behind = list(map(nfa.as_seen_behind, range(nfa.edge)))
        self._start = _State((), nfa.edge, (0,) * len(runs))

    def tables(self, symbols: U8) -> SplitTables:
        edge, states, row_of, rows, moves = self._nfa.edge, [self._start], {self._start: 0}, [], []
        for state in states:
            for symbol in range(edge + 1):
                after, move = self._move(state, symbol)
                if after not in row_of:
                    row_of[after] = len(states) * (edge + 1)
                    states.append(after)
                rows.append(row_of[after])
                moves.append(move)
        oldest = np.array(
            [reached.attempts[0][0] if reached.attempts else 0 for reached in states], np.uint8
        )
        arrays = np.array(rows, np.uint32), np.array(moves, np.int64)
        return SplitTables(symbols, *arrays, edge, oldest, self._uses_registers, self._may_fail())

    def _move(self, state: _State, symbol: int) -> tuple[_State, int]:
        """Return the state after reading a symbol, and the packed move that leads there."""
        nfa = self._nfa
        nfa.spend(_MOVE_WORK)
        runs, is_cut = self._advance_runs(state.runs, symbol)
        alive, read, end = self._advance(state, nfa.edge if is_cut else symbol)
        # A text's first character ends nothing, so its cut is only there to be overwritten.
        if self._uses_registers:
            newest = _free_register(alive)
            move = read | (newest if state.attempts else 1) << SET_SHIFT
        else:
            alive = [(cuts - read + 1, threads) for cuts, threads in alive]
            newest, move = int(not state.attempts), read
            if alive and alive[0][0] > _MOST_TAKEN_BACK:
                raise _UnboundedError
        move |= end << END_SHIFT
        if symbol == nfa.edge:
            return self._start, move
        is_first = is_cut or not state.attempts
        threads, empty = nfa.follow((nfa.start,), nfa.edge if is_first else state.before, symbol)
        gap = NEW_GAP if is_first or empty is not None else GAP
        alive.append(
            (
                newest,
                _without_earlier_threads(alive, threads if MATCH in threads else (*threads, gap)),
            )
        )
        return _State(_up_to_first_match(alive), self._behind[symbol], runs), move

    def _may_fail(self) -> bool:
        """Return whether there is a text at whose start the pattern matches no character."""
        nfa = self._nfa
        tried: list[tuple[Threads, int]] = [
            ((nfa.start,), before) for before in {*self._behind, nfa.edge}
        ]
        seen, first = set(), len(tried)
        for number, (threads, before) in enumerate(tried):
            for symbol in range(nfa.edge + (number >= first)):
                nfa.spend(1)
                onward, end = nfa.follow(threads, before, symbol)
                if end is not None and number >= first:
                    continue
                if not onward:
                    return True
                if (later := (onward, self._behind[symbol])) not in seen:
                    seen.add(later)
                    tried.append(later)
        return False

    def _advance(self, state: _State, symbol: int) -> tuple[Attempts, int, int]:
        """Advance the attempts over a symbol, up to the first that ends in front of it.

        Return those that go on, the cuts or register of the one that ends, and its kind of end.
        """
        alive: Attempts = []
        for register, threads in state.attempts:
            onward, end = self._nfa.follow(threads, state.before, symbol)
            if onward := _without_earlier_threads(alive, onward):
                alive.append((register, onward))
            if end is not None:
                return alive, register, end
        return alive, 0, MATCH

    def _advance_runs(self, lengths: tuple[int, ...], symbol: int) -> tuple[tuple[int, ...], bool]:
        """Return the runs' lengths after a symbol, and whether a run cuts in front of it."""
        after, is_cut = [], False
        for (bits, most), length in zip(self._runs, lengths, strict=True):
            inside = bits >> symbol & 1
            is_cut = is_cut or inside != (length > 0) or length == most
            after.append(inside and (1 if is_cut or most is None else length + 1))
        return tuple(after), is_cut


def _free_register(attempts: Attempts) -> int:
    taken = [register for register, _ in attempts]
    if len(attempts) == REGISTERS:
        raise PatternError("too many overlapping matches")
    return next(register for register in range(REGISTERS) if register not in taken)


def _without_earlier_threads(earlier: Attempts, threads: Threads) -> Threads:
    """Drop the threads that an earlier attempt has too.

    Any end that such a thread reaches is the earlier attempt's, and voids this one.
    """
    for _, taken in earlier:
        threads = tuple(thread for thread in threads if thread not in taken)
    return threads


def _up_to_first_match(attempts: Attempts) -> tuple[tuple[int, Threads], ...]:
    """Drop the attempts after the first that has matched, since its end will void them."""
    last = next((n for n, (_, threads) in enumerate(attempts) if MATCH in threads), len(attempts))
    return tuple(attempts[: last + 1])
