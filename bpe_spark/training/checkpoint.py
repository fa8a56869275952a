"""A checkpoint is what was learned so far. All else can be rebuilt from that and the words."""

from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import read_sealed, write_sealed

VERSION = 1


def save_checkpoint(location: Location, learned: dict[str, Any]) -> None:
    write_sealed(location, {"format": "checkpoint", "version": VERSION, **learned})


def load_checkpoint(location: Location) -> dict[str, Any] | None:
    if not location.exists():
        return None
    checkpoint = read_sealed(location, "Delete it, and training starts again from the beginning.")
    if checkpoint["version"] > VERSION:
        raise BpeSparkError(f"{location} is from a later release. Upgrade bpe-spark to resume it.")
    return checkpoint
