"""The tokenizers under evaluation, with one view of their tokens and merges for every kind."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from bpe_spark.arrays import U8
from bpe_spark.tokenizer.models.byte_bpe import unspell
from bpe_spark.tokenizer.models.kinds import MERGES
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.tokenizer import Tokenizer

_BYTE_NAME = re.compile(r"<0x([0-9A-F]{2})>")


class MergeRule(NamedTuple):
    """A merge, as the IDs of its two halves and of the token that it makes."""

    left: int
    right: int
    made: int


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer's tokens and merges.

    By ID, `texts` has the bytes that a token stands for, and `spellings` what a reader is shown.
    The two differ where a token carries a mark, as `##ing` does. An unused ID has no spelling.
    """

    kind: str
    texts: list[bytes]
    spellings: list[bytes]
    special: frozenset[int]
    unknown_id: int | None
    merges: list[MergeRule]
    merges_decide: bool = True  # else a whole word is looked up before the merges apply

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        model = tokenizer.model
        special, unknown = frozenset(tokenizer.special_tokens.values()), tokenizer.unknown_id
        if model is not None:
            texts = model.decoded_tokens
            spellings = texts if model.traits.keeps_spaces else _token_names(tokenizer)
            decide = not model.ignore_merges
            return cls(model.kind, texts, spellings, special, unknown, _model_merges(model), decide)
        if tokenizer.proto():
            texts = tokenizer.tokens
            return cls(tokenizer.kind, texts, texts, special, unknown, [])
        document = orjson.loads(tokenizer.serialize())
        ids = _library_ids(document["model"])
        return cls(
            tokenizer.kind,
            *_library_tokens(document, ids, tokenizer),
            special,
            unknown,
            list(_library_merges(document["model"], ids)),
            not document["model"].get("ignore_merges"),
        )

    @cached_property
    def ordinary(self) -> list[int]:
        """The IDs that text is meant to encode to."""
        reserved = self.special | {self.unknown_id}
        return [
            id_ for id_, spelling in enumerate(self.spellings) if spelling and id_ not in reserved
        ]

    def traits(self) -> U8:
        """Return a byte for each ID: bit 0 for unknown, 1 for one byte, 2 for partial UTF-8."""
        traits = np.zeros(len(self.texts), np.uint8)
        texts = (self.texts[id_] for id_ in self.ordinary)
        traits[self.ordinary] = [
            (len(text) == 1) << 1 | is_partial_utf8(text) << 2 for text in texts
        ]
        if self.unknown_id is not None:
            traits[self.unknown_id] = 1
        return traits


def is_partial_utf8(data: bytes) -> bool:
    """Return whether the bytes start or end inside a character."""
    return len(data.decode(errors="ignore").encode()) != len(data)


def _model_merges(model: Model) -> list[MergeRule]:
    if model.traits.method != MERGES:  # WordPiece is trained by merges, but does not encode by them
        return []
    return [
        MergeRule(*pair, made) for pair, made in zip(model.merges, model.merged_ids, strict=True)
    ]


def _token_names(tokenizer: Tokenizer) -> list[bytes]:
    return [tokenizer.token_name(id_).encode() for id_ in range(tokenizer.vocab_size)]


def _library_ids(model: dict[str, Any]) -> dict[str, int]:
    vocab = model["vocab"]
    return vocab if isinstance(vocab, dict) else {name: id_ for id_, (name, _) in enumerate(vocab)}


def _library_tokens(
    document: dict[str, Any], ids: dict[str, int], tokenizer: Tokenizer
) -> tuple[list[bytes], list[bytes]]:
    """Return the texts and the spellings of a tokenizer that the `tokenizers` library runs."""
    model = document["model"]
    steps = list(_flattened_steps([document.get("pre_tokenizer"), document.get("decoder")]))
    is_byte_level = any(step["type"] == "ByteLevel" for step in steps)
    space = next((step["replacement"] for step in steps if "replacement" in step), "▁")
    prefix, suffix = _prefix_and_suffix(model)

    def data_of(name: str) -> bytes:
        if is_byte_level:
            return unspell(name) or name.encode()
        if model.get("byte_fallback") and (byte := _BYTE_NAME.fullmatch(name)):
            return bytes.fromhex(byte[1])
        return name.replace(space, " ").encode()

    texts, spellings = [b""] * tokenizer.vocab_size, [b""] * tokenizer.vocab_size
    for name, id_ in ids.items():
        texts[id_] = data_of(name.removeprefix(prefix).removesuffix(suffix))
        spellings[id_] = data_of(name)
    for token in document.get("added_tokens", []):
        if (added := tokenizer.token_id(token["content"])) is not None:
            texts[added] = spellings[added] = token["content"].encode()
    return texts, spellings


def _library_merges(model: dict[str, Any], ids: dict[str, int]) -> Iterator[MergeRule]:
    prefix, _ = _prefix_and_suffix(model)
    for merge in model.get("merges", []):
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        yield MergeRule(ids[left], ids[right], ids[left + right[len(prefix) :]])


def _prefix_and_suffix(model: dict[str, Any]) -> tuple[str, str]:
    return model.get("continuing_subword_prefix") or "", model.get("end_of_word_suffix") or ""


def _flattened_steps(steps: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield the steps of a tokenizer.json, with those inside its sequences."""
    for step in filter(None, steps):
        yield step
        yield from _flattened_steps(step.get("pretokenizers") or step.get("decoders") or [])
