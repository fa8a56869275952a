"""A trained tokenizer's folder, and the checkpoint that it holds until it is finished.

A checkpoint is what was learned so far. All else can be rebuilt from that and the words.
"""

from typing import Any

from bpe_spark.errors import too_new
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import read_sealed, write_sealed
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.tokenizer import Tokenizer

FORMAT, VERSION = "tokenizer", 2
_CHECKPOINT_NAME, _CHECKPOINT_VERSION = "checkpoint.json", 1
_PLAIN_NAME = "plain.json"


def save_checkpoint(work: Location, learned: dict[str, Any]) -> None:
    header = {"format": "checkpoint", "version": _CHECKPOINT_VERSION}
    write_sealed(work / _CHECKPOINT_NAME, header | learned)


def forget_checkpoints(work: Location) -> None:
    names = (_CHECKPOINT_NAME, _PLAIN_NAME)
    work.remove_all([name for name in work.files() if name.endswith(names)])


def save_plain(work: Location, model: Model) -> None:
    """The first stage of superwords. The second has a work folder of its own."""
    write_sealed(work / _PLAIN_NAME, {"version": 1, "model": write_model(model).decode()})


def load_plain(work: Location) -> Model | None:
    if not (location := work / _PLAIN_NAME).exists():
        return None
    saved = read_sealed(location, "Delete it, and the first stage is trained again.")
    return Tokenizer.deserialize(saved["model"].encode()).model


def load_checkpoint(work: Location) -> dict[str, Any] | None:
    if not (location := work / _CHECKPOINT_NAME).exists():
        return None
    checkpoint = read_sealed(location, "Delete it, and training starts again from the beginning.")
    if checkpoint["version"] > _CHECKPOINT_VERSION:
        raise too_new(location, checkpoint["version"], _CHECKPOINT_VERSION)
    return checkpoint
