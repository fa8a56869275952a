"""What a word table and its tokenizer must agree on, and who has said what."""

from collections.abc import Iterable
from typing import Any

from bpe_spark.errors import Message, named, refusal
from bpe_spark.pretokenize.patterns import canonical_pattern
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import PYTHON
from bpe_spark.wordcount.options import RuleOptions

SPLITTING = ("pattern", "normalize", "digits")
_OF_THE_PATTERN = ("dialect", "before")
VOCABULARY = ("special_tokens", "added_tokens", "reserved_tokens", "initial_alphabet")
Rules = dict[str, Any]  # by those names; one that is left out is open


def given_rules(options: RuleOptions) -> Rules:
    names = (*SPLITTING, *VOCABULARY)
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def agreed_rules(claims: Iterable[tuple[str, Rules]]) -> Rules:
    """Join what each origin says, such as "x was counted with". A contradiction is refused."""
    rules: Rules = {}
    origins: dict[str, str] = {}
    python_pattern = None
    for origin, claimed in claims:
        for name, given in claimed.items():
            value = _canonical(name, given)
            if name in _OF_THE_PATTERN:
                if rules.setdefault(name, value) != value:
                    problem = f"{origin} a pattern that splits otherwise than {origins[name]}"
                    raise refusal("{}. Give {input} in place of {words}.", problem)
            elif rules.setdefault(name, value) != value:
                raise refusal(
                    "{} {}, but {} {}. Leave the option out, or count again with one setting.",
                    *(origin, _spelled(name, value), origins[name], _spelled(name, rules[name])),
                )
            origins.setdefault(name, origin)
        if claimed.get("dialect") == PYTHON:  # it only looks like a named one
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


def _spelled(name: str, value: Any) -> Message:
    values = value if isinstance(value, tuple) else () if value is None else (value,)
    listed = ", ".join(map(repr, values))
    return Message("{} {}", named(name), listed) if values else Message("no {}", named(name))
