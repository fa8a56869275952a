"""Parse a pattern into a tree, as one engine reads it.

Syntax that the engine might read in another way than we do raises a PatternError.

>>> parse("a{1,3}+", "tiktoken") == parse("(?>a{1,3})", "oniguruma")
True
>>> parse("a{1,3}+", "oniguruma") == parse("(?:a{1,3})+", "tiktoken")
True
"""

import functools
import re
from itertools import pairwise
from typing import NoReturn

import numpy as np

from bpe_spark.pretokenize.regex.dialects import DIALECTS, ONIGURUMA, Dialect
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
from bpe_spark.pretokenize.unicode import (
    ANYTHING,
    CODE_POINTS,
    Ranges,
    in_any_case,
    named_set,
    set_of,
)

_CONTROLS = dict(zip("tnrfva", b"\t\n\r\f\v\a", strict=True))
_PYTHON_CLASS = r"\[\^?+\]?+(?:\\.|(?!\[:)[^\]\\])*+\]"


class _ClassReader:
    """A cursor in a pattern that reads single characters: literals, escapes and classes."""

    def __init__(self, source: str, dialect: Dialect) -> None:
        self.source, self.dialect, self.at = source, dialect, 0

    def take(self, token: str) -> re.Match[str] | None:
        """Match a regex at the cursor, and move past it if it matches."""
        if match := re.compile(token, re.DOTALL).match(self.source, self.at):
            self.at = match.end()
        return match

    def sees(self, *starts: str) -> bool:
        """Return whether one of these strings is at the cursor."""
        return self.source.startswith(starts, self.at)

    def refuse(self) -> NoReturn:
        if self.at >= len(self.source):
            raise PatternError("an early end")
        raise PatternError(f"{self.source[self.at : self.at + 12]!r} at position {self.at}")

    def chars(self, ignores_case: bool) -> Chars:
        """Read a literal, an escape or a class in brackets."""
        start = self.at
        if self.dialect.asks_engine_for_sets:
            escapes = rf"\\(?:[pP](?:{self.dialect.category})|{self.dialect.escape}|[sSdDwW])"
            if not (self.take(_PYTHON_CLASS) or self.take(escapes)):
                self._literal()
            codes = _python_set(self.source[start : self.at], ignores_case)
        elif self.take(r"\["):
            codes = self._class(ignores_case)
        elif (named := self._named_class(ignores_case, is_bare=True)) is not None:
            codes = named
        else:
            code = self._literal()
            codes = self._set_in_case([(code, code)], ignores_case)
        return Chars(codes & ANYTHING, self.source[start : self.at])

    def word(self, is_bare: bool = True) -> int:
        r"""Return the set of `\w`. `is_bare` says that it stands outside brackets."""
        if self.dialect.asks_engine_for_sets:
            return _python_set(r"\w", False) & ANYTHING
        more = self.dialect.more_word + (self.dialect.more_bare_word if is_bare else "")
        codes = named_set("Alphabetic") | named_set("M") | named_set("Nd") | named_set("Pc")
        return codes | set_of((ord(character), ord(character)) for character in more)

    def _class(self, ignores_case: bool) -> int:
        """Read a class, from just after its `[`."""
        negated = self.take(r"\^")
        codes = self._union(ignores_case, is_first=True)
        while self.take("&&"):
            codes &= self._union(ignores_case, is_first=False)
            if ignores_case:  # the engines fold at different times
                self.refuse()
        self.at += 1
        return ANYTHING & ~codes if negated else codes

    def _union(self, ignores_case: bool, is_first: bool) -> int:
        """Read the members of a class up to its `]` or the next `&&`."""
        codes, ranges, start = 0, [], self.at
        if self.sees("&&") or (self.sees("]") and not is_first):
            self.refuse()
        while self.at == start or not self.sees("]", "&&"):
            is_odd_dash = self.sees("-") and self.at > start and not self.sees("-]")
            if is_odd_dash or self.sees("[:", "--", "~~") or (ignores_case and self.sees("[")):
                self.refuse()
            if self.take(r"\["):
                codes |= self._class(ignores_case)
            elif (named := self._named_class(ignores_case, is_bare=False)) is not None:
                codes |= named
            else:
                first = last = self._literal()
                is_range = self.source[start : self.at] != "]" and self.take(r"-(?![\]\[-]|&&)")
                if is_range and (last := self._literal()) < first:
                    self.refuse()
                ranges.append((first, last))
        return codes | self._set_in_case(ranges, ignores_case)

    def _named_class(self, ignores_case: bool, is_bare: bool) -> int | None:
        r"""Read a class such as `\d` or `\p{L}`, or return None if there is none."""
        start = self.at
        if match := self.take(r"\\([sSdDwW])"):
            name = {"s": "White_Space", "d": "Nd"}.get(match[1].lower())
            codes, negated = named_set(name) if name else self.word(is_bare), match[1].isupper()
        elif match := self.take(rf"\\([pP])({self.dialect.category})"):
            kind, _, name = match[2].strip("{^}").rpartition("=")
            try:
                codes = named_set(name, "script" if kind.lower().startswith("s") else kind or None)
            except KeyError:
                self.at = start
                self.refuse()
            negated = (match[1] == "P") != ("^" in match[2])
        else:
            return None
        if ignores_case and in_any_case(codes) != codes:
            self.at = start
            self.refuse()
        codes = ANYTHING & ~codes if negated else codes
        return codes if is_bare else self._refuse_string_folds(codes, ignores_case)

    def _literal(self) -> int:
        if match := self.take(rf"\\({self.dialect.escape})"):
            code = int(match[1][1:].strip("{}"), 16)
        elif match := self.take(r"\\([tnrfva])"):
            code = _CONTROLS[match[1]]
        elif match := self.take(r"\\[^0-9A-Za-z]|[^\\]"):
            code = ord(match[0][-1])
        else:
            self.refuse()
        if code >= CODE_POINTS or 0xD800 <= code < 0xE000:
            raise PatternError(f"{match[0]!r}, which is no character")
        return code

    def _set_in_case(self, ranges: Ranges, ignores_case: bool) -> int:
        codes = in_any_case(set_of(ranges)) if ignores_case else set_of(ranges)
        return self._refuse_string_folds(codes, ignores_case)

    def _refuse_string_folds(self, codes: int, ignores_case: bool) -> int:
        """Return the set unchanged, unless a member would match several characters."""
        if ignores_case and self.dialect.folds_strings and codes & string_folds()[0]:
            raise PatternError("a case-insensitive character that also matches two, as ß does")
        return codes


