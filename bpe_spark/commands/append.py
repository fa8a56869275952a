"""What `encode --append` needs: the files that a folder has seen, and joining new shards to it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bpe_spark.arrays import Array
from bpe_spark.commands.publish import ReadyShards
from bpe_spark.dedup.driver import LEFT_OUT_FOLDER, Found, History
from bpe_spark.dedup.hash_join import numbers_in
from bpe_spark.dedup.keys import LISTED_SUFFIX, KeyStream
from bpe_spark.errors import Message, refusal
from bpe_spark.progress import log
from bpe_spark.readers.accounting import REJECTS_NAME
from bpe_spark.readers.duplicate_files import find_repeats
from bpe_spark.readers.source import Source
from bpe_spark.readers.splits import InputFile
from bpe_spark.shards.encoding import SplitEncoder
from bpe_spark.shards.folder import VERSION, ShardFolder
from bpe_spark.shards.keys import decoded_keys, id_keys, stored_keys, stores_keys
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.shard import Shard
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER, add_to
from bpe_spark.storage.identity import Identity, identity_differences, recorded_identity
from bpe_spark.storage.inputs import INPUTS_NAME, FileFacts, change_of
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    Manifest,
    Spread,
    read_manifest,
    seal,
    verify_files,
    write_recorded,
)
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.walk import entry_at

ADDITION = f"{WORK_FOLDER}/append"
_REWRITTEN = f"{WORK_FOLDER}/rewritten"
# These choose what is added, or have no say in the shards that are.
_MAY_DIFFER = (
    *("input", "include", "exclude", "exclude_ids", "table_schemas"),
    *("appends", "reader", "tokenizer_config"),
)
_REMOVE = Message(
    "An append removes nothing. To remove them, encode all inputs again with {overwrite:True} "
    "in place of {append}, and give {exclude_ids} a folder with all the lists."
)
_AFRESH = Message(
    "Encode the new files into another folder and join the two with `bpe-spark mix`, "
    "or start anew with {overwrite:True} in place of {append}."
)


def with_folders_layout(options: EncodeOptions, old: Layout) -> EncodeOptions:
    """What the options leave open stays as the folder has it, whatever today's defaults are."""
    kept: dict[str, Any] = {"dtype": options.dtype or old.dtype}
    if options.eos is None and options.eos_id is None and not options.no_eos:
        kept |= {"eos_id": old.eos_id, "no_eos": old.eos_id is None}
    if options.bos is None and options.bos_id is None and not options.no_bos:
        kept |= {"bos_id": old.bos_id, "no_bos": old.bos_id is None}
    if options.pack and options.pad is None and options.pad_id is None:
        kept["pad_id"] = old.pad_id
    if options.pack:
        kept["packing"] = options.packing or old.packing
    return replace(options, **kept)


def earlier_patterns(folder: Location) -> tuple[tuple[str, str], ...]:
    """List the patterns that have matched before. A new part of the data need not match them."""
    if not (folder.is_folder() and (folder / MANIFEST_NAME).exists()):
        return ()
    manifest = read_manifest(folder)
    runs = [manifest["identity"], *manifest.get("appends", [])]
    names = ("include", "exclude")
    return tuple((name, text) for run in runs for name in names for text in run.get(name, ()))


def require_same_options(old: ShardFolder, identity: dict[str, Any]) -> None:
    if "input" not in old.manifest["identity"]:
        raise refusal("{} is a mix. Append to one of its sources, and mix again.", old.location)
    free = (*_MAY_DIFFER, "deduplicate") if identity["deduplicate"] else _MAY_DIFFER
    recorded = recorded_identity(old.manifest, identity)
    if differences := identity_differences(recorded, identity, free).values():
        raise refusal(
            "Cannot append to {}: {}. Give the options that it was written with. "
            "If these files need others, there are two ways. {}",
            *(old.location, ", ".join(differences), _AFRESH),
        )


def require_deduplicated(old: ShardFolder, options: EncodeOptions) -> None:
    """With no new file, the command repeats the last addition, and cannot do it otherwise."""
    last = [old.manifest["identity"], *old.manifest.get("appends", [])][-1]
    if options.deduplicate and not last.get("deduplicate", last is not old.manifest["identity"]):
        raise refusal(
            "{} has all these files already, and they were added without {deduplicate}. To drop "
            "their duplicates, run `bpe-spark mix` on it with {deduplicate:True}.",
            old.location,
        )


