"""What a user may ask of the encode stage. Each name, with dashes, is a flag."""

from dataclasses import dataclass

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.modes import DEFAULT, Mode

FORMATS = ("megatron", "parquet", "nanotron", "llmc", "olmo", "npy")
DTYPES = ("uint16", "uint32")
DEFAULT_SHARD_TOKENS = 2**28
_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class EncodeOptions:
    """Tokens are given as text, such as `<|endoftext|>`.

    `eos` defaults to the tokenizer's own end-of-document token, `pad` to `eos`, and `dtype` to the
    narrowest that holds every ID. `tokenizer_name` is what nanotron will load the tokenizer by.
    """

    format: str = "megatron"
    eos: str | None = None
    no_eos: bool = False
    bos: str | None = None
    allow_special: bool = False
    dropout: float | None = None
    segmentation: str = DEFAULT
    dtype: str | None = None
    shard_tokens: int = DEFAULT_SHARD_TOKENS
    shuffle: bool = False
    seed: int = 0
    validation_fraction: float = 0.0
    pack: int | None = None
    pad: str | None = None
    tokenizer_name: str | None = None

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise BpeSparkError(problem)

    def _problem(self) -> str | None:
        if self.format not in FORMATS:
            return f"There is no format {self.format!r}. Choose from {', '.join(FORMATS)}."
        if self.dtype not in (None, *DTYPES):
            return f"There is no --dtype {self.dtype!r}. Choose from {', '.join(DTYPES)}."
        if self.eos is not None and self.no_eos:
            return "--eos and --no-eos contradict each other. Give one of them."
        if not 1 <= self.shard_tokens < 2**62:
            return f"--shard-tokens must be at least 1 and below 2**62, not {self.shard_tokens}."
        if self.format == "llmc" and self.shard_tokens > _INT32_MAX:
            return f"An llmc shard holds at most {_INT32_MAX:,} tokens. Lower --shard-tokens."
        if self.mode.seed and not self.shuffle and self.dropout is None:
            return (
                "--seed is for a shuffle or dropout. Add --shuffle or --dropout, or leave it out."
            )
        if not 0 <= self.validation_fraction < 1:
            return (
                "--validation-fraction must be at least 0 and below 1, "
                f"not {self.validation_fraction}."
            )
        name = self.tokenizer_name
        if name is not None and self.format != "nanotron":
            return "--tokenizer-name goes into nanotron's metadata. Add --format nanotron."
        if name is not None and (not name or "|" in name or not name.isprintable()):
            return "--tokenizer-name must be a folder or a Hub name, on one line and without '|'."
        return self._packing_problem()

    def _packing_problem(self) -> str | None:
        if self.pack is None:
            return None if self.pad is None else "--pad fills packed rows. Add --pack N."
        if self.format != "parquet":
            return "--pack makes rows of Parquet. Add --format parquet."
        if not 1 <= self.pack <= min(self.shard_tokens, _INT32_MAX):
            return (
                f"--pack must be from 1 to {min(self.shard_tokens, _INT32_MAX):,}, so that a row "
                f"fits in a shard, not {self.pack}."
            )
        if self.no_eos and self.pad is None:
            return (
                "With --no-eos there is no token to fill the last packed row. Name it with --pad."
            )
        return None

    @property
    def mode(self) -> Mode:
        """It refuses values that no tokenizer could take."""
        return Mode(float(self.dropout or 0), self.seed, self.segmentation)

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "validation") if self.validation_fraction else ("train",)

    @property
    def shard_capacity(self) -> int:
        """The tokens of documents that fit in a shard, with room for the padding of packed rows."""
        return self.shard_tokens - self.shard_tokens % (self.pack or 1)
