r"""From a pattern to its tree, as one engine reads it.

>>> parse("a{1,3}+", "tiktoken") == parse("(?>a{1,3})", "oniguruma")
True
>>> parse("a{1,3}+", "oniguruma") == parse("(?:a{1,3})+", "tiktoken")
True
"""

import functools
from itertools import pairwise

from bpe_spark.pretokenize.regex.classes import ClassReader, string_folds
from bpe_spark.pretokenize.regex.dialects import DIALECTS, ONIGURUMA
from bpe_spark.pretokenize.regex.tree import (
    ANY,
    IN_LINE,
    LINE_END,
    LINE_START,
    Atomic,
    Chars,
    Choice,
    Concat,
    Look,
    Node,
    PatternError,
    Repeat,
    may_be_empty,
    walk,
    word_edge,
)

_MOST_DEPTH, _MOST_COUNT, _MOST_CHARS = 40, 100_000, 2000
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}


@functools.lru_cache(maxsize=256)
def parse(pattern: str, dialect: str) -> Node:
    return _Parser(pattern, dialect).pattern()


def parsed(pattern: str, dialect: str) -> Node | None:
    try:
        return parse(pattern, dialect)
    except PatternError:
        return None


class _Parser(ClassReader):
    def __init__(self, source: str, dialect: str) -> None:
        super().__init__(source, DIALECTS[dialect])
        self._has_angles = dialect == ONIGURUMA  # elsewhere `\<` may be an anchor
        self._folded = ""  # the case-insensitive literals of this alternative so far
        self._chars = 0

    def pattern(self) -> Node:
        """Only at the start do all engines agree on what a bare `(?i)` covers."""
        flags = self._flags(frozenset(), r"\)") if self.sees("(?") else None
        tree = self._choice(flags or frozenset(), 0)
        if self.at < len(self.source):
            self.refuse()
        return tree

    def _flags(self, outer: frozenset[str], end: str) -> frozenset[str] | None:
        letters = f"[{''.join(self.dialect.flags)}]"
        if not (found := self.take(rf"\(\?(?!\))({letters}*)(?:-({letters}+))?{end}")):
            return None
        on, off = ({self.dialect.flags[letter] for letter in side} for side in found.groups(""))
        return (outer | on) - off

    def _choice(self, flags: frozenset[str], depth: int) -> Node:
        if depth > _MOST_DEPTH:
            raise PatternError(f"groups over {_MOST_DEPTH} deep")
        parts = [self._concat(flags, depth)]
        while self.take(r"\|"):
            self._folded = ""
            parts.append(self._concat(flags, depth))
        return Choice(tuple(parts)) if parts[1:] else parts[0]

    def _concat(self, flags: frozenset[str], depth: int) -> Node:
        parts: list[Node] = []
        while self.at < len(self.source) and not self.sees("|", ")"):
            part = self._repeated(self._atom(flags, depth))
            parts += part.parts if isinstance(part, Concat) else [part]
        return parts[0] if len(parts) == 1 else Concat(tuple(parts))

    def _atom(self, flags: frozenset[str], depth: int) -> Node:
        if self.sees("("):
            return self._group(flags, depth + 1)
        if self.sees(*self.dialect.anchors) and (found := self.take(r"\\?.")):
            lines = {"^": LINE_START, "$": LINE_END} if "m" in flags else {}
            return lines.get(found[0]) or self.dialect.anchors[found[0]]
        if found := self.take(r"\\[bB]"):
            return word_edge(Chars(self.word(), r"\w"), found[0] == r"\B")
        if self.take(r"\."):
            return ANY if "s" in flags else IN_LINE
        if self.sees(*"?*+{") or (self.sees(r"\<", r"\>") and not self._has_angles):
            self.refuse()
        self._chars += 1
        if self._chars > _MOST_CHARS:
            raise PatternError(f"over {_MOST_CHARS:,} characters and classes")
        chars = self.chars("i" in flags)
        if "i" in flags and self.dialect.folds_strings and 0 < chars.codes.bit_count() <= 4:
            self._note_folded(chr(chars.codes.bit_length() - 1).casefold())
        return chars

    def _note_folded(self, literals: str) -> None:
        recent, self._folded = self._folded[-1:] + literals, self._folded + literals
        if any(left + right in string_folds()[1] for left, right in pairwise(recent)):
            raise PatternError("case-insensitive letters that also match one, as ss matches ß")

    def _group(self, flags: frozenset[str], depth: int) -> Node:
        inner = self._flags(flags, ":")
        opening = rf"\((?:\?(<?[=!]|>)|\?(?:{self.dialect.group})|(?![?*]))"
        found = None if inner is not None else self.take(opening) or self.refuse()
        body = self._choice(flags if inner is None else inner, depth)
        if not self.take(r"\)"):
            self.refuse()
        if not (found and found[1]):
            return body
        if found[1] == ">":
            return Atomic(body)
        behind = found[1].startswith("<")
        if behind and not all(isinstance(node, Chars | Concat | Choice) for node in walk(body)):
            raise PatternError("a look-behind of more than plain characters")
        return Look(body, behind, found[1].endswith("!"))

    def _repeated(self, body: Node) -> Node:
        found = self.take(r"[?*+]|\{(?=,?[0-9])([0-9]{0,9})(,?)([0-9]{0,9})\}")
        if not found:
            return body
        if may_be_empty(body):  # each engine ends such a loop in its own way
            raise PatternError("a repeat of something that can be empty")
        if found[0] in _COUNTS:
            least, most = _COUNTS[found[0]]
        else:
            least = int(found[1] or 0)
            most = int(found[3]) if found[3] else None if found[2] else least
            self._note_folded(self._folded)  # a counted string may be written out
        if max(least, most or 0) > _MOST_COUNT or (most is not None and most < max(least, 1)):
            raise PatternError(f"the count {found[0]}")
        repeat = Repeat(body, least, most)
        if self.dialect.repeats_counts and found[0] not in _COUNTS:
            if self.take(r"\+(?![?+])"):
                return Repeat(repeat, 1, None) if least else self.refuse()
            if not found[2] and self.take(r"\?(?![?+])"):
                return Repeat(repeat, 0, 1)
            if self.sees("+") or (not found[2] and self.sees("?")):
                self.refuse()
        if self.take(r"\?"):
            return Repeat(body, least, most, lazy=least != most)
        return Atomic(repeat) if self.take(r"\+") else repeat