@functools.cache
def string_folds() -> tuple[int, set[str]]:
    """Return the characters that fold to several, and the first two letters of those folds."""
    folds = {code: fold for code in range(0xFB20) if len(fold := chr(code).casefold()) > 1}
    return set_of((code, code) for code in folds), {fold[:2] for fold in folds.values()}


@functools.cache
def _python_set(atom: str, ignores_case: bool) -> int:
    """Ask the `regex` package which code points a class matches."""
    import regex

    if len(atom) == 1 and not ignores_case:
        return 1 << ord(atom)
    everything = np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    matches = regex.finditer(f"(?:{atom})+", everything, regex.IGNORECASE if ignores_case else 0)
    return set_of((match.start(), match.end() - 1) for match in matches)


_MOST_DEPTH, _MOST_COUNT, _MOST_CHARS = 40, 100_000, 2000
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}


@functools.lru_cache(maxsize=256)
def parse(pattern: str, dialect: str) -> Node:
    return _Parser(pattern, dialect).pattern()


def parsed(pattern: str, dialect: str) -> Node | None:
    """Parse a pattern, or return None where `parse` would raise."""
    try:
        return parse(pattern, dialect)
    except PatternError:
        return None


class _Parser(_ClassReader):
    """A recursive descent parser for alternatives, sequences, groups and repeats."""

    def __init__(self, source: str, dialect: str) -> None:
        super().__init__(source, DIALECTS[dialect])
        self._has_angles = dialect == ONIGURUMA  # elsewhere `\<` may be an anchor
        self._folded = ""  # the case-insensitive literals of this alternative so far
        self._chars = 0

    def pattern(self) -> Node:
        """Read the whole pattern.

        A bare `(?i)` is taken only at the start, where all engines agree on what it covers.
        """
        flags = self._flags(frozenset(), r"\)") if self.sees("(?") else None
        tree = self._choice(flags or frozenset(), 0)
        if self.at < len(self.source):
            self.refuse()
        return tree

    def _flags(self, outer: frozenset[str], end: str) -> frozenset[str] | None:
        letters = f"[{''.join(self.dialect.flags)}]"
        if not (match := self.take(rf"\(\?(?!\))({letters}*)(?:-({letters}+))?{end}")):
            return None
        on, off = ({self.dialect.flags[letter] for letter in side} for side in match.groups(""))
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
        if self.sees(*self.dialect.anchors) and (match := self.take(r"\\?.")):
            lines = {"^": LINE_START, "$": LINE_END} if "m" in flags else {}
            return lines.get(match[0]) or self.dialect.anchors[match[0]]
        if match := self.take(r"\\[bB]"):
            return word_edge(Chars(self.word(), r"\w"), match[0] == r"\B")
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
        """Record case-insensitive literals, and refuse two in a row that match one character."""
        recent, self._folded = self._folded[-1:] + literals, self._folded + literals
        if any(left + right in string_folds()[1] for left, right in pairwise(recent)):
            raise PatternError("case-insensitive letters that also match one, as ss matches ß")

    def _group(self, flags: frozenset[str], depth: int) -> Node:
        inner = self._flags(flags, ":")
        opening = rf"\((?:\?(<?[=!]|>)|\?(?:{self.dialect.group})|(?![?*]))"
        match = None
        if inner is None:
            match = self.take(opening) or self.refuse()
        body = self._choice(flags if inner is None else inner, depth)
        if not self.take(r"\)"):
            self.refuse()
        if not (match and match[1]):
            return body
        if match[1] == ">":
            return Atomic(body)
        behind = match[1].startswith("<")
        if behind and not all(isinstance(node, Chars | Concat | Choice) for node in walk(body)):
            raise PatternError("a look-behind of more than plain characters")
        return Look(body, behind, match[1].endswith("!"))

    def _repeated(self, body: Node) -> Node:
        """Read the quantifier after `body`, if there is one."""
        match = self.take(r"[?*+]|\{(?=,?[0-9])([0-9]{0,9})(,?)([0-9]{0,9})\}")
        if not match:
            return body
        if may_be_empty(body):  # each engine ends such a loop in its own way
            raise PatternError("a repeat of something that can be empty")
        if match[0] in _COUNTS:
            least, most = _COUNTS[match[0]]
        else:
            least = int(match[1] or 0)
            most = None if match[2] else least  # as in `{2,}` and `{2}`
            if match[3]:
                most = int(match[3])
            self._note_folded(self._folded)  # a counted string may be written out
        if max(least, most or 0) > _MOST_COUNT or (most is not None and most < max(least, 1)):
            raise PatternError(f"the count {match[0]}")
        repeat = Repeat(body, least, most)
        if self.dialect.repeats_counts and match[0] not in _COUNTS:
            if self.take(r"\+(?![?+])"):
                return Repeat(repeat, 1, None) if least else self.refuse()
            if not match[2] and self.take(r"\?(?![?+])"):
                return Repeat(repeat, 0, 1)
            if self.sees("+") or (not match[2] and self.sees("?")):
                self.refuse()
        if self.take(r"\?"):
            return Repeat(body, least, most, lazy=least != most)
        return Atomic(repeat) if self.take(r"\+") else repeat
