"""The manifest of a folder of shards, as `encode`, `mix` or `import` writes it."""

from typing import Any, TypeAlias

from bpe_spark.readers.input_record import InputRecord
from bpe_spark.readers.stats import LEFT_OUT
from bpe_spark.shards.layout import Layout
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest, Record, read_stored_manifest

FORMAT, VERSION = "shard folder", 4


class SplitTotals(Record):
    """The size of a split."""

    documents: int
    """The number of its documents."""
    tokens: int
    """Their tokens, with separators and without padding."""
    loss_tokens: int | None = None
    """The tokens that carry loss, if the shards have a loss mask."""


class ShardEntry(Record):
    """One shard."""

    name: str
    """The path of its files in the folder, without their suffixes."""
    split: str
    """Its split: "train" or "validation"."""
    documents: int
    """The number of its documents."""
    tokens: int
    """Their tokens, with separators and without padding."""
    loss_tokens: int | None = None
    """The tokens that carry loss, if the shards have a loss mask."""
    padding_tokens: int | None = None
    """The padding in its rows, if they are packed best-fit."""


class RecordOutcomes(Record, kw_only=True):
    """What became of each record. `read` + `extra_samples` is the sum of the next seven."""

    read: int
    """The records that were read."""
    written: int
    """Documents in the shards."""
    empty: int
    """Records with no text or no token."""
    rejected: int
    """Bad records that were skipped."""
    filtered: int
    """Records that `where` filtered out."""
    excluded: int
    """Documents that the blocklist of `exclude_ids` left out."""
    duplicate: int
    """Documents that repeated an earlier one."""
    overlong: int
    """Conversations that were dropped for being longer than a packed row."""
    without_tokens: int | None = None
    """Those of `empty` that had text but gave no token. A mix does not count them."""
    extra_samples: int = 0
    """Documents that conversations gave beyond their first."""

    @classmethod
    def of(cls, **outcomes: int) -> "RecordOutcomes":
        """Make the counts from those that are not 0."""
        zeros = dict.fromkeys(("written", "empty", "rejected", *LEFT_OUT), 0)
        return cls(read=sum(outcomes.values()), **zeros | outcomes)


class ShardListing(Manifest, kw_only=True):
    """The shards of a folder. Every kind of manifest starts with these fields."""

    FORMAT = FORMAT
    VERSION = VERSION

    documents: int
    """The documents of all splits."""
    tokens: int
    """Their tokens, with separators and without padding."""
    loss_tokens: int | None = None
    """The tokens that carry loss, if the shards have a loss mask."""
    padding_tokens: int
    """The tokens that only fill up packed rows."""
    layout: Layout
    """The shards' format, the type of their IDs, and the separators."""
    splits: dict[str, SplitTotals]
    """The size of each split."""
    shards: list[ShardEntry]
    """Every shard, in order."""
    cut_documents: int | None = None
    """The documents that span rows, if the shards are packed."""
    cuts: int | None = None
    """The places where a row ends inside a document, likewise."""


class TokenizerId(Record):
    """The tokenizer whose IDs the shards hold."""

    sha256: str
    """Its fingerprint."""


class TokenizerUse(TokenizerId):
    """The tokenizer that encoded the shards, and how that went."""

    engine: str
    """What ran it: "kernel", or the name of a library."""
    losses: dict[str, int]
    """Counts of the text that decoding cannot give back, by cause."""


class EncodedSource(Record):
    """What one source gave to a folder that `encode` wrote."""

    documents: int
    """Its documents, in all splits."""
    tokens: int
    """Their tokens."""
    validation_documents: int | None = None
    """Its documents in the validation split, if there is one and they were counted."""


class Append(Record):
    """One `encode` that added to a finished folder."""

    documents: int
    """The documents that it added."""
    tokens: int
    """Their tokens."""
    files: int
    """The number of files that it read."""
    rejects_file: str | None
    """The file that lists its rejected records, if there are any."""
    include: list[str]
    """Its `include` patterns."""
    exclude: list[str]
    """Its `exclude` patterns."""
    deduplicate: bool | None
    """Whether it dropped duplicates, or None if its release did not record that."""


