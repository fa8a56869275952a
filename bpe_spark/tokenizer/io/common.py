"""What the formats share: the file to read, and reasons why a format cannot hold a model."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import orjson

from bpe_spark.errors import Message
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.tree import PatternError
from bpe_spark.tokenizer.io.origin import Origin, expect
from bpe_spark.tokenizer.models.kinds import MAX_VOCAB_SIZE
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import RuleOverrides

# Reasons why a format cannot hold a model, as text or messages, each with whether it applies.
Reasons = dict[Any, object]


class NeedsLibraryError(Exception):
    """Our kernel would not give this file's exact IDs. The message names the feature at fault."""


@dataclass(frozen=True)
class TokenizerFile:
    """A file to read: its content, where it came from, and the user's overrides of its rules."""

    data: bytes
    origin: Origin = field(default_factory=Origin)
    overrides: RuleOverrides = field(default_factory=RuleOverrides)

    @cached_property
    def json(self) -> dict[str, Any]:
        """The parsed content, or an empty dict if the file is no JSON object."""
        return orjson.loads(self.data) if re.match(rb"\s*\{", self.data) else {}


def without_randomness(document: dict[str, Any]) -> bytes:
    """Serialize a tokenizer.json with dropout, truncation and padding turned off."""
    model = document["model"] | ({"dropout": None} if document["model"].get("dropout") else {})
    return orjson.dumps(document | {"model": model, "truncation": None, "padding": None})


def lines(rows: Iterable[str]) -> bytes:
    """Join rows into a file's content, with a line break after each."""
    return "".join(f"{row}\n" for row in rows).encode()


def first_unsupported_reason(reasons: Reasons) -> Message | None:
    """Return the first reason that applies, or None."""
    return next((Message("{}", reason) for reason, applies in reasons.items() if applies), None)


def preparation_reasons(rules: PreTokenizer) -> Reasons:
    """Return the reasons against a format that can neither normalize nor split digits."""
    return {
        Message("the format has no {normalize}"): rules.normalize,
        Message("the format has no {digits}"): rules.digits,
    }


def pattern_reasons(rules: PreTokenizer, dialect: str) -> Reasons:
    """Return the reason against a format whose regex dialect cannot express the pattern."""
    try:
        rules.regexes_in(dialect)
    except PatternError as error:
        return {f"the pattern has {error}, which its regex engine may read otherwise": True}
    return {}


def shared_name_reasons(model: Model) -> Reasons:
    """Return the reason against a format that keys tokens by name, if two would share one."""
    name, count = Counter(model.names).most_common(1)[0]
    return {f"two tokens would have the name {name!r}": count > 1}


def tokens_by_id(entries: Iterable[tuple[bytes, int]]) -> tuple[bytes, ...]:
    """Order a vocabulary by ID, with b"" for unused IDs. Refuse a repeated or too large ID."""
    tokens: dict[int, bytes] = {}
    for token, id_ in entries:
        if id_ in tokens or not 0 <= expect(int, id_) < MAX_VOCAB_SIZE:
            raise ValueError(f"the ID {id_} is used twice or is not below {MAX_VOCAB_SIZE:,}")
        tokens[id_] = token
    size = max((id_ + 1 for id_, token in tokens.items() if token), default=0)
    return tuple(tokens.get(id_, b"") for id_ in range(size))
