"""Open a finished folder of shards through its manifest."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

from bpe_spark.errors import BpeSparkError, Message, named, refusal
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import ShardManifest, read_shard_manifest
from bpe_spark.shards.shard import PinnedFile, Shard, Stamp, stamps_in
from bpe_spark.storage import Location
from bpe_spark.storage.commit import arriving_names
from bpe_spark.storage.inputs import INPUTS_NAME, FileFacts, read_inputs
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    FileRecord,
    verify_files,
)

if TYPE_CHECKING:
    from bpe_spark.tokenizer.tokenizer import Tokenizer

TOKENIZER_FOLDER = "_tokenizer"
TOKENIZER_MODEL = f"{TOKENIZER_FOLDER}/bpe-spark.json"


@dataclass(frozen=True)
class ShardFolder:
    """A finished folder. `stamps` has its files' sizes and versions when it was opened."""

    location: Location
    manifest: ShardManifest
    stamps: dict[str, Stamp] = field(default_factory=dict)

    @classmethod
    def open(cls, location: Location) -> Self:
        """Open a folder of shards, or the `shards` inside a folder that `run` wrote."""
        if (
            not (location / MANIFEST_NAME).exists()
            and (location / "shards" / MANIFEST_NAME).exists()
        ):
            location /= "shards"
        stamps = stamps_in(location) if (location / MANIFEST_NAME).exists() else {}
        return cls(location, read_shard_manifest(location), stamps)

    @property
    def files(self) -> list[FileRecord]:
        """The manifest's files, except an index that a stopped append may have replaced."""
        arriving = arriving_names(self.location)
        return [record for record in self.manifest.files if record["name"] not in arriving]

    @cached_property
    def inputs(self) -> list[FileFacts]:
        """The files that its documents were encoded from. A DataFrame's folder lists none."""
        lists = [file for file in self.manifest.files if file["name"].endswith(INPUTS_NAME)]
        verify_files(self.location, lists)
        return [facts for file in lists for facts in read_inputs(self.location / file["name"])]

    def files_of_splits(self) -> dict[str, bytes]:
        """Make the files that list each split's shards, such as MDS's `index.json`."""
        records = {record["name"]: record for record in self.manifest.files}
        splits = {name: shards for name in self.manifest.splits if (shards := self.shards(name))}
        return FORMATS[self.layout.format]().folder_files(splits, records)

    def tokenizer(self) -> "Tokenizer":
        from bpe_spark.tokenizer.tokenizer import Tokenizer

        verify_files(
            self.location, [r for r in self.manifest.files if r["name"] == TOKENIZER_MODEL]
        )
        return Tokenizer.from_stored(self.location / TOKENIZER_MODEL)

    def require_split(self, split: str) -> None:
        if split not in (splits := self.manifest.splits):
            raise BpeSparkError(
                f"{self.location} has no split {split!r}. Choose from {', '.join(splits)}."
            )

    def require_same_tokens(self, other: "ShardFolder") -> None:
        """Refuse a folder with another tokenizer or other separators.

        One tokenizer may be loaded from two kinds of file, so equal exports count as the same.
        """
        if self.manifest.tokenizer.sha256 != other.manifest.tokenizer.sha256:
            exported = self.tokenizer().tokenizer_json()
            if exported is None or exported != other.tokenizer().tokenizer_json():
                raise BpeSparkError(
                    f"{other.location} was encoded with another tokenizer than {self.location}. "
                    "Encode both with one."
                )
        for role in ("eos", "bos"):
            expected_id, other_id = (
                getattr(folder.layout, f"{role}_id") for folder in (self, other)
            )
            if expected_id != other_id:
                flag = (
                    named(f"no_{role}", True)
                    if expected_id is None
                    else Message("{} {}", named(f"{role}_id"), expected_id)
                )
                raise refusal(
                    "{} has other separators than {}: its {}_id is {}, not {}. "
                    "Encode it again with {}.",
                    *(other.location, self.location, role, other_id, expected_id, flag),
                )

    @property
    def layout(self) -> Layout:
        return self.manifest.layout

    def shards(self, split: str | None = None) -> list[Shard]:
        """List the shards of one split, or of all, in order."""
        layout = self.layout
        shards = [
            Shard(
                self.location,
                layout,
                entry.name,
                entry.documents,
                entry.tokens,
                padding=entry.padding_tokens,
            )
            for entry in self.manifest.shards
            if split in (None, entry.split)
        ]
        shard_format, records = (
            FORMATS[layout.format](),
            {r["name"]: r for r in self.manifest.files},
        )
        for shard in shards:
            for name in records.keys() & shard_format.names(shard):
                shard.pinned[name] = PinnedFile(records[name], self.stamps.get(name))
        return shards
