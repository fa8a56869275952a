"""The options, settled against a tokenizer: which IDs frame a document, and how wide IDs are."""

import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bpe_spark.errors import Message, named, refusal
from bpe_spark.progress import log
from bpe_spark.shards.options import BEST_FIT, CONCAT, EncodeOptions, ShardOptions

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer

_ENDING = re.compile(r"end.?of.?(text|sentence)|eo[sd]|</s>|\[SEP\]", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """All that a writer or a reader of shards needs to know. The manifest keeps it."""

    format: str
    dtype: str
    vocab_size: int
    bos_id: int | None = None
    eos_id: int | None = None
    pack: int | None = None
    pad_id: int | None = None
    tokenizer_name: str | None = None
    packing: str = CONCAT

    @classmethod
    def settle(cls, options: EncodeOptions, tokenizer: "Tokenizer", saved_as: str) -> Self:
        """`saved_as` is where the tokenizer can be loaded from, if the options do not say."""
        eos_id = None if options.no_eos else _eos_id(options, tokenizer)
        return cls.around(
            _id_of(tokenizer, options.bos, "bos"), eos_id, options, tokenizer, saved_as
        )

    @classmethod
    def around(
        cls,
        bos_id: int | None,
        eos_id: int | None,
        options: ShardOptions,
        tokenizer: "Tokenizer",
        saved_as: str,
    ) -> Self:
        narrowest = "uint16" if tokenizer.vocab_size <= 2**16 else "uint32"
        if options.dtype == "uint16" != narrowest:
            raise refusal(
                "The tokenizer's highest ID, {:,}, does not fit in {dtype:uint16}. Use uint32.",
                tokenizer.vocab_size - 1,
            )
        pad_id = eos_id if options.pad is None else _id_of(tokenizer, options.pad, "pad")
        if options.pack and pad_id is None:
            raise refusal("There is no separator to fill packed rows. Name a token with {pad}.")
        name = options.tokenizer_name or saved_as
        if options.format == "nanotron" and ("|" in name or not name.isprintable()):
            raise refusal("nanotron's metadata cannot hold {!r}. Give {tokenizer_name}.", name)
        return cls(
            format=options.format,
            dtype=options.dtype or narrowest,
            vocab_size=tokenizer.vocab_size,
            bos_id=bos_id,
            packing=options.packing,
            eos_id=eos_id,
            pack=options.pack,
            pad_id=pad_id if options.pack else None,
            tokenizer_name=name if options.format == "nanotron" else None,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in asdict(self).items()
            if (name, value) != ("packing", CONCAT)
        }

    @property
    def is_best_fit(self) -> bool:
        return self.packing == BEST_FIT

    @property
    def token_type(self) -> np.dtype[Any]:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def prefix(self) -> list[int]:
        """The IDs before each document. llm.c wants the separator there."""
        ids = (self.eos_id if self.format == "llmc" else None, self.bos_id)
        return [token for token in ids if token is not None]

    @property
    def suffix(self) -> list[int]:
        """The IDs after each document."""
        return [] if self.eos_id is None or self.format == "llmc" else [self.eos_id]

    def padding(self, tokens: int) -> int:
        """How many pad tokens end a shard whose documents have this many, and run on."""
        return -tokens % (self.pack or 1)


def _eos_id(options: EncodeOptions, tokenizer: "Tokenizer") -> int | None:
    if (id_ := options.eos_id) is not None:
        if not any(tokenizer.tokens[id_ : id_ + 1]):
            raise refusal(
                "The tokenizer has no token with the {eos_id} {}. {}", id_, _ends(tokenizer)
            )
        return id_
    eos = tokenizer.eos if options.eos is None else options.eos
    if eos is None:
        raise refusal(
            "This tokenizer does not say which token ends a document. Name it with {eos} or "
            "{eos_id}, or pass {no_eos:True}. {}",
            _ends(tokenizer),
        )
    if (id_ := tokenizer.token_id(eos)) is None:
        raise refusal(
            "The tokenizer has no token {!r}. Give {eos} one that it has, or an ID to {eos_id}. {}",
            *(eos, _ends(tokenizer)),
        )
    if id_ not in tokenizer.special_tokens.values():
        problem = f"{eos!r} is an ordinary token, with the ID {id_}, that documents may hold too"
        log.warning(Message("{}. {eos} takes a token's text, and {eos_id} an ID.", problem))
    return id_


def _ends(tokenizer: "Tokenizer") -> Message:
    """The likeliest special tokens first."""
    special = tokenizer.special_tokens
    if not special:
        return Message("It has no special tokens; {special_tokens} gives a rank file one.")
    configured = tokenizer.origin.roles.get("eos_token", [])
    ranked = sorted(special, key=lambda t: (t not in configured, not _ENDING.search(t), special[t]))
    shown = [f"{t} ({special[t]}{', its config has it' * (t in configured)})" for t in ranked[:6]]
    return Message("Candidates: {}{}.", ", ".join(shown), " and others" * (len(ranked) > 6))


def _id_of(tokenizer: "Tokenizer", token: str | None, option: str) -> int | None:
    if token is None:
        return None
    found = tokenizer.token_id(token)
    if found is None:
        raise refusal(
            "The tokenizer has no token {!r}. Give {} one that it has.", token, named(option)
        )
    return found
