"""The syntax tree of a pattern, which is the same for all dialects. Equal trees split alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bpe_spark.pretokenize.unicode import ANYTHING


class PatternError(Exception):
    """A pattern has a feature that is not supported.

    The message is a noun phrase that follows "The pattern has", such as "too many states".
    """


@dataclass(frozen=True)
class Chars:
    """One character out of a set. `source` is how the pattern wrote it."""

    codes: int = field(repr=False)
    source: str = field(default="", compare=False)


@dataclass(frozen=True)
class Concat:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    parts: tuple["Node", ...]  # the first that leads to a match wins


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    lazy: bool = False


@dataclass(frozen=True)
class Atomic:
    """A group that never backtracks into its first match. A possessive repeat is one."""

    body: "Node"


@dataclass(frozen=True)
class Look:
    """A look-ahead or a look-behind."""

    body: "Node"
    behind: bool = False
    negated: bool = False


Node = Chars | Concat | Choice | Repeat | Atomic | Look

ANY, NEWLINE = Chars(ANYTHING, r"[\s\S]"), Chars(1 << 10, r"\n")
IN_LINE = Chars(ANYTHING ^ NEWLINE.codes, r"[^\n]")
TEXT_START, TEXT_END = Look(ANY, behind=True, negated=True), Look(ANY, negated=True)
LINE_START, LINE_END = Look(IN_LINE, behind=True, negated=True), Look(IN_LINE, negated=True)
LAST_LINE_END = Look(Concat((Repeat(NEWLINE, 0, 1), TEXT_END)))


def word_edge(word: Chars, negated: bool) -> Node:
    r"""Build `\b`, or `\B` if `negated`, out of look-arounds."""
    sides = ((Look(word, True, left), Look(word, False, left == negated)) for left in (False, True))
    return Choice(tuple(map(Concat, sides)))


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all the nodes below it."""
    yield node
    if isinstance(node, Concat | Choice):
        for part in node.parts:
            yield from walk(part)
    elif not isinstance(node, Chars):
        yield from walk(node.body)


def may_be_empty(node: Node) -> bool:
    match node:
        case Concat(parts):
            return all(map(may_be_empty, parts))
        case Choice(parts):
            return any(map(may_be_empty, parts))
        case Repeat(body, least):
            return not least or may_be_empty(body)
        case Atomic(body):
            return may_be_empty(body)
    return isinstance(node, Look)
