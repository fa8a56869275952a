"""What a pattern means, whichever engine it was written for. Equal trees split alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bpe_spark.pretokenize.unicode import ANYTHING


class PatternError(Exception):
    """The pattern is beyond this step. The message names what it has: "a back-reference"."""


@dataclass(frozen=True)
class Chars:
    """One character of a set."""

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
    """It gives back nothing of its first match. A possessive repeat is one."""

    body: "Node"


@dataclass(frozen=True)
class Look:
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
    sides = ((Look(word, True, left), Look(word, False, left == negated)) for left in (False, True))
    return Choice(tuple(map(Concat, sides)))


def walk(node: Node) -> Iterator[Node]:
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
