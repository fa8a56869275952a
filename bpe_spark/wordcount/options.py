"""The options that define a word, and those that tune the count."""

from bpe_spark.options import Options, option, tuning
from bpe_spark.pretokenize.patterns import DIGIT_SPLITS, NORMALIZERS, PATTERNS
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, KINDS, MAX_VOCAB_SIZE


class RuleOptions(Options):
    """The rules for words and tokens. A word table records them, and its tokenizer must agree."""

    model: str = option(BYTE_BPE, "The kind of model. It sets the default pattern.", choices=KINDS)
    pattern: str | None = option(
        None,
        f"How to split text: {', '.join(PATTERNS)}, a family such as llama3, or a regex.",
        "PATTERN",
    )
    normalize: tuple[str, ...] | None = option(
        None, "The normalizers to apply, in order.", choices=NORMALIZERS
    )
    digits: str | None = option(
        None, "Set digits apart before the pattern runs.", choices=DIGIT_SPLITS
    )
    special_tokens: tuple[str, ...] | None = option(
        None, "The special tokens. Default: <|endoftext|>.", "T", flag="special_token"
    )
    added_tokens: tuple[str, ...] | None = option(
        None, "A token that is matched in any text, such as <think>.", "T", flag="added_token"
    )
    reserved_tokens: int | None = option(
        None, "How many spare special tokens to add, from <|reserved_0|>.", ge=0, le=MAX_VOCAB_SIZE
    )
    initial_alphabet: str | None = option(
        None, "Characters to include even if the corpus lacks them.", "CHARACTERS"
    )


class CountOptions(Options):
    """The options that tune the count. None of them changes a word's count."""

    table_bytes: int = tuning(
        256 << 20, "The memory limit of a task's table of words.", units=True, ge=1 << 20
    )
    partitions: int | None = option(
        None, "Files in the word table. Default: from the input's size.", ge=1
    )
    step_bytes: int | None = tuning(
        None, "Input between resume points. Default: about 1GiB per slot.", units=True, ge=1
    )
