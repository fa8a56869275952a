r"""From a tree back to a pattern, for another engine.

>>> respelled(r"(?P<n>\p{N}{1,3}+)|\U0001F600", "tiktoken", "oniguruma")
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


def respelled(pattern: str, dialect: str, target: str) -> str:
    """A pattern that splits in the target's engine as this one does in its own."""
    if dialect == target:
        return pattern
    tree = parse(pattern, dialect)
    if dialect == PYTHON and may_be_empty(tree):
        raise PatternError("matches that can be empty")
    if parsed(pattern, target) == tree:
        return pattern
    return spell(tree, lambda c: c.source if parsed(c.source, target) == c else listed(c.codes))


def listed(codes: int) -> str:
    """The set as ranges, which every engine reads alike."""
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


def spell(node: Node, chars: Callable[[Chars], str]) -> str:
    def grouped(part: Node, bare: tuple[type, ...]) -> str:
        return spell(part, chars) if isinstance(part, bare) else f"(?:{spell(part, chars)})"

    match node:
        case Chars():
            return chars(node)
        case Concat(parts):
            return "".join(grouped(part, (Chars, Concat, Repeat, Atomic, Look)) for part in parts)
        case Choice(parts):
            return "|".join(spell(part, chars) for part in parts)
        case Repeat(body, least, most, lazy):
            count = _SIGNS.get((least, most)) or f"{{{least},{most or ''}}}"
            return grouped(body, (Chars, Atomic)) + count + ("?" if lazy else "")
        case Atomic(body):
            return f"(?>{spell(body, chars)})"
        case Look(body, behind, negated):
            return f"(?{'<' * behind}{'=!'[negated]}{spell(body, chars)})"
