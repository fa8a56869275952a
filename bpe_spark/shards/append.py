"""Add shards to a finished folder: decide what may be added, and join it to the manifest.

`commands/append.py` has the steps. The new shards are written by an ordinary run in `ADDITION`,
inside the folder's work folder, and `AppendTarget.join` moves them into place.
"""

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from msgspec import structs

from bpe_spark.dedup.driver import LEFT_OUT_FOLDER, History, MatchFiles
from bpe_spark.dedup.hash_join import numbers_in
from bpe_spark.dedup.keys import LISTED_SUFFIX, KeyStream
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.progress import log
from bpe_spark.readers.accounting import REJECTS_NAME
from bpe_spark.readers.duplicate_files import find_repeats
from bpe_spark.readers.source import Source
from bpe_spark.readers.splits import InputFile
from bpe_spark.shards.encoding import SplitEncoder
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.keys import (
    KeyReader,
    decoded_keys,
    id_keys,
    key_stream,
    stored_keys,
    stores_keys,
)
from bpe_spark.shards.manifest import VERSION, Append, EncodeManifest, read_shard_manifest
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.provenance import read_origins
from bpe_spark.shards.publish import ReadyShards
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER, add_to
from bpe_spark.storage.hub import pin
from bpe_spark.storage.identity import Identity, identity_differences
from bpe_spark.storage.inputs import INPUTS_NAME, change_of
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    Spread,
    StoredManifest,
    restored,
    verify_files,
    verify_sizes,
    write_recorded,
)
from bpe_spark.storage.migrations import keeps_ids_of_duplicates, recorded_option
from bpe_spark.storage.options import StoreOptions
from bpe_spark.storage.walk import entry_at

ADDITION = f"{WORK_FOLDER}/append"
_REWRITTEN = f"{WORK_FOLDER}/rewritten"
# These options choose what is added, or do not affect the shards that are added.
_MAY_DIFFER = (
    *("input", "include", "exclude", "exclude_ids", "table_schemas"),
    *("appends", "reader", "tokenizer_config"),
)
_HOW_TO_REMOVE = Message(
    "An append removes nothing. To remove them, encode all inputs again with {overwrite:True} "
    "in place of {append}, and give {exclude_ids} a folder with all the lists."
)
_HOW_TO_START_AGAIN = Message(
    "Encode the new files into another folder and join the two with `bpe-spark mix`, "
    "or start anew with {overwrite:True} in place of {append}."
)


def earlier_patterns(folder: Location) -> tuple[tuple[str, str], ...]:
    """List the `include` and `exclude` patterns that matched in earlier runs into a folder.

    A pattern that matches nothing is refused as mistyped, but these need not match new files.
    """
    if not (folder.is_folder() and (folder / MANIFEST_NAME).exists()):
        return ()
    manifest = read_shard_manifest(folder)
    appends = manifest.appends if isinstance(manifest, EncodeManifest) else []
    patterns = []
    for option in ("include", "exclude"):
        patterns += [(option, text) for text in recorded_option(manifest.identity, option) or ()]
        patterns += [(option, text) for append in appends for text in getattr(append, option)]
    return tuple(patterns)


