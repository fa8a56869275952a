"""The options of training, and the checks that they go together."""

from typing import Any

from bpe_spark.errors import Message, named, refusal
from bpe_spark.options import a_path, option, tuning
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, END_OF_WORD, KINDS, MAX_VOCAB_SIZE
from bpe_spark.tokenizer.options import EosOptions, SetupOptions, a_tokenizer
from bpe_spark.trainers.orders import orders_for
from bpe_spark.weights import a_weight
from bpe_spark.wordcount.options import RuleOptions

DEFAULT_SPECIAL_TOKEN = "<|endoftext|>"
_FACTOR: dict[str, Any] = {"ge": 0.001, "le": 10**9}
_NEEDS = {  # options that have no use without one of some others
    "max_words_per_token": ["superwords_from"],
    "parity_window": ["parity_texts", "parity_ratios"],
    "global_merges": ["parity_texts", "parity_ratios"],
    "parity_alpha": ["parity_window"],
}


def _check_script(name: str) -> str:
    from bpe_spark.pretokenize.unicode import named_set

    try:
        named_set(name, "script")
    except KeyError:
        raise ValueError("a Unicode script, such as Cyrillic, Greek or Han") from None
    return name


def _model_option(name: str, help: str, **settings: Any) -> Any:
    """Declare an option that only some kinds of model take, each with its default."""
    defaults = {str(kind.options[name]) for kind in KINDS.values() if name in kind.options}
    shown = " or ".join(sorted(defaults)) + (", by the model" if len(defaults) > 1 else "")
    return option(None, f"{help} Default: {shown}.", **settings)


