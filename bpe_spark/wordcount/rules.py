"""Merge the rules that word tables, options and a parent tokenizer give, and refuse conflicts."""

from collections.abc import Iterable
from typing import Any

from bpe_spark.errors import Message, named, refusal
from bpe_spark.pretokenize.patterns import canonical_pattern
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.wordcount.options import RuleOptions

SPLITTING = ("pattern", "normalize", "digits")
_PATTERN_DETAILS = ("dialect", "before")
VOCABULARY = ("special_tokens", "added_tokens", "reserved_tokens", "initial_alphabet")
Rules = dict[str, Any]  # by the names above; a missing rule may take any value


def given_rules(options: RuleOptions) -> Rules:
    names = (*SPLITTING, *VOCABULARY)
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def agreed_rules(claims: Iterable[tuple[str, Rules]]) -> Rules:
    """Merge the rules from several origins, and refuse a contradiction.

    An origin is the start of a sentence for the error message, such as "x was counted with".
    """
    rules: Rules = {}
    origins: dict[str, str] = {}
    python_pattern = None
    for origin, claimed in claims:
        for name, given in claimed.items():
            value = _canonical(name, given)
            if name in _PATTERN_DETAILS:
                if rules.setdefault(name, value) != value:
                    problem = f"{origin} a pattern that splits differently from {origins[name]}"
                    raise refusal("{}. Give {input} in place of {words}.", problem)
            elif rules.setdefault(name, value) != value:
                raise refusal(
                    "{} {}, but {} {}. Leave the option out, or count again with one setting.",
                    *(
                        origin,
                        _described(name, value),
                        origins[name],
                        _described(name, rules[name]),
                    ),
                )
            origins.setdefault(name, origin)
        if claimed.get("dialect") == PYTHON:  # keep its regex, which only resembles a named pattern
            python_pattern = claimed["pattern"]
    return rules | {"pattern": python_pattern} if python_pattern else rules


def pre_tokenizer_of(rules: Rules, default_pattern: str) -> PreTokenizer:
    pattern = rules.get("pattern", default_pattern)
    return PreTokenizer(
        pattern,
        rules.get("normalize", ()),
        rules.get("digits"),
        rules.get("dialect"),
        rules.get("before", ()),
    )


def vocabulary_rules(rules: Rules) -> Rules:
    return {name: rules[name] for name in VOCABULARY if name in rules}


def _canonical(name: str, value: Any) -> Any:
    if name == "pattern":
        return canonical_pattern(value)
    if name == "initial_alphabet":
        return "".join(sorted(set(value)))
    if name in ("normalize", "special_tokens", "added_tokens", "before"):
        return tuple(value)
    return value


def _described(name: str, value: Any) -> Message:
    values = value if isinstance(value, tuple) else () if value is None else (value,)
    listed = ", ".join(map(repr, values))
    return Message("{} {}", named(name), listed) if values else Message("no {}", named(name))
