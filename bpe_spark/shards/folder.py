"""A finished folder of shards, as its manifest describes it."""

from dataclasses import dataclass
from typing import Self

from bpe_spark.shards.layout import Layout
from bpe_spark.shards.shard import Shard
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest, read_manifest

FORMAT = "shard folder"
VERSION = 1
TOKENIZER_FOLDER = "_tokenizer"
TOKENIZER_MODEL = f"{TOKENIZER_FOLDER}/bpe-spark.json"


@dataclass(frozen=True)
class ShardFolder:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> Self:
        return cls(location, read_manifest(location, FORMAT, VERSION))

    @property
    def layout(self) -> Layout:
        return Layout(**self.manifest["layout"])

    def shards(self, split: str | None = None) -> list[Shard]:
        """Those of one split, or all, in order."""
        layout = self.layout
        return [
            Shard(self.location, layout, entry["name"], entry["documents"], entry["tokens"])
            for entry in self.manifest["shards"]
            if split in (None, entry["split"])
        ]
