"""Describe how tokens are stored: the format, the IDs' width, the separators and the packing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

CONCAT, BEST_FIT = "concat", "best-fit"
BRIDGE, INDEX = "megatron-bridge", "index"
MASKED_FORMATS = ("parquet", "mds", "olmo", BRIDGE, INDEX)  # whose loaders heed a loss mask
# Since release 0.4, Parquet has trl's columns, and a conversation may not hold a separator that its
# loader would cut it at. An append keeps its folder's revision, so that the files agree.
REVISION = 1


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
    has_mask: bool = False  # whether it stores a loss mask
    pad_multiple: int | None = None
    revision: int = 0

    @property
    def settled(self) -> dict[str, Any]:
        """The resolved options, for a run's identity, which records `pad_id` as `pad`."""
        names = ("format", "dtype", "packing", "tokenizer_name")
        return {name: getattr(self, name) for name in names} | {"pad": self.pad_id, "pad_id": None}

    @property
    def bare(self) -> "Layout":
        """The layout of spill files, which have no header, no rows and no padding."""
        return Layout("megatron", self.dtype, self.vocab_size, self.bos_id, self.eos_id)

    @property
    def is_best_fit(self) -> bool:
        return self.packing == BEST_FIT

    @property
    def is_index(self) -> bool:
        """Whether the shards hold no tokens, and only point to those of other folders."""
        return self.format == INDEX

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
        """Count the pad tokens that fill the last row after this many tokens."""
        return -tokens % (self.pack or 1)