class AppendTarget:
    """A finished folder that shards are to be added to. The caller holds its lock."""

    def __init__(self, location: Location) -> None:
        self.folder = ShardFolder.open(location)
        verify_sizes(location, self.folder.manifest.files)
        if not isinstance(self.folder.manifest, EncodeManifest):
            raise refusal(
                "{} is a mix or an import. Encode the new files apart, and mix again.", location
            )
        self.location, self.manifest = location, self.folder.manifest

    @property
    def shard_counts(self) -> Counter[str]:
        """The number of shards in each split."""
        return Counter(shard.split for shard in self.manifest.shards)

    def with_stored_layout(self, options: EncodeOptions) -> EncodeOptions:
        """Fill in the options that were left open from the folder's layout, not from defaults."""
        layout = self.manifest.layout
        stored: dict[str, Any] = {"dtype": options.dtype or layout.dtype}
        if options.eos is None and options.eos_id is None and not options.no_eos:
            stored |= {"eos_id": layout.eos_id, "no_eos": layout.eos_id is None}
        if options.bos is None and options.bos_id is None and not options.no_bos:
            stored |= {"bos_id": layout.bos_id, "no_bos": layout.bos_id is None}
        if options.pack and not options.has_pad:
            stored["pad_id"] = layout.pad_id
        if options.pack:
            stored["packing"] = options.packing or layout.packing
        return replace(options, **stored)

    def require_same_options(self, identity: Identity) -> None:
        """Refuse options that would write other shards. Deduplication may be turned on."""
        ignored = (*_MAY_DIFFER, "deduplicate") if identity["deduplicate"] else _MAY_DIFFER
        if differences := identity_differences(self.manifest.identity, identity, ignored):
            raise refusal(
                "Cannot append to {}: {}. Give the options that it was written with. "
                "If these files need others, there are two ways. {}",
                self.location,
                ", ".join(differences.values()),
                _HOW_TO_START_AGAIN,
            )

    def difference(self, source: Source, identity: Identity) -> str:
        """Say why the folder is not a part of what this run would encode, or return ""."""
        differences = list(
            identity_differences(self.manifest.identity, identity, _MAY_DIFFER).values()
        )
        if self.manifest.id_lists != ([source.id_list.fingerprint] if source.id_list else []):
            differences.append("the list of IDs changed")
        listed = {facts.file: facts for facts in source.inputs.files}
        changes = (
            change_of(before, listed[before.file])
            if before.file in listed
            else f"{before.file} is gone"
            for before in self.folder.inputs
            if listed.get(before.file) != before
        )
        return ", ".join([*differences, *islice(changes, 1)])

    def require_unchanged_files(self, source: Source, store: StoreOptions) -> None:
        """Refuse if a file that the folder was encoded from has changed, or is gone."""
        if not self.folder.inputs:
            raise self._cannot_append(
                "it has no list of its files, since a DataFrame or release 0.1 made it"
            )
        listed = {facts.file: facts for facts in source.inputs.files}
        tables, commits = tuple(f"{table}/" for table in source.tables), dict(source.commits)
        for before in self.folder.inputs:
            now = listed.get(before.file)
            if now is None and before.file.startswith(tables):
                raise self._cannot_append(
                    f"{before.file} is no longer in its table, whose new files may hold its rows"
                )
            if now is None:  # it is not among this run's inputs
                if not (entry := entry_at(pin(store.location(before.file), commits))):
                    raise self._cannot_append(f"{before.file} is gone")
                now = before.found_alone(entry.size, entry.version)
            is_same_file = (now.bytes, now.version) == (before.bytes, before.version)
            if not is_same_file or before.schema not in ("", now.schema):
                raise self._cannot_append(change_of(before, now))

    def without_known_files(self, runner: Runner, source: Source, store: StoreOptions) -> Source:
        """Return the source without the files that the folder has, by the same path or another."""
        known = self.folder.inputs
        names, commits = {facts.file for facts in known}, dict(source.commits)
        old = [
            InputFile(pin(store.location(facts.file), commits), facts.bytes, facts.source)
            for facts in known
        ]
        new = source.without(names, {}).files
        repeats = find_repeats(old, new, runner.map) if new else {}
        if repeats:
            example = "{} repeats {}".format(*min(repeats.items(), key=str))
            log.info(f"Files that the output has by another path: {len(repeats):,} ({example}).")
        reasons = {str(file): f"the output has it as {first}" for file, first in repeats.items()}
        return source.without(names, reasons)

    def new_blocklist(self, source: Source) -> Source | None:
        """Return the source's list of IDs to exclude, unless the folder keeps it already."""
        blocklist = source.id_list
        if blocklist is None and self._has_lost_blocklist:
            raise refusal(
                "Cannot append to {}: it was written with a list of IDs, which release 0.3 did not "
                "keep. Give that list to {exclude_ids} once more.",
                self.location,
            )
        if blocklist is None or blocklist.fingerprint in self.manifest.id_lists:
            return None
        if not source.options.allow_unmatched_list:
            self._require_known_history(blocklist)
        if self.manifest.documents_without_id and not source.options.allow_missing_ids:
            raise refusal(
                "{} has documents with no ID to look up in {exclude_ids}: {:,}. "
                "Encode all inputs again with their {id_field}, and {overwrite:True} in place of "
                "{append}. Or keep those documents, listed or not, with {allow_missing_ids:True}.",
                self.location,
                self.manifest.documents_without_id,
            )
        return blocklist

    def require_deduplicated(self) -> None:
        """Refuse to deduplicate with no new file, unless the last run did so already."""
        appends = self.manifest.appends
        if (appends[-1].deduplicate if appends else bool(self._option("deduplicate"))) is False:
            raise refusal(
                "{} has all these files already, and they were added without {deduplicate}. To "
                "drop their duplicates, run `bpe-spark mix` on it with {deduplicate:True}.",
                self.location,
            )

    def history(self, encoder: SplitEncoder) -> History:
        """Return the keys of the folder's documents and blocklists, for deduplication.

        Shards that store no hashes have only tokens, so all texts are then compared as decoded.
        """
        shards = self.folder.shards()
        key_files = [file for file in self.manifest.files if f"{LEFT_OUT_FOLDER}/" in file["name"]]
        verify_files(self.location, key_files)

        def from_files(is_blocklist: bool) -> list[KeyStream]:
            return [
                KeyStream.of_file(self.location, file)
                for file in key_files
                if file["name"].endswith(LISTED_SUFFIX) == is_blocklist
            ]

        def from_shards(read: KeyReader) -> list[KeyStream]:
            return [key_stream(shard, read) for shard in shards]

        decodes = encoder.options.deduplicate and bool(shards) and not stores_keys(shards[0])
        decoded = partial(decoded_keys, encoder.tokenizer, self.manifest.layout.has_mask)
        return History(
            lists=from_files(is_blocklist=True),
            left_out=from_files(is_blocklist=False),
            ids=from_shards(id_keys),
            texts=from_shards(decoded if decodes else stored_keys),
            refuse_listed=self._refuse_blocklisted,
            compared_keys=encoder.keys_after_round_trip if decodes else None,
        )

    def join(
        self, added: EncodeManifest, shards: ReadyShards, identity: Identity, spread: Spread
    ) -> StoredManifest:
        """Move the new shards into the folder, and return its new manifest.

        `added` describes the new shards alone. Its `rejects_file` is updated to the final name.
        """
        number = len(self.manifest.appends) + 1
        subfolder, present = f"_appended/{number}", self.location.files()
        staged_names = {name: staged for staged, name in shards.moves.items()}
        moves, files = {}, {record["name"]: record for record in self.manifest.files}
        for record in shards.files:
            name = record["name"]
            staged = f"{ADDITION}/{staged_names.get(name, name)}"
            if name.startswith((INPUTS_NAME, REJECTS_NAME, LEFT_OUT_FOLDER)):
                name = f"{subfolder}/{name}"
            if name in present:
                raise refusal(
                    "{} is in the way of a new shard. Move it away.", self.location / name
                )
            moves[staged], files[name] = name, record | {"name": name}
        if added.input.rejects_file:
            added.input.rejects_file = f"{subfolder}/{REJECTS_NAME}"

        append = Append(
            documents=added.documents,
            tokens=added.tokens,
            files=added.input.files,
            rejects_file=added.input.rejects_file,
            include=identity["include"],
            exclude=identity["exclude"],
            deduplicate=identity["deduplicate"],
        )
        manifest = structs.replace(
            _add_manifests(self.manifest, added),
            version=VERSION,
            identity=self.manifest.identity | {"appends": number},
            files=list(files.values()),
            appends=[*self.manifest.appends, append],
        )
        for name, data in ShardFolder(self.location, manifest).files_of_splits().items():
            moves[f"{_REWRITTEN}/{name}"] = name
            files[name] = write_recorded(self.location / _REWRITTEN, name, data)
        stored = structs.replace(manifest, files=list(files.values())).sealed()
        add_to(self.location, moves, stored, spread)
        return stored

    def _option(self, name: str) -> Any:
        return recorded_option(self.manifest.identity, name)

    def _cannot_append(self, problem: str) -> BpeSparkError:
        return refusal("Cannot append to {}: {}. {}", self.location, problem, _HOW_TO_START_AGAIN)

    @property
    def _has_lost_blocklist(self) -> bool:
        had_blocklist = self._option("exclude_ids") or self.manifest.records.excluded
        return bool(had_blocklist) and not self.manifest.id_lists

    def _require_known_history(self, blocklist: Source) -> None:
        """Refuse a new blocklist if the folder kept neither its old one nor its duplicates' IDs."""
        if self._option("exclude_ids") == blocklist.fingerprint:
            return
        if self._has_lost_blocklist:
            raise refusal(
                "Cannot append to {}: it was written with another list of IDs, which release 0.3 "
                "did not keep. If this list has all of those too, add {allow_unmatched_list:True}.",
                self.location,
            )
        had_duplicates = self.manifest.records.duplicate and self._option("deduplicate")
        if had_duplicates and not keeps_ids_of_duplicates(self.manifest.identity):
            raise refusal(
                "Cannot append to {}: release 0.3 did not keep the IDs of the duplicates that it "
                "dropped, so the copy of a listed one would stay. If the list names no document of "
                "the old files, add {allow_unmatched_list:True}. {}",
                self.location,
                _HOW_TO_REMOVE,
            )

    def _refuse_blocklisted(self, matches: MatchFiles) -> None:
        """Refuse if a blocklist matched a document that is in the shards already."""
        for shard, files in zip(self.folder.shards(), matches, strict=False):
            if files:
                first = int(numbers_in(files[0])[0])
                origin = read_origins(shard, first, first + 1).to_pylist()[0]
                example = f"{origin['id']!r} from {origin['file']}, line {origin['line']}"
                raise refusal(
                    "{} holds documents that {exclude_ids} lists, or copies of them, such as {}. "
                    "{}",
                    self.location,
                    example,
                    _HOW_TO_REMOVE,
                )


