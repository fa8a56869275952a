"""Open a finished folder of shards through its manifest."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from bpe_spark.errors import BpeSparkError, Message, named, refusal
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import FolderLink, MixManifest, ShardManifest, read_shard_manifest
from bpe_spark.shards.same_tokens import difference_of
from bpe_spark.shards.shard import IndexedShards, PinnedFile, Shard, Stamp, stamps_in
from bpe_spark.storage import Location
from bpe_spark.storage.commit import arriving_names
from bpe_spark.storage.identity import fingerprint
from bpe_spark.storage.inputs import INPUTS_NAME, FileFacts, read_inputs
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    FileRecord,
    verify_files,
    verify_sizes,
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

    @property
    def table_files(self) -> list[FileRecord]:
        """The files of its provenance tables."""
        return [shard.pinned[shard.provenance_name].record for shard in self.tables()]

    @cached_property
    def inputs(self) -> list[FileFacts]:
        """The files that its documents were encoded from. A DataFrame's folder lists none."""
        lists = [file for file in self.manifest.files if file["name"].endswith(INPUTS_NAME)]
        verify_files(self.location, lists)
        return [facts for file in lists for facts in read_inputs(self.location / file["name"])]

    def files_of_splits(self) -> dict[str, bytes]:
        """Make the files that list each split's shards, such as MDS's `index.json`."""
        records = {record["name"]: record for record in self.manifest.files}
        splits = {name: shards for name in self.manifest.splits if (shards := self.tables(name))}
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
        """Refuse a folder with other separators, or whose IDs may mean other tokens."""
        is_same = self.manifest.tokenizer.sha256 == other.manifest.tokenizer.sha256
        if not is_same and (difference := difference_of(self.tokenizer(), other.tokenizer())):
            raise BpeSparkError(
                f"{other.location} was encoded with another tokenizer than {self.location}: "
                f"{difference}. Encode both with one."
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

    @property
    def has_validation(self) -> bool:
        return any(entry.split == "validation" for entry in self.manifest.shards)

    def shards(self, split: str | None = None) -> list[Shard]:
        """List the shards of one split, or of all, in order."""
        if not self.layout.is_index:
            return self.tables(split)
        return [replace(shard, indexed=self.indexed) for shard in self.tables(split)]

    def tables(self, split: str | None = None) -> list[Shard]:
        """List the shards for their provenance alone, which an index has without its sources."""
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

    @cached_property
    def indexed(self) -> IndexedShards:
        """The shards that an index points into. It is an error if they have changed."""
        return IndexedShards(
            [s for folder, link in self.indexed_links for s in _first(folder.shards, link.shards)]
        )

    @cached_property
    def indexed_links(self) -> list[tuple["ShardFolder", FolderLink]]:
        """The folders that hold an index's tokens, each with its link."""
        links = self.manifest.indexed if isinstance(self.manifest, MixManifest) else []
        return [(self.follow(link), link) for link in links]

    @property
    def earlier_stages(self) -> list[FolderLink]:
        return self.manifest.after if isinstance(self.manifest, MixManifest) else []

    @property
    def is_stage(self) -> bool:
        return isinstance(self.manifest, MixManifest) and self.manifest.is_stage

    @cached_property
    def digest(self) -> str:
        """A fingerprint of all its shards."""
        return _digest(_first(self.tables, self._shard_counts))

    def link_from(self, output: Location) -> FolderLink:
        """Describe this folder for the manifest of a mix in `output`."""
        (store, path), (output_store, output_path) = map(_store_and_path, (self.location, output))
        relative = posixpath.relpath(path, output_path) if store == output_store else None
        return FolderLink(str(self.location), relative, self._shard_counts, self.digest)

    def places_of(self, link: FolderLink) -> list[Location]:
        """List where a linked folder may be: beside this one as it lay, and at its old path."""
        store, path = _store_and_path(self.location)
        old = Location.of(link.path, self.location.options)
        if not link.relative_path:
            return [old]
        beside = store + posixpath.normpath(f"{path}/{link.relative_path}")
        return [replace(self.location, url=beside), old]

    def follow(self, link: FolderLink) -> "ShardFolder":
        """Open a linked folder, and refuse one that has changed."""
        places = self.places_of(link)
        problem = f"{places[0]}, which is gone"
        for place in (place for place in places if (place / MANIFEST_NAME).exists()):
            folder = ShardFolder.open(place)
            if _digest(_first(folder.tables, link.shards)) == link.digest:
                verify_sizes(place, folder.files)
                return folder
            problem = f"{place}, which has changed since"
        raise refusal(
            "{} was mixed with {}. Restore that folder, or mix again with {overwrite:True}.",
            *(self.location, problem),
        )

    @property
    def _shard_counts(self) -> dict[str, int]:
        counts = Counter(entry.split for entry in self.manifest.shards)
        return {split: counts[split] for split in self.manifest.splits}


def widest(folders: Sequence[ShardFolder]) -> ShardFolder:
    """Return the folder whose tokenizer has all tokens, and refuse those that differ otherwise."""
    chosen = max(folders, key=lambda folder: folder.layout.vocab_size)
    for folder in folders:
        chosen.require_same_tokens(folder)
    return chosen


def with_indexed(folders: Sequence[ShardFolder]) -> list[ShardFolder]:
    """Add the folders that any index among these points into, and list each once."""
    inner = [folder for outer in folders for folder, _ in outer.indexed_links]
    everything = [*folders, *(with_indexed(inner) if inner else ())]
    return list({folder.location.real_url: folder for folder in everything}.values())


def _first(shards_of: Callable[[str], list[Shard]], counts: dict[str, int]) -> list[Shard]:
    return [shard for split, count in counts.items() for shard in shards_of(split)[:count]]


def _digest(shards: list[Shard]) -> str:
    files = (shard.pinned[name] for shard in shards for name in sorted(shard.pinned))
    return fingerprint([file.record["xxh3_128"] for file in files])


def _store_and_path(location: Location) -> tuple[str, str]:
    """Cut a URL after its bucket or host. A local path has no store."""
    store, path = re.findall(r"^(.*://[^/]*)?(.*)$", str(location), re.DOTALL)[0]
    return store, path or "/"
