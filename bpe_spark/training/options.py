"""What a user may ask of the train stage. Each name, with dashes, is a flag."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from types import SimpleNamespace
from typing import TYPE_CHECKING

from bpe_spark.errors import BpeSparkError, require_at_least
from bpe_spark.storage import PathLike
from bpe_spark.tokenizer.models.kinds import (
    BYTE_BPE,
    CHAR_BPE,
    END_OF_WORD,
    KINDS,
    SENTENCEPIECE_BPE,
    UNIGRAM,
    WORDPIECE,
)

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer

DEFAULT_SPECIAL_TOKEN = "<|endoftext|>"
CHOICES = {
    "model": KINDS,
    "end_of_word": END_OF_WORD,
    "ties": ("ids", "lexical"),
    "score": ("likelihood", "ratio"),
    "exchange": ("resident", "jobs"),
}
_MODELS_THAT_TAKE = {
    "extend": (BYTE_BPE,),
    "end_of_word": (CHAR_BPE,),
    "ties": (BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE),
    "max_pairs": (BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE),
    "score": (WORDPIECE,),
    "byte_fallback": (SENTENCEPIECE_BPE, UNIGRAM),
    "character_coverage": KINDS[1:],
}


@dataclass(frozen=True)
class TrainOptions:
    # These decide the tokenizer. None leaves the choice to the model, or to the word table.
    vocab_size: int | Sequence[int] | None = None
    model: str = BYTE_BPE
    special_tokens: Sequence[str] | None = None
    eos: str | None = None
    reserved_tokens: int | None = None
    initial_alphabet: str | None = None
    min_frequency: int = 2
    max_token_length: int | None = None
    min_word_count: int = 1
    weights: Sequence[float] = ()  # one for each input or word table
    temperature: float | None = None
    extend: "Tokenizer | PathLike | None" = None
    end_of_word: str | None = None
    ties: str | None = None
    score: str | None = None
    byte_fallback: bool | None = None
    character_coverage: float | None = None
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
        if (tokens := self.special_tokens) is not None:
            listed = (tokens,) if isinstance(tokens, str) else (*tokens,)
            object.__setattr__(self, "special_tokens", listed)
        object.__setattr__(self, "weights", tuple(self.weights))
        self._check_sizes()
        require_at_least(
            self,
            reserved_tokens=0,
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
        if problem := self._problem():
            raise BpeSparkError(problem)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Ascending. Without any, training goes on until no pair is frequent enough."""
        given = self.vocab_size
        if isinstance(given, Sequence) and not isinstance(given, str):
            return (*given,)
        return () if given is None else (given,)

    @property
    def largest_size(self) -> int | None:
        return max(self.sizes, default=None)

    @property
    def is_weighted(self) -> bool:
        return bool(self.weights) or self.temperature is not None

    def _check_sizes(self) -> None:
        from bpe_spark.tokenizer.models.byte_bpe import MAX_VOCAB_SIZE

        for size in self.sizes:
            require_at_least(SimpleNamespace(vocab_size=size), vocab_size=1)
        sizes = tuple(sorted(set(map(int, self.sizes))))
        object.__setattr__(
            self, "vocab_size", sizes if len(sizes) > 1 else max(sizes, default=None)
        )
        for name, most in (
            ("vocab_size", self.largest_size),
            ("reserved_tokens", self.reserved_tokens),
        ):
            if isinstance(most, int) and most > MAX_VOCAB_SIZE:
                raise BpeSparkError(f"{_flag(name)} is above {MAX_VOCAB_SIZE:,}. Lower it.")

    def _problem(self) -> str | None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                return f"{_flag(name)} cannot be {value!r}. Choose from {', '.join(choices)}."
        for name, models in _MODELS_THAT_TAKE.items():
            if getattr(self, name) is not None and self.model not in models:
                flag = _flag(f"no_{name}" if getattr(self, name) is False else name)
                return (
                    f"{flag} is for --model {' or '.join(models)}, not {self.model}. Leave it out."
                )
        temperatures = () if self.temperature is None else (self.temperature,)
        for flag, values in ("--weight", self.weights), ("--temperature", temperatures):
            for value in values:
                if not (isinstance(value, Real) and 0.001 <= float(value) <= 1e9):
                    return f"{flag} cannot be {value!r}. Give a number from 0.001 to 1e9."
        coverage = self.character_coverage
        if coverage is not None and not (isinstance(coverage, Real) and 0 < float(coverage) <= 1):
            return f"--character-coverage cannot be {coverage!r}. Give a share above 0, up to 1."
        if any("\ud800" <= character <= "\udfff" for character in self.initial_alphabet or ""):
            return "--initial-alphabet is not valid Unicode. Retype it."
        if self.model == UNIGRAM and len(self.sizes) != 1:
            return "Unigram prunes its way down to one size. Give --vocab-size once."
        return None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
