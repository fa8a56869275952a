"""Read what stands for one character: a literal, an escape or a class in brackets."""

import functools
import re
from typing import NoReturn

import numpy as np

from bpe_spark.pretokenize.regex.dialects import Dialect
from bpe_spark.pretokenize.regex.tree import Chars, PatternError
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


class ClassReader:
    """A place in a pattern. What an engine may read in some other way is a PatternError."""

    def __init__(self, source: str, dialect: Dialect) -> None:
        self.source, self.dialect, self.at = source, dialect, 0

    def take(self, token: str) -> re.Match[str] | None:
        if found := re.compile(token, re.DOTALL).match(self.source, self.at):
            self.at = found.end()
        return found

    def sees(self, *starts: str) -> bool:
        return self.source.startswith(starts, self.at)

    def refuse(self) -> NoReturn:
        if self.at >= len(self.source):
            raise PatternError("an early end")
        raise PatternError(f"{self.source[self.at : self.at + 12]!r} at position {self.at}")

    def chars(self, ignores_case: bool) -> Chars:
        start = self.at
        if self.dialect.uses_own_sets:
            escapes = rf"\\(?:[pP](?:{self.dialect.category})|{self.dialect.escape}|[sSdDwW])"
            if not (self.take(_PYTHON_CLASS) or self.take(escapes)):
                self._literal()
            codes = python_set(self.source[start : self.at], ignores_case)
        elif self.take(r"\["):
            codes = self._class(ignores_case)
        elif (named := self._named(ignores_case, is_bare=True)) is not None:
            codes = named
        else:
            code = self._literal()
            codes = self._cased([(code, code)], ignores_case)
        return Chars(codes & ANYTHING, self.source[start : self.at])

    def word(self, is_bare: bool = True) -> int:
        if self.dialect.uses_own_sets:
            return python_set(r"\w", False) & ANYTHING
        more = self.dialect.more_word + (self.dialect.more_bare_word if is_bare else "")
        codes = named_set("Alphabetic") | named_set("M") | named_set("Nd") | named_set("Pc")
        return codes | set_of((ord(character), ord(character)) for character in more)

    def _class(self, ignores_case: bool) -> int:
        negated = self.take(r"\^")
        codes = self._union(ignores_case, is_first=True)
        while self.take("&&"):
            codes &= self._union(ignores_case, is_first=False)
            if ignores_case:  # the engines fold at different times
                self.refuse()
        self.at += 1
        return ANYTHING & ~codes if negated else codes

    def _union(self, ignores_case: bool, is_first: bool) -> int:
        codes, ranges, start = 0, [], self.at
        if self.sees("&&") or (self.sees("]") and not is_first):
            self.refuse()
        while self.at == start or not self.sees("]", "&&"):
            is_odd_dash = self.sees("-") and self.at > start and not self.sees("-]")
            if is_odd_dash or self.sees("[:", "--", "~~") or (ignores_case and self.sees("[")):
                self.refuse()
            if self.take(r"\["):
                codes |= self._class(ignores_case)
            elif (named := self._named(ignores_case, is_bare=False)) is not None:
                codes |= named
            else:
                first = last = self._literal()
                is_range = self.source[start : self.at] != "]" and self.take(r"-(?![\]\[-]|&&)")
                if is_range and (last := self._literal()) < first:
                    self.refuse()
                ranges.append((first, last))
        return codes | self._cased(ranges, ignores_case)

    def _named(self, ignores_case: bool, is_bare: bool) -> int | None:
        start = self.at
        if found := self.take(r"\\([sSdDwW])"):
            name = {"s": "White_Space", "d": "Nd"}.get(found[1].lower())
            codes, negated = named_set(name) if name else self.word(is_bare), found[1].isupper()
        elif found := self.take(rf"\\([pP])({self.dialect.category})"):
            kind, _, name = found[2].strip("{^}").rpartition("=")
            try:
                codes = named_set(name, "script" if kind.lower().startswith("s") else kind or None)
            except KeyError:
                self.at = start
                self.refuse()
            negated = (found[1] == "P") != ("^" in found[2])
        else:
            return None
        if ignores_case and in_any_case(codes) != codes:
            self.at = start
            self.refuse()
        codes = ANYTHING & ~codes if negated else codes
        return codes if is_bare else self._without_strings(codes, ignores_case)

    def _literal(self) -> int:
        if found := self.take(rf"\\({self.dialect.escape})"):
            code = int(found[1][1:].strip("{}"), 16)
        elif found := self.take(r"\\([tnrfva])"):
            code = _CONTROLS[found[1]]
        elif found := self.take(r"\\[^0-9A-Za-z]|[^\\]"):
            code = ord(found[0][-1])
        else:
            self.refuse()
        if code >= CODE_POINTS or 0xD800 <= code < 0xE000:
            raise PatternError(f"{found[0]!r}, which is no character")
        return code

    def _cased(self, ranges: Ranges, ignores_case: bool) -> int:
        codes = in_any_case(set_of(ranges)) if ignores_case else set_of(ranges)
        return self._without_strings(codes, ignores_case)

    def _without_strings(self, codes: int, ignores_case: bool) -> int:
        if ignores_case and self.dialect.folds_strings and codes & string_folds()[0]:
            raise PatternError("a case-insensitive character that also matches two, as ß does")
        return codes


@functools.cache
def string_folds() -> tuple[int, set[str]]:
    """The characters that fold to several, and how those start."""
    folds = {code: fold for code in range(0xFB20) if len(fold := chr(code).casefold()) > 1}
    return set_of((code, code) for code in folds), {fold[:2] for fold in folds.values()}


@functools.cache
def python_set(atom: str, ignores_case: bool) -> int:
    import regex

    if len(atom) == 1 and not ignores_case:
        return 1 << ord(atom)
    everything = np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    found = regex.finditer(f"(?:{atom})+", everything, regex.IGNORECASE * ignores_case)
    return set_of((match.start(), match.end() - 1) for match in found)
