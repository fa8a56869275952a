"""The list of files that a run reads. An output folder stores it, to detect changed inputs."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from json.encoder import encode_basestring_ascii as quoted
from typing import NamedTuple

from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.storage.globs import reaches
from bpe_spark.storage.identity import fingerprint
from bpe_spark.storage.location import Location

INPUTS_NAME = "_inputs.jsonl.gz"
_IN_TABLE = " in a table: "
_CHUNK_FILES = 10_000
_MOST_NAMED_FILES = 3  # in a message, for each kind of change


class FileFacts(NamedTuple):
    """The facts that identify an input file without reading it.

    `version` is a modification time or an entity tag, and `source` is the input that named the
    file. For a table's file, `schema` is a fingerprint of how the table maps the fields that are
    read.
    """

    file: str
    bytes: int
    version: str
    source: str
    schema: str = ""

    def in_table(self, deletes: Sequence[object], columns: Sequence[object]) -> "FileFacts":
        """Add a table's deletes and column names to the version, since they change the rows."""
        if not deletes and not columns:
            return self
        digest = hashlib.sha256(repr((deletes, columns)).encode()).hexdigest()[:32]
        return self._replace(version=self.version + _IN_TABLE + digest)

    def found_alone(self, nbytes: int, version: str) -> "FileFacts":
        """Update the size and version from the file itself, and keep what its table said of it."""
        _, mark, digest = self.version.partition(_IN_TABLE)
        return self._replace(bytes=nbytes, version=version + mark + digest)


@dataclass(frozen=True)
class Inputs:
    """The paths or globs that a run was given, and the files found there."""

    paths: Sequence[Location] = ()
    files: Sequence[FileFacts] = ()
    notes: Mapping[Location, bytes] = field(default_factory=dict)  # written for a rerun to find
    unknown: Message | None = None  # why these inputs cannot be compared with another run's

    def __add__(self, other: "Inputs") -> "Inputs":
        paths, files = [*self.paths, *other.paths], [*self.files, *other.files]
        return Inputs(paths, files, {**self.notes, **other.notes}, self.unknown or other.unknown)

    @property
    def first_files(self) -> list[Location]:
        """The first file of each local input."""
        first = {facts.source: facts.file for facts in reversed(self.files)}
        files = [Location(file) for file in first.values()] or self.paths
        return [file for file in files if file.is_local]

    @cached_property
    def fingerprint(self) -> str:
        """Hash the files' facts as one JSON array, which is too large to hold."""
        digest = hashlib.sha256(b"[")
        for number, files in enumerate(self._chunks()):
            items = json.dumps([file[:4] for file in files])[1:-1]
            digest.update(f"{', ' * bool(number)}{items}".encode())
        digest.update(b"]")
        return digest.hexdigest()

    @property
    def schemas(self) -> str | None:
        """A fingerprint of the tables' schemas."""
        schemas = [file.schema for file in self.files if file.schema]
        return fingerprint(schemas) if schemas else None

    @cached_property
    def stored(self) -> bytes:
        packer = zlib.compressobj(6, wbits=zlib.MAX_WBITS | 16)  # as gzip
        parts = [packer.compress("".join(map(_line, files)).encode()) for files in self._chunks()]
        return b"".join([*parts, packer.flush()])

    def _chunks(self) -> Iterator[Sequence[FileFacts]]:
        return (
            self.files[at : at + _CHUNK_FILES] for at in range(0, len(self.files), _CHUNK_FILES)
        )

    def changes_since(self, stored: Location) -> str:
        """Describe how the files differ from a stored list. Return "" if that is unreadable."""
        try:
            old = {facts.file: facts for facts in read_inputs(stored)}
        except (BpeSparkError, OSError, EOFError, zlib.error):
            return ""
        new = {facts.file: facts for facts in self.files}
        changes = [f"{file} is gone" for file in old if file not in new][:_MOST_NAMED_FILES]
        changes += [f"{file} is new" for file in new if file not in old][:_MOST_NAMED_FILES]
        changed = [file for file in new if file in old and old[file][:4] != new[file][:4]]
        changes += [change_of(old[file], new[file]) for file in changed[:_MOST_NAMED_FILES]]
        if more := len(old.keys() ^ new.keys()) + len(changed) - len(changes):
            changes.append(f"{more:,} more differ")
        return "; ".join(changes) or "its files come in another order"

    def refuse_overlap(self, output: Location) -> None:
        """Refuse an output inside an input or the reverse: a rerun would read or overwrite it."""
        for path in self.paths:
            if reaches(path, output):
                inside = f"The output {output} lies inside the input {path}"
                raise refusal("{}. Choose an {output} outside it.", inside)
            if output.contains(path):
                inside = f"The input {path} lies inside the output {output}"
                raise refusal("{}. Choose another {output}.", inside)


def _line(facts: FileFacts) -> str:
    """Write the facts as `json.dumps` does, in a third of its time."""
    file, nbytes, version, source, schema = facts
    return (
        f'{{"file": {quoted(file)}, "bytes": {nbytes}, "version": {quoted(version)}, '
        f'"source": {quoted(source)}, "schema": {quoted(schema)}}}\n'
    )


def read_inputs(stored: Location) -> list[FileFacts]:
    lines = gzip.decompress(stored.read_bytes()).splitlines()
    return [FileFacts(**json.loads(line)) for line in lines]


def change_of(old: FileFacts, new: FileFacts) -> str:
    """Describe how one file has changed."""
    if old.bytes != new.bytes:
        return f"{new.file} had {old.bytes:,} bytes and has {new.bytes:,}"
    was, _, old_digest = old.version.partition(_IN_TABLE)
    now, _, digest = new.version.partition(_IN_TABLE)
    if was != now:
        return f"{new.file} has the same size, but another modification time or entity tag"
    if (old_digest, old.schema) != (digest, new.schema):
        return f"{new.file} is the same, but its table has other deletes or columns for it"
    return f"{new.file} came from the input {old.source}, and now from {new.source}"


def is_path(name: str) -> bool:
    """Say whether a recorded name is that of an input or a file, which is always absolute."""
    return name.startswith("/") or "://" in name
