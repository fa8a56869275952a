"""From drafts to a folder's files: each shard gets its name and its index, and the folder the rest.

Nothing is moved here. The shards appear at the very end, with the manifest that lists them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpe_spark.commands.shard_summary import describe_shards
from bpe_spark.errors import refusal
from bpe_spark.shards.folder import TOKENIZER_FOLDER, ShardFolder
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.writing.staged import StagedShard
from bpe_spark.shards.writing.tasks import ShardTasks
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import FileRecord, Manifest
from bpe_spark.storage.output import OutputFolder
from bpe_spark.tokenizer.exports import portable_files
from bpe_spark.tokenizer.io.hugging_face.chat_files import ChatFiles
from bpe_spark.tokenizer.tokenizer import Tokenizer

# Their trainers take the config's `eos_token` for the end of a document.
_READ_EOS_FROM_CONFIG = ("nanotron", "megatron")


class ReadyShards(NamedTuple):
    """What the manifest is to say, and each file's final name by its present one."""

    body: dict[str, Any]
    files: list[FileRecord]
    moves: dict[str, str]


def name_and_index(
    runner: Runner,
    tasks: ShardTasks,
    staged_shards: Mapping[str, list[StagedShard]],
    lines_before: Sequence[int] = (),
    earlier: Mapping[str, int] | None = None,
) -> ReadyShards:
    """`lines_before` is by input split. `earlier` counts each split's shards that these follow."""
    names = {
        split: _names(
            f"{split}/" if len(staged_shards) > 1 else "", (earlier or {}).get(split, 0), own, tasks
        )
        for split, own in staged_shards.items()
    }
    named = [
        pair
        for split in staged_shards
        for pair in zip(staged_shards[split], names[split], strict=True)
    ]
    offsets = np.array([*lines_before, 0])
    indexed = (
        runner.map("Indexing shards", lambda pair: tasks.index(offsets, *pair), named, 1)
        if named
        else []
    )
    body = describe_shards(tasks.layout, staged_shards, names)
    if tasks.layout.pack:
        body["cut_documents"] = sum(shard.cut_documents for shard in indexed)
        body["cuts"] = sum(shard.cuts for shard in indexed)
    files = {name: record for shard in indexed for name, record in shard.files.items()}
    moves = {f"{WORK_FOLDER}/{name}": record["name"] for name, record in files.items()}
    return ReadyShards(body, list(files.values()), moves)


def publish(
    folder: OutputFolder,
    shards: ReadyShards,
    tokenizer: Tokenizer,
    chat: ChatFiles | None = None,
) -> Manifest:
    """Add the tokenizer and what the format has for each split, and finish the folder."""
    planned = ShardFolder(folder.location, shards.body | {"files": shards.files})
    exports = _tokenizer_files(tokenizer, planned.layout, chat)
    files = shards.files + folder.write(exports, f"{TOKENIZER_FOLDER}/")
    files += folder.write(planned.files_of_splits())
    return folder.finish(shards.body, files, shards.moves)


def _tokenizer_files(
    tokenizer: Tokenizer, layout: Layout, chat: ChatFiles | None
) -> dict[str, bytes]:
    """Export the tokenizer. A chat model keeps its own roles, unless the trainer needs ours."""
    roles = {"eos_token": layout.eos_id, "bos_token": layout.bos_id, "pad_token": layout.pad_id}
    roles |= {role: tokenizer.token_id(token) for role, token in chat.roles.items()} if chat else {}
    if layout.format in _READ_EOS_FROM_CONFIG and layout.eos_id is not None:
        roles["eos_token"] = layout.eos_id
    return portable_files(tokenizer, chat=chat, **roles)


def _names(
    prefix: str, first: int, staged_shards: list[StagedShard], tasks: ShardTasks
) -> list[str]:
    digits = max(len(str(first + len(staged_shards) - 1)), 5)
    if first and len(str(first - 1).zfill(5)) < digits:
        raise refusal("The shards' names would no longer sort in order. Choose another {output}.")
    names = [
        f"{prefix}shard-{number:0{digits}}" for number in range(first, first + len(staged_shards))
    ]
    if not FORMATS[tasks.layout.format]().is_cached_by_name:
        return names
    return [
        f"{name}-{staged_shard.files[0]['xxh3_128'][:12]}"
        for name, staged_shard in zip(names, staged_shards, strict=True)
    ]
