"""A tokenizer's folder: its manifest, and the checkpoints that it holds until it is finished.

A checkpoint holds what was learned so far. All other state can be rebuilt from it and the words.
"""

from typing import Any

from msgspec import UNSET, UnsetType

from bpe_spark.errors import too_new
from bpe_spark.readers.input_record import AnonymousInput
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest, Record, read_sealed, write_sealed
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.tokenizer import Tokenizer

FORMAT, VERSION = "tokenizer", 2
_CHECKPOINT_NAME, _CHECKPOINT_VERSION = "checkpoint.json", 1
_PLAIN_NAME = "plain.json"


class TrainingTotals(Record):
    """The size of what was trained on. Sizes of text are weighted, in units of `count_unit`."""

    words: int
    """The distinct words that were trained on."""
    word_bytes: int
    """The size of those words, each counted once."""
    text_bytes: int
    """The size of the words, each as often as it occurs."""
    pruned_text_bytes: int | None = None
    """The text that `min_word_count` left out. Shrinking does not measure it."""
    symbols: int | None = None
    """The text's length before any merge, if training had no vocabulary size to stop at."""
    tokens: int | None = None
    """Its length after the last merge, likewise."""
    merges_by_language: list[int] | None = None
    """With parity, the number of merges that each language chose."""


class SourceWeight(Record):
    """How much one source counted in training."""

    source: str
    """Its name, or its number if the name is a path."""
    text_bytes: int
    """The size of its text."""
    multiplier: int
    """What its counts were multiplied by: its weight times `count_unit`."""
    share: float
    """Its share of the weighted text."""


class ParentComparison(Record):
    """How an extended or shrunk tokenizer compares with the one that it was made from."""

    name: str
    """The parent's name, without its path."""
    vocab_size: int
    """The number of the parent's tokens."""
    added_tokens: int
    """Tokens that the parent did not have."""
    removed_tokens: int
    """Tokens of the parent that are gone."""
    text_bytes: int
    """The size of the weighted corpus."""
    tokens_before: int
    """The tokens that the parent encodes the corpus in."""
    tokens_after: int
    """The tokens that the new tokenizer encodes it in."""
    tokens_at_smaller_sizes: dict[str, int]
    """The same for each smaller vocabulary that was asked for, by its size."""
    words_cut_at_marks: float | None = None
    """When extending, the share of words that start with a combining mark."""


class TokenizerManifest(Manifest, kw_only=True):
    """The manifest of a folder that `train` or `convert` wrote.

    It names no path, since people upload these folders. `convert` sets no optional field.
    """

    FORMAT = FORMAT
    VERSION = VERSION

    model: str
    """The kind of model, such as "byte-bpe"."""
    vocab_size: int
    """The number of tokens."""
    merges: int | None = None
    """The number of merges."""
    pairs_ran_out: bool
    """Whether training stopped short of the size that was asked for."""
    left_out: dict[str, str]
    """Each export that could not be written, with the reason."""
    totals: TrainingTotals | None = None
    """The size of what was trained on."""
    count_unit: int | None = None
    """The factor that made the weights whole numbers. Stored counts are multiplied by it."""
    weights: list[SourceWeight] | None
    """Each source's weight, if the sources were weighted."""
    input: AnonymousInput | UnsetType | None = UNSET
    """What was read, or None if training started from word tables."""
    parent: ParentComparison | None = None
    """The comparison with the tokenizer that was extended or shrunk, if one was."""


def save_checkpoint(work: Location, learned: dict[str, Any]) -> None:
    header = {"format": "checkpoint", "version": _CHECKPOINT_VERSION}
    write_sealed(work / _CHECKPOINT_NAME, header | learned)


def load_checkpoint(work: Location) -> dict[str, Any] | None:
    """Return the checkpoint in a work folder, if any. A damaged or newer one is refused."""
    if not (location := work / _CHECKPOINT_NAME).exists():
        return None
    checkpoint = read_sealed(location, "Delete it, and training starts again from the beginning.")
    if checkpoint["version"] > _CHECKPOINT_VERSION:
        raise too_new(location, checkpoint["version"], _CHECKPOINT_VERSION)
    return checkpoint


def save_plain(work: Location, model: Model) -> None:
    """Save the plain BPE model that superword training goes on from."""
    write_sealed(work / _PLAIN_NAME, {"version": 1, "model": write_model(model).decode()})


def load_plain(work: Location) -> Model | None:
    """Return the model that `save_plain` saved, if any."""
    if not (location := work / _PLAIN_NAME).exists():
        return None
    saved = read_sealed(location, "Delete it, and the first stage is trained again.")
    return Tokenizer.deserialize(saved["model"].encode()).model


def forget_checkpoints(work: Location) -> None:
    """Remove every checkpoint and plain model under a work folder."""
    names = (_CHECKPOINT_NAME, _PLAIN_NAME)
    work.remove_all([name for name in work.files() if name.endswith(names)])
