"""The regex engines that patterns are written for, and how their syntax differs."""

from collections.abc import Mapping
from typing import NamedTuple

from bpe_spark.pretokenize.regex.tree import (
    ANY,
    LAST_LINE_END,
    LINE_END,
    LINE_START,
    TEXT_END,
    TEXT_START,
    Choice,
    Concat,
    Look,
    Node,
)
from bpe_spark.registry import Registry

TIKTOKEN, ONIGURUMA, PYTHON = "tiktoken", "oniguruma", "regex"


class Dialect(NamedTuple):
    """How one engine reads the parts of a pattern on which the engines differ."""

    anchors: Mapping[str, Node]
    flags: Mapping[str, str]  # maps each of its flag letters to the usual letter
    escape: str  # a regex for the ways to write a code point
    category: str  # a regex for the ways to write a category or a script
    group: str  # a regex for the ways to name a group
    more_word: str = ""  # `\w` is letters, marks, digits, connectors and these
    more_bare_word: str = ""  # and outside a class, these too
    repeats_counts: bool = False  # `{1,3}+` is a repeat of a repeat, and `{2}?` an option
    folds_strings: bool = False  # `(?i:ss)` matches ß
    asks_engine_for_sets: bool = False  # the installed engine says what a class holds


_INNER_LINE_START = Concat((LINE_START, Choice((TEXT_START, Look(ANY)))))  # not at the very end
_ENDS: dict[str, Node] = {r"\A": TEXT_START, r"\z": TEXT_END}
_HEX = r"x\{[0-9A-Fa-f]{1,8}\}|u[0-9A-Fa-f]{4}"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*>"

DIALECTS = Registry(
    "regex dialect",
    {
        TIKTOKEN: Dialect(
            _ENDS | {"^": TEXT_START, "$": TEXT_END},
            {"i": "i", "s": "s", "m": "m"},
            _HEX + r"|x[0-9A-Fa-f]{2}|U[0-9A-Fa-f]{8}",
            r"[A-Z]|\{(?:(?:Script|script|sc|gc)=)?[A-Za-z_ ]+\}",
            "P?<" + _NAME,
            more_word="\u200c\u200d",
        ),
        ONIGURUMA: Dialect(
            _ENDS | {"^": _INNER_LINE_START, "$": LINE_END, r"\Z": LAST_LINE_END},
            {"i": "i", "m": "s"},
            _HEX + r"|x[0-7][0-9A-Fa-f]",
            r"\{\^?[A-Za-z_ ]+\}",
            "<" + _NAME,
            more_bare_word="²³¹¼½¾",
            repeats_counts=True,
            folds_strings=True,
        ),
        PYTHON: Dialect(
            _ENDS | {"^": TEXT_START, "$": LAST_LINE_END, r"\Z": TEXT_END},
            {"i": "i", "s": "s", "m": "m"},
            r"x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}",
            r"[A-Z]|\{[^}]+\}",
            "P?<" + _NAME,
            asks_engine_for_sets=True,
        ),
    },
)
