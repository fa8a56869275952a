"""A checkpoint is the merges so far. Everything else can be rebuilt from them and the words."""

from collections.abc import Sequence

from bpe_spark.errors import BpeSparkError
from bpe_spark.outputs.manifest import read_sealed, write_sealed
from bpe_spark.storage import Location
from bpe_spark.training.goal import Merge

VERSION = 1


def save_checkpoint(location: Location, merges: Sequence[Merge]) -> None:
    write_sealed(location, {"format": "checkpoint", "version": VERSION, "merges": merges})


def load_checkpoint(location: Location) -> list[Merge]:
    if not location.exists():
        return []
    checkpoint = read_sealed(location, "Delete it, and training starts again from the first merge.")
    if checkpoint["version"] > VERSION:
        raise BpeSparkError(f"{location} is from a later release. Upgrade bpe-spark to resume it.")
    return [Merge(*merge) for merge in checkpoint["merges"]]