def new_list(old: ShardFolder, source: Source) -> Source | None:
    """Return the list of IDs, unless the folder has kept it already."""
    manifest, id_list = old.manifest, source.id_list
    if id_list is None and _has_lost_list(old):
        raise refusal(
            "Cannot append to {}: it was written with a list of IDs, which release 0.3 did not "
            "keep. Give that list to {exclude_ids} once more.",
            old.location,
        )
    if id_list is None or id_list.fingerprint in manifest.get("id_lists", ()):
        return None
    if not source.options.allow_unmatched_list:
        _require_known_history(old, id_list)
    if (count := manifest["documents_without_id"]) and not source.options.allow_missing_ids:
        raise refusal(
            "{} has documents with no ID to look up in {exclude_ids}: {:,}. "
            "Encode all inputs again with their {id_field}, and {overwrite:True} in place of "
            "{append}. Or keep those documents, listed or not, with {allow_missing_ids:True}.",
            *(old.location, count),
        )
    return id_list


def _require_known_history(old: ShardFolder, id_list: Source) -> None:
    """Release 0.3 kept neither its list, nor the IDs of the duplicates that it dropped."""
    identity, records = old.manifest["identity"], old.manifest["records"]
    if identity.get("exclude_ids") == id_list.fingerprint:
        return
    if _has_lost_list(old):
        raise refusal(
            "Cannot append to {}: it was written with another list of IDs, which release 0.3 did "
            "not keep. If this list has all of those too, add {allow_unmatched_list:True}.",
            old.location,
        )
    if records.get("duplicate") and identity.get("deduplicate") and "reader" not in identity:
        raise refusal(
            "Cannot append to {}: release 0.3 did not keep the IDs of the duplicates that it "
            "dropped, so the copy of a listed one would stay. If the list names no document of the "
            "old files, add {allow_unmatched_list:True}. {}",
            *(old.location, _REMOVE),
        )


def _has_lost_list(old: ShardFolder) -> bool:
    manifest = old.manifest
    had_list = manifest["identity"].get("exclude_ids") or manifest["records"].get("excluded")
    return bool(had_list and not manifest.get("id_lists"))


def history_of(old: ShardFolder, encoder: SplitEncoder) -> History:
    """Shards that keep no hashes have only tokens, so all texts are then compared as decoded."""
    shards, records = old.shards(), old.manifest["files"]
    records = [record for record in records if f"{LEFT_OUT_FOLDER}/" in record["name"]]
    verify_files(old.location, records)

    def kept(is_list: bool) -> list[KeyStream]:
        chosen = (file for file in records if file["name"].endswith(LISTED_SUFFIX) == is_list)
        return [KeyStream.of_file(old.location, file) for file in chosen]

    def streams(read: Callable[[Shard], Iterator[Array]]) -> list[KeyStream]:
        return [KeyStream(partial(read, shard), shard.documents) for shard in shards]

    decodes = encoder.options.deduplicate and bool(shards) and not stores_keys(shards[0])
    decoded = partial(decoded_keys, encoder.tokenizer, old.layout.has_mask)
    return History(
        lists=kept(is_list=True),
        left_out=kept(is_list=False),
        ids=streams(id_keys),
        texts=streams(decoded if decodes else stored_keys),
        refuse_listed=partial(_refuse_listed, old),
        compared_keys=encoder.keys_as_stored if decodes else None,
    )


def _refuse_listed(old: ShardFolder, found: Found) -> None:
    for shard, files in zip(old.shards(), found, strict=False):
        if files:
            first = int(numbers_in(files[0])[0])
            origin = read_origins(shard, first, first + 1).to_pylist()[0]
            raise refusal(
                "{} holds documents that {exclude_ids} lists, or copies of them, such as {!r} "
                "from {}, line {}. {}",
                *(old.location, origin["id"], origin["file"], origin["line"], _REMOVE),
            )


