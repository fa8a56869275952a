"""A command's input files: listed once, fingerprinted for reruns, and planned into splits."""

import copy
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from bpe_spark.progress import log
from bpe_spark.readers.discovery.files import Listing, list_files
from bpe_spark.readers.discovery.plan import MOST_SPLIT_BYTES, Corpus, plan_corpus
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.splits import InputFile
from bpe_spark.readers.table_parts import TableColumns, paths_to
from bpe_spark.storage import Location
from bpe_spark.storage.hub import Commits, commit_of, pin
from bpe_spark.storage.identity import Identity, fingerprint
from bpe_spark.storage.inputs import FileFacts, Inputs
from bpe_spark.storage.manifest import read_sealed, seal

# Raise it whenever the same files and options would give other documents.
READER_VERSION = 4


class Source:
    """The files of some inputs. They are listed at once, to refuse a bad path before Spark starts.

    With `split_points`, one large text may be cut among tasks, which only `count` can use.
    `pins` is the file in which a stopped run of this command left its tables' versions and its
    datasets' commits. A command's sources share `commits`, so that all read a dataset at one.
    That of `list_path`, the list of IDs to exclude, is noted too.
    """

    inputs: Inputs
    id_list: "Source | None" = None  # of the documents to exclude

    def __init__(
        self,
        paths: Sequence[Location],
        options: ReadOptions,
        *,
        split_points: bool = False,
        pins: Location | None = None,
        commits: Commits | None = None,
        list_path: Location | None = None,
    ) -> None:
        stopped = stopped_versions(pins) if pins else {}
        tables, commits = stopped.get("tables", {}), {} if commits is None else commits
        commits |= stopped.get("commits", {})
        self.paths, self.options = [pin(path, commits) for path in paths], options
        self._split_points = split_points and options.may_stream
        self._set_listing(list_files(self.paths, options, tables), {})
        if list_path:
            self.commits.update(commit_of(pin(list_path, commits)))
        for warning in self._listing.warnings:
            log.warning(warning)
        versions = {"tables": self._listing.tables, "commits": self.commits}
        if pins and any(versions.values()):
            self.inputs = replace(self.inputs, notes={pins: versions_note(versions)})

    def joined(self, others: Sequence["Source"]) -> "Source":
        """Join sources into one that keeps documents whole, and tables at the same versions."""
        joined, sources = copy.copy(self), [self, *others]
        joined.paths = [path for source in sources for path in source.paths]
        joined._split_points = False
        if others:
            pinned: dict[str, int] = {}
            notes: dict[Location, bytes] = {}
            for source in sources:
                pinned |= source._listing.tables
                notes |= source.inputs.notes
            joined._set_listing(list_files(joined.paths, self.options, pinned), notes)
        return joined

    def without(self, names: Collection[str], unread: Mapping[str, str]) -> "Source":
        """Return a copy without these files. Those in `unread` are listed, each with its reason."""
        remaining, left_out = copy.copy(self), {*names, *unread}
        files = [file for file in self.files if str(file.location) not in left_out]
        listing = replace(
            self._listing,
            files=files,
            unread=[*self._listing.unread, *(UnreadFile(*item) for item in unread.items())],
            packed_patterns=[],  # they may match among the files that are left out
        )
        remaining._set_listing(listing, dict(self.inputs.notes))
        return remaining

    @property
    def files(self) -> list[InputFile]:
        return self._listing.files

    @property
    def tables(self) -> list[str]:
        return list(self._listing.tables)

    @property
    def commits(self) -> Commits:
        return self._listing.commits

    def _set_listing(self, listing: Listing, notes: dict[Location, bytes]) -> None:
        schema_of = cache(partial(_schema_fingerprint, self.options))
        files = [_file_facts(file, schema_of) for file in listing.files]
        self._listing, self.inputs = listing, Inputs([*self.paths, *listing.links], files, notes)

    @property
    def id_field(self) -> str | None:
        """Return the ID field under the name that the user gave."""
        return self.options.id_field

    @property
    def fingerprint(self) -> str:
        return self.inputs.fingerprint

    def corpus(self, work: Location, most_split_bytes: int = MOST_SPLIT_BYTES) -> Corpus:
        """Return the input splits to read. A DataFrame is first staged in the folder `work`."""
        return self.plan(most_split_bytes)

    def plan(self, most_split_bytes: int = MOST_SPLIT_BYTES) -> Corpus:
        return plan_corpus(
            self._listing,
            self.options,
            split_points=self._split_points,
            most_split_bytes=most_split_bytes,
        )


def versions_note(versions: Mapping[str, object]) -> bytes:
    """Return the content of a file from which a rerun takes its `tables` and `commits`."""
    return json.dumps(seal({"version": 1, **versions})).encode()


def stopped_versions(pins: Location) -> dict[str, Any]:
    """Return the `tables` and `commits` that a stopped run noted in this file, if there is one."""
    stopped = read_sealed(pins) if pins.exists() else {}
    for name, version in (stopped.get("tables", {}) | stopped.get("commits", {})).items():
        resuming = f"Going on with version {version} of {name}, as the stopped run did"
        log.info(f"{resuming}. To read the latest, delete {pins}.")
    return stopped


def reading_identity(sources: Sequence[Source]) -> Identity:
    """Return what a rerun compares to tell that it reads the same. The sources share an ID list."""
    id_list = sources[0].id_list
    inputs = sum((source.inputs for source in filter(None, [*sources, id_list])), Inputs())
    return {
        "input": " ".join(source.fingerprint for source in sources),
        "exclude_ids": id_list and id_list.fingerprint,
        "table_schemas": inputs.schemas,
        "reader": READER_VERSION,
    }


def _file_facts(file: InputFile, schema_of: Callable[[TableColumns], str]) -> FileFacts:
    facts = FileFacts(str(file.location), file.size, file.version, file.source)
    if (table := file.table) is None:
        return facts
    schema = fingerprint([schema_of(table.columns), table.partition])
    return facts.in_table(table.deletes, table.mapped)._replace(schema=schema)


def _schema_fingerprint(options: ReadOptions, columns: TableColumns) -> str:
    """Fingerprint the type of each field that is read, and how a file's column is found for it."""
    paths = [(f.name, path) for f in options.fields for path in paths_to(columns, f.name)]
    return fingerprint([(name, [c.identity for c in path], path[-1]) for name, path in paths])
