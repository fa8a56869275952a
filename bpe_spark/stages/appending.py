"""What `encode --append` needs: the files that a folder has seen, and joining new shards to it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bpe_spark.corpus.accounting import REJECTS_NAME
from bpe_spark.corpus.source import Source
from bpe_spark.errors import BpeSparkError, Message, printable, refusal
from bpe_spark.shards.assembly import HIDING_SUFFIX
from bpe_spark.shards.folder import VERSION, ShardFolder
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.provenance import read_files
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.inputs import INPUTS_NAME, FileFacts, Inputs, change_of, read_inputs
from bpe_spark.storage.manifest import MANIFEST_NAME, Manifest, seal, verify_files, write_recorded
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.output import identity_differences
from bpe_spark.storage.swap import WORK_FOLDER, add_to
from bpe_spark.storage.walk import entry_at

ADDITION = f"{WORK_FOLDER}/append"
REWRITTEN = f"{WORK_FOLDER}/rewritten"
_MAY_DIFFER = ("input", "include", "exclude", "appends")
_KEPT = ("format", "version", "layout", "identity", "files", "xxh3_128")
_AFRESH = Message(
    "Encode the new files into another folder and mix the two, or start anew with {overwrite:True}."
)


def require_same_options(old: ShardFolder, identity: dict[str, Any]) -> None:
    if "input" not in old.manifest["identity"]:
        raise refusal("{} is a mix. Append to one of its sources, and mix again.", old.location)
    before, now = (
        {name: value for name, value in each.items() if name not in _MAY_DIFFER}
        for each in (old.manifest["identity"], json.loads(json.dumps(identity)))
    )
    if differences := [text for _, text in identity_differences(before, now)]:
        raise refusal(
            "Cannot append to {}: {}. Give the options that it was written with.",
            *(old.location, ", ".join(differences)),
        )


def seen_files(
    runner: Runner, old: ShardFolder, source: Source, store: StoreOptions
) -> list[FileFacts]:
    """Each must be as it was, whether or not it is among the inputs now."""
    lists = [record for record in old.manifest["files"] if record["name"].endswith(INPUTS_NAME)]
    if not lists:
        return _recovered(runner, old, source, store)
    verify_files(old.location, lists)
    seen = [facts for record in lists for facts in read_inputs(old.location / record["name"])]
    listed = {facts.file: facts for facts in source.inputs.files}
    tables = tuple(f"{table}/" for table in source.tables)
    for facts in seen:
        now, problem = listed.get(facts.file), f"{facts.file} is gone"
        if now is None and facts.file.startswith(tables):
            problem = f"{facts.file} is no longer in its table, whose new files may hold its rows"
        elif now is None and (entry := entry_at(store.location(facts.file))):
            now = facts._replace(bytes=entry.size, version=entry.version)
        if now is None or now[:3] != facts[:3]:
            problem = change_of(facts, now) if now else problem
            raise refusal("Cannot append to {}: {}. {}", old.location, problem, _AFRESH)
    return seen


def _recovered(
    runner: Runner, old: ShardFolder, source: Source, store: StoreOptions
) -> list[FileFacts]:
    """The first release kept only a fingerprint of its files, so we guess them and compare."""
    fingerprint, problem = old.manifest["identity"]["input"], "it was written from a DataFrame"
    if not fingerprint.startswith("DataFrame"):
        traced = set().union(*runner.map("list files", read_files, old.shards(), 1))
        listed: list[FileFacts] = []
        with suppress(BpeSparkError):
            listed += Source(
                list(map(store.location, old.manifest["sources"])), source.options
            ).inputs.files
        newer = _newer(listed, old)
        for guess in _guesses(listed, traced, newer):
            if Inputs(files=guess).fingerprint == fingerprint:
                return guess
        gone = traced - {printable(facts.file) for facts in listed}
        changed = traced & set(map(printable, newer))
        problem = (
            "it has only a fingerprint of its files, and those in "
            f"{', '.join(old.manifest['sources'])} do not give it"
        )
        if gone or changed:
            problem = f"{min(gone or changed)} {'is gone' if gone else 'has changed'}"
    raise refusal("Cannot append to {}: {}. {}", old.location, problem, _AFRESH)


def _newer(listed: list[FileFacts], old: ShardFolder) -> set[str]:
    """Those that were changed after the manifest, where versions are times."""
    written = entry_at(old.location / MANIFEST_NAME)
    if not (written and written.version.isdecimal()):
        return set()
    return {
        f.file for f in listed if f.version.isdecimal() and int(f.version) > int(written.version)
    }


def _guesses(
    listed: list[FileFacts], traced: set[str], newer: set[str]
) -> Iterator[list[FileFacts]]:
    """A file that gave no document is in no provenance."""
    yield [facts for facts in listed if printable(facts.file) in traced]
    yield [facts for facts in listed if printable(facts.file) in traced or not facts.bytes]
    yield [facts for facts in listed if facts.file not in newer]


def join(old: ShardFolder, seen: list[FileFacts], added: Manifest) -> tuple[Manifest, Manifest]:
    """Make the finished addition part of the folder. Return its manifest, and the addition's."""
    folder, appends = old.location, old.manifest.get("appends", [])
    own = f"_appended/{len(appends) + 1}"
    moves, files = {}, {record["name"]: record for record in old.manifest["files"]}
    present = folder.files()
    for record in added["files"]:
        name = record["name"].removesuffix(HIDING_SUFFIX)
        name = f"{own}/{name}" if name in (INPUTS_NAME, REJECTS_NAME) else name
        if name in present:
            raise refusal("{} is in the way of a new shard. Move it away.", folder / name)
        moves[f"{ADDITION}/{record['name']}"], files[name] = name, record | {"name": name}
    reading = added["input"] | {
        "rejects_file": f"{own}/{REJECTS_NAME}" if added["input"]["rejected"] else None
    }
    added = added | {"input": reading}

    manifest = old.manifest | {
        name: _sum(old.manifest.get(name), value)
        for name, value in added.items()
        if name not in _KEPT
    }
    manifest["shards"].sort(key=lambda shard: shard["split"])
    if "tables" in reading:
        manifest["input"]["tables"] |= reading["tables"]
    if "cuts" not in old.manifest:  # the first release did not count them
        manifest = {
            name: value for name, value in manifest.items() if name not in ("cuts", "cut_documents")
        }
    facts = {name: added[name] for name in ("documents", "tokens")}
    facts |= {"files": reading["files"], "rejects_file": reading["rejects_file"]}
    manifest |= {"version": VERSION, "appends": [*appends, facts]}
    manifest["identity"] = manifest["identity"] | {"appends": len(appends) + 1}

    rewritten = {} if INPUTS_NAME in files else {INPUTS_NAME: Inputs(files=seen).stored}
    for split in manifest["splits"]:
        shards = ShardFolder(folder, manifest).shards(split)
        rewritten |= FORMATS[old.layout.format]().folder_files(shards, files)
    for name, data in rewritten.items():
        moves[f"{REWRITTEN}/{name}"], files[name] = (
            name,
            write_recorded(folder / REWRITTEN, name, data),
        )
    manifest = seal(manifest | {"files": list(files.values())})
    add_to(folder, moves, manifest)
    return manifest, added


def _sum(old: Any, new: Any) -> Any:
    if isinstance(new, dict):
        return (old or {}) | {
            name: _sum((old or {}).get(name), value) for name, value in new.items()
        }
    if isinstance(new, list):
        return list({json.dumps(item): item for item in [*(old or ()), *new]}.values())
    return (old or 0) + new if isinstance(new, int) else old or new
