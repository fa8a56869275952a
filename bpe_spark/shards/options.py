"""What a user may ask of shards."""

from bpe_spark.errors import named, refusal
from bpe_spark.options import option
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.tokenizer.options import EosOptions, Mode, SpecialOptions

_INT32_MAX = 2**31 - 1


def nanotron_name(name: str) -> str:
    if not name or "|" in name or not name.isprintable():
        raise ValueError("a folder or a Hub name, on one line and without '|'")
    return name


class EncodeOptions(EosOptions, SpecialOptions, Mode):
    """Tokens are given as text, such as `<|endoftext|>`."""

    format: str = option("megatron", "The format of the shards.", choices=FORMATS)
    eos_id: int | None = option(
        None, "The ID that ends documents.", ge=0, recorded=False
    )  # as `eos` is
    no_eos: bool = option(False, "Write no separator.")
    bos: str | None = option(None, "A token to write before each document.", "T")
    dtype: str | None = option(
        None, "The IDs' type. Default: the narrowest that fits.", choices=("uint16", "uint32")
    )
    shard_tokens: int = option(2**28, "The most tokens in a shard.", units=True, ge=1, lt=2**62)
    shuffle: bool = option(False, "Shuffle the documents globally.")
    validation_fraction: float = option(
        0.0, "The share of documents to hold out, by their hash.", ge=0, lt=1
    )
    pack: int | None = option(None, "Write Parquet rows of this many tokens.", ge=1, le=_INT32_MAX)
    pad: str | None = option(None, "What fills the last packed row. Default: the separator.", "T")
    tokenizer_name: str | None = option(
        None, "What nanotron will load the tokenizer by.", "NAME", check=nanotron_name
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eos is not None and self.no_eos:
            raise refusal("{eos} and {no_eos} contradict each other. Give one of them.")
        if self.eos_id is not None and (self.eos is not None or self.no_eos):
            other = named("no_eos" if self.no_eos else "eos")
            raise refusal("{eos_id} and {} both say what ends a document. Give one of them.", other)
        if self.format == "llmc" and self.shard_tokens > _INT32_MAX:
            raise refusal(
                "An llmc shard holds up to {:,} tokens. Lower {shard_tokens}.", _INT32_MAX
            )
        if self.seed and not self.shuffle and self.dropout is None:
            raise refusal(
                "{seed} has nothing to seed. Add {shuffle:True} or {dropout}, or drop it."
            )
        if self.tokenizer_name is not None and self.format != "nanotron":
            raise refusal("{tokenizer_name} goes into nanotron's metadata. Add {format:nanotron}.")
        if self.pack is None:
            if self.pad is not None:
                raise refusal("{pad} fills packed rows. Add {pack}.")
        elif self.format != "parquet":
            raise refusal("{pack} makes rows of Parquet. Add {format:parquet}.")
        elif self.pack > self.shard_tokens:
            raise refusal(
                "{pack} is above {shard_tokens}. Lower it, so that a row fits in a shard."
            )
        elif self.no_eos and self.pad is None:
            raise refusal("With {no_eos} no token fills the last packed row. Name one with {pad}.")

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "validation") if self.validation_fraction else ("train",)

    @property
    def shard_capacity(self) -> int:
        """The tokens of documents that fit in a shard, with room for the padding of packed rows."""
        return self.shard_tokens - self.shard_tokens % (self.pack or 1)
