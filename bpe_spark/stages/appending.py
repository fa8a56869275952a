"""What `encode --append` needs: the files that a folder has seen, and joining new shards to it."""

import json
from dataclasses import replace
from typing import Any

from bpe_spark.corpus.accounting import REJECTS_NAME
from bpe_spark.corpus.repeats import find_repeats
from bpe_spark.corpus.source import Source
from bpe_spark.corpus.splits import InputFile
from bpe_spark.errors import Message, refusal
from bpe_spark.progress import log
from bpe_spark.shards.folder import VERSION, ShardFolder
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.spark.runner import Runner
from bpe_spark.stages.publishing import ReadyShards
from bpe_spark.storage.identity import identity_differences, recorded_identity
from bpe_spark.storage.inputs import INPUTS_NAME, FileFacts, change_of, read_inputs
from bpe_spark.storage.manifest import Manifest, Spread, seal, verify_files, write_recorded
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.swap import WORK_FOLDER, add_to
from bpe_spark.storage.walk import entry_at

ADDITION = f"{WORK_FOLDER}/append"
_REWRITTEN = f"{WORK_FOLDER}/rewritten"
_MAY_DIFFER = ("input", "include", "exclude", "exclude_ids", "appends")
_AFRESH = Message(
    "Encode the new files into another folder and join the two with `bpe-spark mix`, "
    "or start anew with {overwrite:True}."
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
    return replace(options, **kept)


def require_same_options(old: ShardFolder, identity: dict[str, Any]) -> None:
    if "input" not in old.manifest["identity"]:
        raise refusal("{} is a mix. Append to one of its sources, and mix again.", old.location)
    identity = json.loads(json.dumps(identity))
    free = (*_MAY_DIFFER, "deduplicate") if identity["deduplicate"] else _MAY_DIFFER
    before, now = (
        {name: value for name, value in each.items() if name not in free}
        for each in (recorded_identity(old.manifest, identity), identity)
    )
    if differences := [text for _, text in identity_differences(before, now)]:
        raise refusal(
            "Cannot append to {}: {}. Give the options that it was written with.",
            *(old.location, ", ".join(differences)),
        )


def seen_files(old: ShardFolder, source: Source, store: StoreOptions) -> list[FileFacts]:
    """Each must be as it was, whether or not it is among the inputs now."""
    lists = [record for record in old.manifest["files"] if record["name"].endswith(INPUTS_NAME)]
    if not lists:
        problem = "it has no list of its files, since a DataFrame or release 0.1 made it"
        raise refusal("Cannot append to {}: {}. {}", old.location, problem, _AFRESH)
    verify_files(old.location, lists)
    seen = [facts for record in lists for facts in read_inputs(old.location / record["name"])]
    listed = {facts.file: facts for facts in source.inputs.files}
    tables = tuple(f"{table}/" for table in source.tables)
    for facts in seen:
        now, problem = listed.get(facts.file), f"{facts.file} is gone"
        if now is None and facts.file.startswith(tables):
            problem = f"{facts.file} is no longer in its table, whose new files may hold its rows"
        elif now is None and (entry := entry_at(store.location(facts.file))):
            now = facts.found_alone(entry.size, entry.version)
        if now is None or now[:3] != facts[:3]:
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


def join(old: ShardFolder, added: ReadyShards, spread: Spread) -> Manifest:
    """Make the addition part of the folder, and return the folder's new manifest."""
    folder, appends = old.location, old.manifest.get("appends", [])
    own_folder, present = f"_appended/{len(appends) + 1}", folder.files()
    sources = {name: source for source, name in added.moves.items()}
    moves, files = {}, {record["name"]: record for record in old.manifest["files"]}
    for record in added.files:
        name = record["name"]
        source = f"{ADDITION}/{sources.get(name, name)}"
        name = f"{own_folder}/{name}" if name in (INPUTS_NAME, REJECTS_NAME) else name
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
