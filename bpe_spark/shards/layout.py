"""The options, settled against a tokenizer: which IDs frame a document, and how wide IDs are."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bpe_spark.errors import named, refusal
from bpe_spark.shards.options import EncodeOptions

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer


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

    @classmethod
    def settle(cls, options: EncodeOptions, tokenizer: "Tokenizer", saved_as: str) -> Self:
        """`saved_as` is where the tokenizer can be loaded from, if the options do not say."""
        eos = None if options.no_eos else tokenizer.eos if options.eos is None else options.eos
        if eos is None and not options.no_eos:
            raise refusal(
                "This tokenizer does not say which token ends a document. Name it with {eos}, "
                "or pass {no_eos:True}."
            )
        narrowest = "uint16" if tokenizer.vocab_size <= 2**16 else "uint32"
        if options.dtype == "uint16" != narrowest:
            raise refusal(
                "The tokenizer's highest ID, {:,}, does not fit in {dtype:uint16}. Use uint32.",
                tokenizer.vocab_size - 1,
            )
        eos_id = _id_of(tokenizer, eos, "eos")
        pad_id = eos_id if options.pad is None else _id_of(tokenizer, options.pad, "pad")
        name = options.tokenizer_name or saved_as
        if options.format == "nanotron" and ("|" in name or not name.isprintable()):
            raise refusal("nanotron's metadata cannot hold {!r}. Give {tokenizer_name}.", name)
        return cls(
            format=options.format,
            dtype=options.dtype or narrowest,
            vocab_size=tokenizer.vocab_size,
            bos_id=_id_of(tokenizer, options.bos, "bos"),
            eos_id=eos_id,
            pack=options.pack,
            pad_id=pad_id if options.pack else None,
            tokenizer_name=name if options.format == "nanotron" else None,
        )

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
        """How many pad tokens end a shard whose documents have this many."""
        return -tokens % (self.pack or 1)


def _id_of(tokenizer: "Tokenizer", token: str | None, option: str) -> int | None:
    if token is None:
        return None
    found = tokenizer.token_id(token)
    if found is None:
        raise refusal(
            "The tokenizer has no token {!r}. Give {} one that it has.", token, named(option)
        )
    return found
