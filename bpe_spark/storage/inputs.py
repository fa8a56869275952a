"""What a run reads, as its output folder needs to know it."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.storage.globs import reaches
from bpe_spark.storage.identity import fingerprint
from bpe_spark.storage.location import Location

INPUTS_NAME = "_inputs.jsonl.gz"
_IN_TABLE = " in a table: "
_NAMED = 3


class FileFacts(NamedTuple):
    """What a file is known by.

    `version` is a modification time or an entity tag, and `source` the input that led here.
    `schema` is a fingerprint of how the file's table, if any, finds the fields that are read.
    """

    file: str
    bytes: int
    version: str
    source: str
    schema: str = ""

    def in_table(self, deletes: Sequence[object], columns: Sequence[object]) -> "FileFacts":
        """A table can delete rows, or give a name to another column, and leave the file alone."""
        if not deletes and not columns:
            return self
        digest = hashlib.sha256(repr((deletes, columns)).encode()).hexdigest()[:32]
        return self._replace(version=self.version + _IN_TABLE + digest)

    def found_alone(self, nbytes: int, version: str) -> "FileFacts":
        """As the file is now. Its table was not read, so what that said of it stands."""
        _, mark, digest = self.version.partition(_IN_TABLE)
        return self._replace(bytes=nbytes, version=version + mark + digest)


@dataclass(frozen=True)
class Inputs:
    """`paths` may be globs. `notes` are files to write as work starts, for a rerun to find."""

    paths: Sequence[Location] = ()
    files: Sequence[FileFacts] = ()
    notes: Mapping[Location, bytes] = field(default_factory=dict)
    unknown: Message | None = None  # why no two runs on them can be compared

    def __add__(self, other: "Inputs") -> "Inputs":
        paths, files = [*self.paths, *other.paths], [*self.files, *other.files]
        return Inputs(paths, files, {**self.notes, **other.notes}, self.unknown or other.unknown)

    @property
    def first_files(self) -> list[Location]:
        """One for each input, of those that are local."""
        first = {facts.source: facts.file for facts in reversed(self.files)}
        files = [Location(file) for file in first.values()] or self.paths
        return [file for file in files if file.is_local]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([file[:4] for file in self.files]).encode()).hexdigest()

    @property
    def schemas(self) -> str | None:
        """A fingerprint of the tables' schemas."""
        schemas = [file.schema for file in self.files if file.schema]
        return fingerprint(schemas) if schemas else None

    @cached_property
    def stored(self) -> bytes:
        lines = "".join(json.dumps(file._asdict()) + "\n" for file in self.files)
        return gzip.compress(lines.encode(), 6, mtime=0)

    def changes_since(self, stored: Location) -> str:
        """In words, or nothing if there is no list to compare with."""
        try:
            old = {facts.file: facts for facts in read_inputs(stored)}
        except (BpeSparkError, OSError, EOFError, zlib.error):
            return ""
        new = {facts.file: facts for facts in self.files}
        changes = [f"{file} is gone" for file in old if file not in new][:_NAMED]
        changes += [f"{file} is new" for file in new if file not in old][:_NAMED]
        changed = [file for file in new if file in old and old[file][:4] != new[file][:4]]
        changes += [change_of(old[file], new[file]) for file in changed[:_NAMED]]
        if more := len(old.keys() ^ new.keys()) + len(changed) - len(changes):
            changes.append(f"{more:,} more differ")
        return "; ".join(changes) or "its files come in another order"

    def refuse_overlap(self, output: Location) -> None:
        """A second run would read the first one's output as text, or overwrite its own input."""
        for place in self.paths:
            if reaches(place, output):
                inside = f"The output {output} lies inside the input {place}"
                raise refusal("{}. Choose an {output} outside it.", inside)
            if output.contains(place):
                inside = f"The input {place} lies inside the output {output}"
                raise refusal("{}. Choose another {output}.", inside)


def read_inputs(stored: Location) -> list[FileFacts]:
    lines = gzip.decompress(stored.read_bytes()).splitlines()
    return [FileFacts(**json.loads(line)) for line in lines]


def change_of(old: FileFacts, new: FileFacts) -> str:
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