def _add_manifests(old: EncodeManifest, added: EncodeManifest) -> EncodeManifest:
    """Add up the counts and lists of two manifests. The layout stays the old one's."""
    if any(source.validation_documents is None for source in old.sources.values()):
        for source in added.sources.values():  # the sums would be incomplete
            source.validation_documents = None
    counts = {name: value for name, value in added.to_json().items() if name != "layout"}
    total = restored(_add_json(old.to_json(), counts), EncodeManifest)
    total.shards.sort(key=lambda shard: shard.split)
    total.input.tables = old.input.tables | added.input.tables  # versions do not add up
    total.input.commits = old.input.commits | added.input.commits
    return total


def _add_json(old: Any, new: Any) -> Any:
    """Add numbers, join lists without repeats, and merge objects. Of two texts, keep the old.

    >>> _add_json({"n": 1, "ids": ["a"], "name": "x"}, {"n": 2, "ids": ["a", "b"], "name": "y"})
    {'n': 3, 'ids': ['a', 'b'], 'name': 'x'}
    """
    if old is None:
        return new
    if isinstance(new, dict):
        return old | {name: _add_json(old.get(name), value) for name, value in new.items()}
    if isinstance(new, list):
        return list({json.dumps(item): item for item in [*old, *new]}.values())
    return old + new if isinstance(new, int) else old