def seen_files(old: ShardFolder, source: Source, store: StoreOptions) -> list[FileFacts]:
    """Each must be as it was, whether or not it is among the inputs now."""
    if not (seen := old.inputs):
        problem = "it has no list of its files, since a DataFrame or release 0.1 made it"
        raise refusal("Cannot append to {}: {}. {}", old.location, problem, _AFRESH)
    listed = {facts.file: facts for facts in source.inputs.files}
    tables = tuple(f"{table}/" for table in source.tables)
    for facts in seen:
        now, problem = listed.get(facts.file), f"{facts.file} is gone"
        if now is None and facts.file.startswith(tables):
            problem = f"{facts.file} is no longer in its table, whose new files may hold its rows"
        elif now is None and (entry := entry_at(store.location(facts.file))):
            now = facts.found_alone(entry.size, entry.version)
        if now is None or now[:3] != facts[:3] or facts.schema not in ("", now.schema):
            problem = change_of(facts, now) if now else problem
            raise refusal("Cannot append to {}: {}. {}", old.location, problem, _AFRESH)
    return seen


def new_files(runner: Runner, source: Source, seen: list[FileFacts], store: StoreOptions) -> Source:
    """Without those that were seen, by their own path or by any other."""
    names = {facts.file for facts in seen}
    old = [InputFile(store.location(facts.file), facts.bytes, facts.source) for facts in seen]
    new = source.without(names, {}).files
    repeats = find_repeats(old, new, runner.map) if new else {}
    if repeats:
        example = "{} repeats {}".format(*min(repeats.items(), key=str))
        log.info(f"Files that the output has by another path: {len(repeats):,} ({example}).")
    whys = {str(file): f"the output has it as {first}" for file, first in repeats.items()}
    return source.without(names, whys)


def join(old: ShardFolder, added: ReadyShards, identity: Identity, spread: Spread) -> Manifest:
    """Make the addition part of the folder, and return the folder's new manifest."""
    folder, appends = old.location, old.manifest.get("appends", [])
    own_folder, present = f"_appended/{len(appends) + 1}", folder.files()
    sources = {name: source for source, name in added.moves.items()}
    moves, files = {}, {record["name"]: record for record in old.manifest["files"]}
    for record in added.files:
        name = record["name"]
        source = f"{ADDITION}/{sources.get(name, name)}"
        if name.startswith((INPUTS_NAME, REJECTS_NAME, LEFT_OUT_FOLDER)):
            name = f"{own_folder}/{name}"
        if name in present:
            raise refusal("{} is in the way of a new shard. Move it away.", folder / name)
        moves[source], files[name] = name, record | {"name": name}
    reading = added.body["input"]
    reading["rejects_file"] = f"{own_folder}/{REJECTS_NAME}" if reading["rejected"] else None

    if any("validation_documents" not in own for own in old.manifest["sources"].values()):
        for own in added.body["sources"].values():  # the sums would not be whole
            own.pop("validation_documents", None)
    summed = (name for name in added.body if name != "layout")
    manifest = old.manifest | {
        name: _sum(old.manifest.get(name), added.body[name]) for name in summed
    }
    manifest["shards"].sort(key=lambda shard: shard["split"])
    if "tables" in reading:
        manifest["input"]["tables"] |= reading["tables"]
    facts = {name: added.body[name] for name in ("documents", "tokens")}
    facts |= {"files": reading["files"], "rejects_file": reading["rejects_file"]}
    facts |= {name: identity[name] for name in ("include", "exclude", "deduplicate")}
    manifest |= {"version": VERSION, "appends": [*appends, facts], "files": list(files.values())}
    manifest["identity"] = manifest["identity"] | {"appends": len(appends) + 1}

    for name, data in ShardFolder(folder, manifest).files_of_splits().items():
        moves[f"{_REWRITTEN}/{name}"] = name
        files[name] = write_recorded(folder / _REWRITTEN, name, data)
    manifest = seal(json.loads(json.dumps(manifest | {"files": list(files.values())})))
    add_to(folder, moves, manifest, spread)
    return manifest


def _sum(old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        return (old or {}) | {
            name: _sum((old or {}).get(name), value) for name, value in new.items()
        }
    if isinstance(new, list):
        return list({json.dumps(item): item for item in [*(old or ()), *new]}.values())
    return (old or 0) + new if isinstance(new, int) else old or new
