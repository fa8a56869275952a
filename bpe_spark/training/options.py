"""What to train, and how to run it."""

from dataclasses import dataclass
from typing import Any

from bpe_spark.errors import BpeSparkError, require_at_least
from bpe_spark.training.goal import BASE_TOKENS, UNLIMITED, Goal

DEFAULT_SPECIAL_TOKEN = "<|endoftext|>"
EXCHANGES = ("resident", "jobs")


@dataclass(frozen=True)
class TrainOptions:
    # These decide the tokenizer.
    vocab_size: int
    special_tokens: tuple[str, ...] = (DEFAULT_SPECIAL_TOKEN,)
    min_frequency: int = 2
    max_token_length: int | None = None
    min_word_count: int = 1
    # These decide only how it is trained.
    workers: int | None = None
    exchange: str = "resident"
    max_pairs: int | None = None
    checkpoint_seconds: float = 60.0
    connect_timeout: float = 30.0
    slice_timeout: float = 600.0
    driver_host: str | None = None
    bind_address: str | None = None
    driver_port: int = 0

    def __post_init__(self) -> None:
        from bpe_spark.tokenizer.model import MAX_VOCAB_SIZE, check_special_tokens

        tokens = self.special_tokens
        object.__setattr__(
            self, "special_tokens", (tokens,) if isinstance(tokens, str) else (*tokens,)
        )
        check_special_tokens(self.special_tokens)
        require_at_least(
            self,
            vocab_size=BASE_TOKENS + len(self.special_tokens),
            min_frequency=0,
            max_token_length=1,
            min_word_count=1,
            workers=1,
            max_pairs=2,
            checkpoint_seconds=0.0,
            connect_timeout=0.1,
            slice_timeout=0.1,
            driver_port=0,
        )
        if self.vocab_size > MAX_VOCAB_SIZE:
            raise BpeSparkError(f"--vocab-size is above {MAX_VOCAB_SIZE:,}. Give a smaller one.")
        if self.exchange not in EXCHANGES:
            raise BpeSparkError(f"--exchange cannot be {self.exchange!r}. Use resident or jobs.")

    @property
    def eos(self) -> str | None:
        """The end-of-document token: the usual one if it is there, else the first special one."""
        if DEFAULT_SPECIAL_TOKEN in self.special_tokens:
            return DEFAULT_SPECIAL_TOKEN
        return next(iter(self.special_tokens), None)

    @property
    def goal(self) -> Goal:
        from bpe_spark.tokenizer.model import reserved_spellings

        return Goal(
            self.vocab_size - BASE_TOKENS - len(self.special_tokens),
            min(self.min_frequency, UNLIMITED),
            min(self.max_token_length or UNLIMITED, UNLIMITED),
            frozenset(reserved_spellings(self.special_tokens)),
        )

    @property
    def pair_cap(self) -> int:
        return self.max_pairs or max(4 * self.vocab_size, 1 << 18)

    @property
    def identity(self) -> dict[str, Any]:
        names = "vocab_size special_tokens min_frequency max_token_length min_word_count"
        return {name: getattr(self, name) for name in names.split()}
