r"""Translate a pattern for another engine, by writing its tree back as text.

>>> translate(r"(?P<n>\p{N}{1,3}+)|\U0001F600", "tiktoken", "oniguruma")
'(?>\\p{N}{1,3})|😀'
"""

from collections.abc import Callable

from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.pretokenize.regex.parser import parse, parsed
from bpe_spark.pretokenize.regex.tree import (
    Atomic,
    Chars,
    Choice,
    Concat,
    Look,
    Node,
    PatternError,
    Repeat,
    may_be_empty,
)
from bpe_spark.pretokenize.unicode import ANYTHING, ranges_of

_SIGNS = {(0, 1): "?", (0, None): "*", (1, None): "+"}


def translate(pattern: str, dialect: str, target: str) -> str:
    """Return a pattern that splits in the `target` dialect as this one does in `dialect`."""
    if dialect == target:
        return pattern
    tree = parse(pattern, dialect)
    if dialect == PYTHON and may_be_empty(tree):
        raise PatternError("matches that can be empty")
    if parsed(pattern, target) == tree:
        return pattern
    return to_pattern(
        tree, lambda c: c.source if parsed(c.source, target) == c else listed(c.codes)
    )


def listed(codes: int) -> str:
    """Write a set of code points as a class of ranges, which every engine reads alike."""
    if codes in (0, ANYTHING):
        return r"[\s\S]" if codes else r"[^\s\S]"
    if codes.bit_count() == 1:
        return _escaped(codes.bit_length() - 1)
    ranges = ("-".join(map(_escaped, sorted({*ends}))) for ends in ranges_of(codes))
    return f"[{''.join(ranges)}]"


def _escaped(code: int) -> str:
    if code > 0xFFFF or (code < 0x80 and chr(code).isalnum()):  # no escape is shared above FFFF
        return chr(code)
    return rf"\u{code:04X}"


def to_pattern(node: Node, chars: Callable[[Chars], str]) -> str:
    """Write a tree as a pattern. `chars` writes each of its sets of characters."""

    def grouped(part: Node, bare: tuple[type, ...]) -> str:
        return (
            to_pattern(part, chars) if isinstance(part, bare) else f"(?:{to_pattern(part, chars)})"
        )

    match node:
        case Chars():
            return chars(node)
        case Concat(parts):
            return "".join(grouped(part, (Chars, Concat, Repeat, Atomic, Look)) for part in parts)
        case Choice(parts):
            return "|".join(to_pattern(part, chars) for part in parts)
        case Repeat(body, least, most, lazy):
            count = _SIGNS.get((least, most)) or f"{{{least},{most or ''}}}"
            return grouped(body, (Chars, Atomic)) + count + ("?" if lazy else "")
        case Atomic(body):
            return f"(?>{to_pattern(body, chars)})"
        case Look(body, behind, negated):
            direction, test = "<" if behind else "", "!" if negated else "="
            return f"(?{direction}{test}{to_pattern(body, chars)})"