class TrainOptions(RuleOptions, EosOptions, SetupOptions):
    """The options of `train`. None leaves the choice to the kind of model or the word table."""

    vocab_size: tuple[int, ...] = option(
        (),
        "How many tokens in all, special ones included. Default: merge until no pair occurs twice.",
        units=True,
        ge=1,
        le=MAX_VOCAB_SIZE,
    )
    weights: tuple[Any, ...] = option(
        (),
        "A weight for each input or word table, in order, or for each named source.",
        "[SOURCE=]W",
        flag="weight",
        check=a_weight(_FACTOR["ge"], _FACTOR["le"]),
    )
    temperature: float | None = option(
        None, "Above 1, evens out the shares of the inputs, tables or sources.", **_FACTOR
    )
    extend: Any = option(None, "A model's BPE, to add tokens to.", "T", check=a_tokenizer)
    shrink: Any = option(
        None,
        "A model's BPE, to keep only the tokens that the corpus needs.",
        "T",
        check=a_tokenizer,
    )
    add_tokens: int | None = option(
        None, "How many tokens to add to that BPE.", units=True, ge=1, le=MAX_VOCAB_SIZE
    )
    scripts: tuple[str, ...] = option(
        (),
        "Add only tokens that hold this script, such as Greek.",
        "NAME",
        check=_check_script,
        flag="script",
    )
    superwords_from: int | None = option(
        None, "The size from which tokens may span words.", units=True, ge=1, le=MAX_VOCAB_SIZE
    )
    max_words_per_token: int | None = option(
        None, "The most words in a superword; 0 lifts all limits. Default: 4.", ge=0
    )
    parity_texts: tuple[Any, ...] = option(
        (),
        "For each input or table, in order: the same lines in its language.",
        "[SOURCE=]FILE",
        check=a_path,
        flag="parity_text",
    )
    parity_ratios: tuple[Any, ...] = option(
        (),
        "In place of parallel texts: each language's size for the same content.",
        "[SOURCE=]N",
        flag="parity_ratio",
        check=a_weight(_FACTOR["ge"], _FACTOR["le"], zero_by_name=False),
    )
    parity_window: int | None = option(
        None, "Skip a language that got too many of the last N merges.", ge=1
    )
    parity_alpha: float | None = option(
        None, "In that window, too many is this many times an even share. Default: 2.", **_FACTOR
    )
    global_merges: int | None = option(
        None, "Merges by all languages' counts, before parity starts.", units=True, ge=0
    )
    end_of_word: str | None = _model_option(
        "end_of_word", "How char-bpe marks the end of a word.", choices=END_OF_WORD
    )
    ties: str | None = _model_option(
        "ties", "Which of two equally frequent pairs is merged.", choices=orders_for("ties")
    )
    score: str | None = _model_option(
        "score", "What wordpiece merges by.", choices=orders_for("score")
    )
    character_coverage: float | None = _model_option(
        "character_coverage", "The alphabet's share of the text.", gt=0, le=1
    )
    byte_fallback: bool | None = _model_option("byte_fallback", "Spell rare characters as bytes.")
    min_frequency: int = option(2, "Stop when no pair is this frequent.", ge=0)
    max_token_length: int | None = option(None, "The most bytes in a token.", ge=1)
    min_word_count: int = option(1, "Leave out words that are rarer than this.", ge=1)

    workers: int | None = tuning(None, "Slices of the word table. Default: by its size.", ge=1)
    exchange: str = tuning(
        "resident", "How the driver reaches the slices.", choices=("resident", "jobs")
    )
    max_pairs: int | None = tuning(
        None, "The cap on the driver's pair table. Default: 4 per token.", units=True, ge=2
    )
    checkpoint_seconds: float = tuning(60, "Time between checkpoints.", ge=0)
    connect_timeout: float = tuning(30, "Seconds to wait for a slice's slot.", ge=0.1)
    slice_timeout: float = tuning(600, "Seconds to wait for a slice's answer.", ge=0.1)
    driver_host: str | None = tuning(
        None, "What slices connect to. Default: spark.driver.host.", "HOST"
    )
    bind_address: str | None = tuning(
        None, "Where the driver listens. Default: as Spark's driver.", "HOST"
    )
    driver_port: int = tuning(0, "The port that it listens on; 0 is any free one.", ge=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "vocab_size", tuple(sorted(set(self.vocab_size))))
        for name in self.declared:
            models = [model for model, kind in KINDS.items() if name in kind.options]
            if models and self.model not in models and (value := getattr(self, name)) is not None:
                raise refusal(
                    "{} is for {model} {}, not {}. Leave it out.",
                    named(name, False if value is False else ""),
                    " or ".join(models),
                    self.model,
                )
        if KINDS[self.model].learner == "pruning" and len(self.vocab_size) != 1:
            raise refusal("{} prunes its way down to one size. Give {vocab_size} once.", self.model)

        self._check_parent()
        self._check_methods()

    def _check_parent(self) -> None:
        """Refuse options that do not go with `extend` or `shrink`, or that need one of them."""
        if self.extend is not None and self.shrink is not None:
            raise refusal("Give {extend} or {shrink}. With {add_tokens}, {shrink} does both.")
        if self.parent is None:
            for name in ("scripts", "add_tokens"):
                if getattr(self, name):
                    raise refusal(
                        "{} has no use without {extend}. Give both, or neither.", named(name)
                    )
            return
        if self.add_tokens and len(self.vocab_size) > (0 if self.shrink is None else 1):
            raise refusal(
                "{add_tokens} sizes the extension. Give {vocab_size} only with {shrink}, and once."
            )
        unused = ["character_coverage", "byte_fallback", "initial_alphabet"]
        unused += ["superwords_from"] if self.shrink is not None else []
        parent_option = named("extend" if self.shrink is None else "shrink")
        for name in unused:
            if getattr(self, name) != self.declared[name].default:
                raise refusal(
                    "{} and {} do not go together. Leave one out.", parent_option, named(name)
                )
        if self.shrink is not None and not self.add_tokens:
            for name in ("scripts", "max_token_length", "min_frequency", "min_word_count"):
                if getattr(self, name) != self.declared[name].default:
                    raise refusal("{} is for new tokens. Give {add_tokens} too.", named(name))

    def _check_methods(self) -> None:
        """Refuse options that do not go with superwords or parity, or that need one of them."""
        for name, needed in _NEEDS.items():
            if getattr(self, name) is not None and not any(getattr(self, n) for n in needed):
                problem = Message("{} has no use without {}", named(name), named(needed[0]))
                raise refusal("{}. Give both, or neither.", problem)
        smallest = min(self.vocab_size, default=MAX_VOCAB_SIZE if self.add_tokens else 0)
        if self.superwords_from and self.superwords_from >= smallest:
            raise refusal("{superwords_from} needs a {vocab_size} that is larger. Give one.")
        if not self.languages:
            return
        parity_option = named("parity_texts" if self.parity_texts else "parity_ratios")
        if self.model != BYTE_BPE:
            raise refusal("{} is for {model} {}, not {}.", parity_option, BYTE_BPE, self.model)
        if self.languages == 1:
            raise refusal(
                "Parity is between languages. Give two or more, each with its {}.", parity_option
            )
        others = ["parity_ratios"] if self.parity_texts else []
        others += ["extend", "shrink", "superwords_from", "ties"]
        for name in others:
            if getattr(self, name):
                raise refusal(
                    "{} and {} do not go together. Leave one out.", parity_option, named(name)
                )

    @property
    def parent(self) -> Any:
        """The tokenizer to extend or shrink, as it was given."""
        return self.shrink if self.extend is None else self.extend

    @property
    def languages(self) -> int:
        """The number of languages in parity-aware training, or 0 without it."""
        return len(self.parity_texts or self.parity_ratios)

    def setting(self, name: str, otherwise: Any = None) -> Any:
        """Return an option's value, else the model's default for it, else `otherwise`."""
        value = getattr(self, name)
        return KINDS[self.model].options.get(name, otherwise) if value is None else value

    @property
    def most_words(self) -> int:
        return 4 if self.max_words_per_token is None else self.max_words_per_token

    @property
    def parity_share(self) -> float:
        return self.parity_alpha or 2.0

    @property
    def largest_size(self) -> int | None:
        return max(self.vocab_size, default=None)

    @property
    def is_weighted(self) -> bool:
        return bool(self.weights) or self.temperature is not None
