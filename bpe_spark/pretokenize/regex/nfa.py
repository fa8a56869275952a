"""Turn a pattern's tree into a nondeterministic automaton (NFA), and step through it.

The automaton reads *symbols*: the classes of characters that the pattern tells apart. A *thread* is
a node that a match has reached. Threads are kept in order of priority, which is the order in which
a backtracking engine would try them. A look-around may see only one character.
"""

from collections.abc import Iterable
from typing import NamedTuple

from bpe_spark.pretokenize.regex.tree import (
    Atomic,
    Chars,
    Choice,
    Concat,
    Look,
    Node,
    PatternError,
    Repeat,
    walk,
)
from bpe_spark.pretokenize.unicode import ANYTHING

# The first nodes end a piece: a match, or one character that none covers. A GAP joins the gap
# before it, and a NEW_GAP does not.
MATCH, GAP, NEW_GAP = ENDS = range(3)
Threads = tuple[int, ...]
_MOST_SYMBOLS, _MOST_NODES, _MOST_WORK = 255, 5000, 1_000_000


class _Step(NamedTuple):
    """A node that reads one of these symbols and goes on to the node `onward`."""

    symbols: int  # a bit for each
    onward: int


class _Test(NamedTuple):
    """A node that goes on to `onward` if the look-around, which starts at `body`, holds."""

    look: Look
    body: int
    onward: int


def symbols_of(trees: Iterable[Node]) -> list[int]:
    """Partition the code points into the fewest sets that no class of the patterns divides."""
    symbols = [ANYTHING]
    for codes in dict.fromkeys(n.codes for t in trees for n in walk(t) if isinstance(n, Chars)):
        for index, symbol in enumerate(symbols[:]):
            if (inside := symbol & codes) and inside != symbol:
                symbols[index] = symbol ^ inside
                symbols.append(inside)
        if len(symbols) > _MOST_SYMBOLS:
            raise PatternError(f"over {_MOST_SYMBOLS} kinds of character")
    return symbols


class Nfa:
    """A pattern's automaton. `edge` is an extra symbol, in no class, for both ends of the text."""

    def __init__(self, tree: Node, symbols: list[int]) -> None:
        self._symbols, self.edge = symbols, len(symbols)
        self._nodes: list[_Step | _Test | list[int]] = [[] for _ in ENDS]  # a list is a fork
        self._behind: list[int] = []
        self._followed: dict[tuple[Threads, int, int], tuple[Threads, int | None]] = {}
        self._work = 0
        self.start = self._build(tree, MATCH)

    def bits(self, chars: Chars) -> int:
        """Return a mask of the symbols that make up a class."""
        return sum(1 << n for n, symbol in enumerate(self._symbols) if symbol & chars.codes)

    def as_seen_behind(self, symbol: int) -> int:
        """Return the last symbol that no look-behind can tell from this one, to save states."""
        return next(
            other
            for other in range(self.edge, -1, -1)
            if all((bits >> other ^ bits >> symbol) & 1 == 0 for bits in self._behind)
        )

    def spend(self, work: int) -> None:
        """Count work, and give up on a pattern that takes too much."""
        self._work += work
        if self._work > _MOST_WORK:
            raise PatternError("too many states")

    def follow(self, threads: Threads, before: int, symbol: int) -> tuple[Threads, int | None]:
        """Advance the threads over a symbol, with the symbol `before` behind them.

        Also return the end that a thread reaches in front of the symbol, if any. That end beats all
        threads of lower priority, so those are left out.
        """
        key = threads, before, symbol
        if key not in self._followed:
            self._followed[key] = self._follow(*key)
        return self._followed[key]

    def _follow(self, threads: Threads, before: int, symbol: int) -> tuple[Threads, int | None]:
        pending, seen, onward = list(reversed(threads)), set(), {}
        while pending and pending[-1] not in ENDS:
            if (thread := pending.pop()) in seen:
                continue
            seen.add(thread)
            node = self._nodes[thread]
            if isinstance(node, list):
                pending += reversed(node)
            elif isinstance(node, _Step):
                if node.symbols >> symbol & 1:
                    onward[node.onward] = True
            elif self._look_matches(node, before, symbol) != node.look.negated:
                pending.append(node.onward)
        self.spend(len(seen))
        return tuple(onward), pending[-1] if pending else None

    def _look_matches(self, test: _Test, before: int, symbol: int) -> bool:
        if test.look.behind:
            before, symbol = self.edge, before
        threads, end = self.follow((test.body,), before, symbol)
        if end is not None or not threads:
            return end is not None
        self.spend(self.edge)
        if any(self.follow(threads, symbol, later)[1] is None for later in range(self.edge + 1)):
            raise PatternError("a look-ahead past one character")
        return True

    def _add(self, node: _Step | _Test | list[int]) -> int:
        if len(self._nodes) > _MOST_NODES:
            raise PatternError("too many states")
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _build(self, node: Node, onward: int) -> int:
        """Add the nodes that match `node` and then go to `onward`. Return the first of them."""
        match node:
            case Chars():
                return self._add(_Step(self.bits(node), onward))
            case Concat(parts):
                for part in reversed(parts):
                    onward = self._build(part, onward)
                return onward
            case Choice(parts):
                return self._add([self._build(part, onward) for part in parts])
            case Repeat():
                return self._repeat(node, onward, onward)
            case Atomic(body):
                return self._atomic(body, onward)
            case Look(body, behind):
                if behind:
                    choices = body.parts if isinstance(body, Choice) else [body]
                    singles = [choice for choice in choices if isinstance(choice, Chars)]
                    if len(singles) < len(choices):
                        raise PatternError("a look-behind past one character")
                    self._behind += map(self.bits, singles)
                return self._add(_Test(node, self._build(body, MATCH), onward))

    def _repeat(self, repeat: Repeat, onward: int, early: int) -> int:
        """Build a repeat. It goes to `early` if it stops short of its most, else to `onward`."""
        order = -1 if repeat.lazy else 1
        if repeat.most is None:
            fork: list[int] = []
            onward = self._add(fork)
            fork += [self._build(repeat.body, onward), early][::order]
        for _ in range((repeat.most or 0) - repeat.least):
            onward = self._add([self._build(repeat.body, onward), early][::order])
        for _ in range(repeat.least):
            onward = self._build(repeat.body, onward)
        return onward

    def _atomic(self, body: Node, onward: int) -> int:
        """Build an atomic group, in the cases that need no backtracking control.

        `x++` is `x+(?!x)`, and at a pattern's end nothing could ask for a character back.
        """
        if onward == MATCH or all(isinstance(node, Chars | Concat) for node in walk(body)):
            return self._build(body, onward)
        if isinstance(body, Repeat) and isinstance(body.body, Chars):
            if body.lazy:
                return self._build(Repeat(body.body, body.least, body.least), onward)
            return self._repeat(body, onward, self._build(Look(body.body, negated=True), onward))
        raise PatternError("a possessive repeat or atomic group of more than one class")
