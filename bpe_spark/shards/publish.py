"""Turn staged shards into a finished folder: name and index them, and add the other files.

Nothing is moved here. The shards appear at the very end, with the manifest that lists them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from bpe_spark.errors import refusal
from bpe_spark.readers.accounting import reading_record
from bpe_spark.readers.discovery.plan import Corpus
from bpe_spark.readers.source import Source
from bpe_spark.readers.stats import ReadStats
from bpe_spark.shards.encoding import EncodeCounts
from bpe_spark.shards.folder import TOKENIZER_FOLDER, ShardFolder
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.manifest import (
    EncodedSource,
    EncodeManifest,
    RecordOutcomes,
    ShardEntry,
    ShardListing,
    ShardManifest,
    SplitTotals,
    TokenizerUse,
)
from bpe_spark.shards.writing.staged import IndexedShard, StagedShard
from bpe_spark.shards.writing.tasks import ShardTasks
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import FileRecord, StoredManifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.exports import portable_files
from bpe_spark.tokenizer.io.hugging_face.model_setup import ChatFiles
from bpe_spark.tokenizer.tokenizer import Tokenizer

# The trainers of these formats take the config's `eos_token` for the end of a document.
_READ_EOS_FROM_CONFIG = ("nanotron", "megatron")


class ReadyShards(NamedTuple):
    """Shards that have their names and indexes, and still lie in the work folder."""

    listing: ShardListing
    files: list[FileRecord]
    moves: dict[str, str]  # each file's final name, by its present one

    def require_totals(self, documents: int, tokens: int) -> None:
        """Refuse shards that do not hold all that was read."""
        if (self.listing.documents, self.listing.tokens) != (documents, tokens):
            raise refusal(
                "The shards do not add up to what was read. Delete the {output}, and run it again."
            )


def name_and_index(
    runner: Runner,
    tasks: ShardTasks,
    staged_shards: Mapping[str, list[StagedShard]],
    lines_before: Sequence[int] = (),
    earlier_shards: Mapping[str, int] | None = None,
) -> ReadyShards:
    """Give each split's staged shards their names, and write their indexes.

    `lines_before` has the lines of its file before each input split. For an append,
    `earlier_shards` counts the shards that each split already has.
    """
    layout = tasks.layout
    named: list[tuple[StagedShard, str]] = []
    entries = []
    for split, shards in staged_shards.items():
        prefix = f"{split}/" if len(staged_shards) > 1 else ""
        names = _names(prefix, earlier_shards[split] if earlier_shards else 0, shards, layout)
        for shard, name in zip(shards, names, strict=True):
            padding = shard.size - shard.tokens if layout.is_best_fit else None
            totals = asdict(_totals([shard], layout))
            entries.append(ShardEntry(name, split, **totals, padding_tokens=padding))
            named.append((shard, name))
    offsets = np.array([*lines_before, 0])
    indexed: list[IndexedShard] = []
    if named:
        indexed = runner.map("Indexing shards", lambda pair: tasks.index(offsets, *pair), named, 1)
    all_shards = [shard for shard, _ in named]
    listing = ShardListing(
        **asdict(_totals(all_shards, layout)),
        padding_tokens=sum(
            shard.size + layout.padding(shard.size) - shard.tokens for shard in all_shards
        ),
        layout=layout,
        splits={split: _totals(shards, layout) for split, shards in staged_shards.items()},
        shards=entries,
        cut_documents=sum(shard.cut_documents for shard in indexed) if layout.pack else None,
        cuts=sum(shard.cuts for shard in indexed) if layout.pack else None,
    )
    files = {name: record for shard in indexed for name, record in shard.files.items()}
    moves = {f"{WORK_FOLDER}/{name}": record["name"] for name, record in files.items()}
    return ReadyShards(listing, list(files.values()), moves)


def describe_encoding(
    shards: ReadyShards,
    source: Source,
    corpus: Corpus,
    counts: list[EncodeCounts],
    tokenizer: Tokenizer,
    sources: dict[str, EncodedSource],
) -> EncodeManifest:
    """Make the manifest of an `encode` run from each input split's counts."""
    documents = sum(split.documents for split in counts)
    shards.require_totals(documents, sum(split.tokens for split in counts))
    stats = ReadStats.total(split.stats for split in counts)
    losses = sum((Counter(split.losses) for split in counts), Counter[str]())
    without_tokens = stats.documents - documents
    return EncodeManifest(
        **asdict(shards.listing),
        truncated_documents=sum(split.truncated for split in counts),
        documents_without_id=sum(split.without_id for split in counts),
        documents_spelling_special_tokens=sum(
            sum(split.spelling_special.values()) for split in counts
        ),
        records=RecordOutcomes(
            read=stats.records,
            written=documents,
            empty=stats.empty + without_tokens,
            rejected=stats.rejected,
            filtered=stats.filtered,
            excluded=stats.excluded,
            duplicate=stats.duplicate,
            overlong=stats.overlong,
            without_tokens=without_tokens,
            extra_samples=stats.extra_samples,
        ),
        tokenizer=TokenizerUse(tokenizer.sha256, tokenizer.engine, dict(sorted(losses.items()))),
        sources=sources,
        input=reading_record(corpus, stats),
        id_lists=[source.id_list.fingerprint] if source.id_list else [],
    )


def publish(
    folder: OutputFolder,
    manifest: ShardManifest,
    shards: ReadyShards,
    tokenizer: Tokenizer,
    chat: ChatFiles | None = None,
) -> StoredManifest:
    """Add the tokenizer and the format's files for each split, and finish the folder."""
    planned = ShardFolder(folder.location, replace(manifest, files=shards.files))
    exports = _tokenizer_files(tokenizer, manifest.layout, chat)
    files = shards.files + folder.write(exports, f"{TOKENIZER_FOLDER}/")
    files += folder.write(planned.files_of_splits())
    return folder.finish(manifest, files, shards.moves)


def _tokenizer_files(
    tokenizer: Tokenizer, layout: Layout, chat: ChatFiles | None
) -> dict[str, bytes]:
    """Export the tokenizer. A chat model keeps its own roles, unless the trainer needs ours."""
    roles = {"eos_token": layout.eos_id, "bos_token": layout.bos_id, "pad_token": layout.pad_id}
    if chat:
        roles |= {role: tokenizer.token_id(token) for role, token in chat.roles.items()}
    if layout.format in _READ_EOS_FROM_CONFIG and layout.eos_id is not None:
        roles["eos_token"] = layout.eos_id
    return portable_files(tokenizer, chat=chat, **roles)


def _names(prefix: str, first: int, shards: list[StagedShard], layout: Layout) -> list[str]:
    """Number the shards from `first`. A loader that caches by name gets a checksum in each."""
    digits = max(len(str(first + len(shards) - 1)), 5)
    if first and len(str(first - 1).zfill(5)) < digits:
        raise refusal("The shards' names would no longer sort in order. Choose another {output}.")
    names = [f"{prefix}shard-{number:0{digits}}" for number in range(first, first + len(shards))]
    if not FORMATS[layout.format]().is_cached_by_name:
        return names
    return [
        f"{name}-{shard.files[0]['xxh3_128'][:12]}"
        for name, shard in zip(names, shards, strict=True)
    ]


def _totals(shards: list[StagedShard], layout: Layout) -> SplitTotals:
    return SplitTotals(
        documents=sum(shard.documents for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        loss_tokens=sum(shard.loss_tokens for shard in shards) if layout.has_mask else None,
    )