class EncodeManifest(ShardListing, kw_only=True):
    """The manifest of a folder that `encode` wrote. Its counts include all appends."""

    truncated_documents: int
    """Conversations that were cut short to fit a packed row."""
    documents_without_id: int
    """Documents whose record had no ID."""
    documents_spelling_special_tokens: int = 0
    """Documents in which the text of a special token was encoded as ordinary text."""
    records: RecordOutcomes
    """What became of each record."""
    tokenizer: TokenizerUse
    """The tokenizer that encoded the documents."""
    sources: dict[str, EncodedSource]
    """The size of each input, or of each value of `source_field`."""
    input: InputRecord
    """What was read."""
    id_lists: list[str]
    """The fingerprints of the blocklists that the folder keeps for later appends."""
    appends: list[Append] = []
    """The appends, in order."""


class SourceShare(Record):
    """What a mix takes from the training split of one source."""

    tokens: int
    """The tokens that it takes."""
    share: float
    """Their share of the mix's training tokens."""
    repeats: float
    """How many times over it takes the source."""
    available_tokens: int
    """The tokens that the source has."""
    held_out_documents: int
    """Documents that were left out because a folder has them in its validation split."""
    total_repeats: float
    """How many times over the source has been taken, with the earlier stages counted."""


class MixedSource(SourceShare):
    """What one source gave to a finished mix."""

    documents: int
    """Its training documents in the mix, with each repeat counted."""
    duplicate_documents: int
    """Its documents that were left out as duplicates."""
    most_copies: int
    """The most times that the mix may hold one of its documents."""
    validation_documents: int | None = None
    """Its documents in the validation split, if there is one."""


class FolderLink(Record):
    """Another folder of shards that a mix depends on."""

    path: str
    """Where it was when the mix was written."""
    relative_path: str | None
    """The way there from the mix, if both are on one store, so that they can move together."""
    shards: dict[str, int]
    """The number of shards that each split had. An append adds others after those."""
    digest: str
    """A fingerprint of those shards' checksums."""


class MixManifest(ShardListing, kw_only=True):
    """The manifest of a folder that `mix` wrote."""

    records: RecordOutcomes
    """What became of each document that was drawn or left out."""
    truncated_documents: int
    """Conversations that were cut short to fit a packed row."""
    tokenizer: TokenizerId
    """The tokenizer that all the mixed folders share."""
    sources: dict[str, MixedSource]
    """What each folder, or each source inside them, gave."""
    validation_rule: dict[str, Any]
    """What the folders' ways of holding documents out have in common: see `holdout.py`."""
    validation_folders: list[str] = []
    """The checksums of the manifests of the folders that gave its validation split."""
    is_stage: bool = False
    """Whether every long stretch of it has its shares, so that a loader should read it in order."""
    after: list[FolderLink] = []
    """All the earlier stages that it continues."""
    indexed: list[FolderLink] = []
    """For an index, the folders that hold its tokens, in the order of their addresses."""


class ImportManifest(ShardListing, kw_only=True):
    """The manifest of a folder that `import` wrote."""

    records: RecordOutcomes
    """What became of each document."""
    tokenizer: TokenizerId
    """The tokenizer that the IDs were checked against."""
    sources: dict[str, EncodedSource]
    """The size of each input."""
    imported: dict[str, int]
    """The number of files of each token format."""
    added_separators: int
    """The separators that documents lacked, and were given."""


ShardManifest: TypeAlias = EncodeManifest | MixManifest | ImportManifest


def read_shard_manifest(folder: Location) -> ShardManifest:
    stored = read_stored_manifest(folder, FORMAT, VERSION)
    if "imported" in stored:
        return ImportManifest.parse(stored, folder)
    return (EncodeManifest if "input" in stored else MixManifest).parse(stored, folder)
