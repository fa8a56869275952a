"""What the formats share."""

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

Obstacles = dict[Any, object]  # reasons, as text or messages, each with whether it holds


class NeedsLibraryError(Exception):
    """Our kernel would not give this file's exact IDs. The message says what stands in the way."""


@dataclass(frozen=True)
class TokenizerFile:
    """A file to read, with what the user said of it in case it does not."""

    data: bytes
    origin: Origin = field(default_factory=Origin)
    given: RuleOverrides = field(default_factory=RuleOverrides)

    @cached_property
    def json(self) -> dict[str, Any]:
        """Empty if it is another kind of file."""
        return orjson.loads(self.data) if re.match(rb"\s*\{", self.data) else {}


def without_randomness(document: dict[str, Any]) -> bytes:
    """A tokenizer.json that gives each text all of its IDs, and always the same."""
    model = document["model"] | ({"dropout": None} if document["model"].get("dropout") else {})
    return orjson.dumps(document | {"model": model, "truncation": None, "padding": None})


def lines(rows: Iterable[str]) -> bytes:
    return "".join(f"{row}\n" for row in rows).encode()


def first_unsupported_reason(obstacles: Obstacles) -> Message | None:
    return next((Message("{}", reason) for reason, holds in obstacles.items() if holds), None)


def lost_preparation(rules: PreTokenizer) -> Obstacles:
    """The obstacles for a file that says nothing of what comes before the pattern."""
    return {
        Message("the format has no {normalize}"): rules.normalize,
        Message("the format has no {digits}"): rules.digits,
    }


def lost_pattern(rules: PreTokenizer, dialect: str) -> Obstacles:
    try:
        rules.regexes_in(dialect)
    except PatternError as error:
        return {f"the pattern has {error}, which its regex engine may read otherwise": True}
    return {}


def shared_name(model: Model) -> Obstacles:
    """The obstacle for a file that knows its tokens by name, as `▁` is known for a space."""
    name, count = Counter(model.names).most_common(1)[0]
    return {f"two tokens would have the name {name!r}": count > 1}


def tokens_by_id(entries: Iterable[tuple[bytes, int]]) -> tuple[bytes, ...]:
    tokens: dict[int, bytes] = {}
    for token, id_ in entries:
        if id_ in tokens or not 0 <= expect(int, id_) < MAX_VOCAB_SIZE:
            raise ValueError(f"the ID {id_} is used twice or is not below {MAX_VOCAB_SIZE:,}")
        tokens[id_] = token
    size = max((id_ + 1 for id_, token in tokens.items() if token), default=0)
    return tuple(tokens.get(id_, b"") for id_ in range(size))
