"""The manifest that marks a folder as finished, and the checksums in it.

`Manifest` has the fields that every manifest shares. Each kind of folder adds more in a subclass:
see `shards/manifest.py`, `wordcount/table.py`, `trainers/folder.py` and `evaluation/folder.py`.
A manifest of an older release passes through `migrations.py` as it is read.
"""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, ClassVar, Self, TypedDict, TypeVar, cast

import msgspec
import xxhash

from bpe_spark.errors import BpeSparkError, Message, refusal, too_new
from bpe_spark.storage.identity import Identity
from bpe_spark.storage.location import Location
from bpe_spark.storage.migrations import upgrade_manifest

# Spark and the trainers skip names that start with an underscore.
MANIFEST_NAME = "_manifest.json"
StoredManifest = dict[str, Any]  # as it is in the file, and as the Python API returns it
Stored = TypeVar("Stored")
# A runner's `map`: it takes a label, a function, its items and their size in bytes.
Spread = Callable[[str, Callable[[Any], Any], list[Any], int], list[Any]]
_DRIVER_CHECK_BYTES = 4 << 30
REWRITE = Message("Restore it from a copy, or write it again with {overwrite:True}.")
_REPLACE_FOLDER = "Restore it from a copy, or delete the folder and write it again."


class FileRecord(TypedDict):
    """A file of an output folder."""

    name: str
    """Its path, relative to the folder."""
    bytes: int
    """Its size."""
    xxh3_128: str
    """The checksum of its content."""


class Record(msgspec.Struct, omit_defaults=True):
    """A part of a manifest. Fields are stored in order, except those that have their default."""

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self, str_keys=True)
        return content


class Manifest(Record, kw_only=True):
    """What every finished folder records. `OutputFolder.finish` fills in these fields."""

    FORMAT: ClassVar[str | None] = None
    VERSION: ClassVar[int | None] = None

    format: str = ""
    """The kind of folder, such as "word table"."""
    version: int = 0
    """The version of that format. A release refuses one that is newer than it knows."""
    release: str | None = None
    """The version of bpe-spark that wrote the folder, if it recorded that."""
    identity: Identity = {}
    """The options and the inputs' fingerprints that decided the output."""
    files: list[FileRecord] = []
    """Every file of the folder but the manifest."""
    checksum: str = msgspec.field(default="", name="xxh3_128")
    """The checksum of the rest of the manifest, as it was stored."""

    @classmethod
    def read(cls, folder: Location) -> Self:
        """Read a finished folder's manifest, and refuse a folder of another kind."""
        return cls.parse(read_stored_manifest(folder, cls.FORMAT, cls.VERSION), folder)

    @classmethod
    def parse(cls, stored: StoredManifest, folder: Location) -> Self:
        try:
            return restored(upgrade_manifest(stored), cls)
        except (KeyError, msgspec.ValidationError) as error:
            problem = f"{folder / MANIFEST_NAME} has a missing or wrong field: {error}"
            raise BpeSparkError(f"{problem}. {_REPLACE_FOLDER}") from error

    def sealed(self) -> StoredManifest:
        """Return the JSON to store, with the long lists last and a new checksum."""
        content = self.to_json()
        last = {key: content.pop(key) for key in ("identity", "files", "appends") if key in content}
        return seal(json.loads(json.dumps(content | last)))


class RecordedFile(io.RawIOBase):
    """A file being written, which computes its size and checksum as it goes."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name, self._file = name, file
        self._size, self._hash = 0, xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        """Write any contiguous buffer, such as a NumPy array."""
        view = memoryview(data)
        if view.nbytes:
            view = view.cast("B")
            self._hash.update(view)
            self._file.write(view)
            self._size += view.nbytes
        return view.nbytes

    @property
    def record(self) -> FileRecord:
        return {"name": self._name, "bytes": self._size, "xxh3_128": self._hash.hexdigest()}


@contextmanager
def create_recorded(folder: Location, name: str, *, synced: bool = True) -> Iterator[RecordedFile]:
    with (folder / name).create(synced=synced) as file:
        yield RecordedFile(name, file)


def write_recorded(folder: Location, name: str, data: bytes) -> FileRecord:
    (folder / name).write_bytes(data)
    return {"name": name, "bytes": len(data), "xxh3_128": xxhash.xxh3_128_hexdigest(data)}


def write_json(location: Location, value: Any) -> None:
    location.write_bytes(json.dumps(value, indent=1).encode() + b"\n")


def read_json(location: Location, remedy: str = "Delete it and run the command again.") -> Any:
    try:
        return json.loads(location.read_bytes())
    except ValueError as error:
        raise BpeSparkError(f"{location} is damaged: {error}. {remedy}") from error


def seal(value: dict[str, Any]) -> dict[str, Any]:
    """Add a checksum of the content, so that an edit or damage is detected."""
    content = {key: item for key, item in value.items() if key != "xxh3_128"}
    digest = xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
    return {**content, "xxh3_128": digest}


def write_sealed(location: Location, value: dict[str, Any]) -> None:
    """Write JSON with a checksum. Values may be dataclasses, which `restored` rebuilds."""
    location.write_bytes(json.dumps(seal(msgspec.to_builtins(value, str_keys=True))).encode())


def restored(stored: Any, kind: type[Stored]) -> Stored:
    """Convert stored JSON to the type `kind`."""
    return msgspec.convert(stored, kind, str_keys=True)


def unsealed(data: bytes) -> dict[str, Any] | None:
    """Parse JSON that has a checksum, or return None if it is damaged."""
    with suppress(ValueError):
        value = json.loads(data)
        if isinstance(value, dict) and seal(value) == value:
            return value
    return None


def read_sealed(
    location: Location, remedy: str = "Delete it and run the command again."
) -> dict[str, Any]:
    """Read JSON that has a checksum, and refuse it if it is damaged."""
    value = read_json(location, remedy)
    if not isinstance(value, dict) or seal(value) != value:
        raise BpeSparkError(f"{location} is damaged: its checksum does not match. {remedy}")
    return value


def read_stored_manifest(
    folder: Location, kind: str | None = None, version: int | None = None
) -> StoredManifest:
    """Read the JSON of a manifest, which must be of this `kind` and at most this version."""
    location = folder / MANIFEST_NAME
    if not location.exists():
        raise BpeSparkError(
            f"{folder} has no {MANIFEST_NAME}, so it is not a finished output of bpe-spark. "
            "Check the path, or run the command that writes it again to finish it."
        )
    manifest = read_json(location, _REPLACE_FOLDER)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("version"), int):
        raise BpeSparkError(f"{location} is not a manifest of bpe-spark. {_REPLACE_FOLDER}")
    if kind is not None and manifest.get("format") != kind:
        raise BpeSparkError(
            f"{folder} holds a {manifest.get('format')}, not a {kind}. Name the right folder."
        )
    if version is not None and manifest["version"] > version:
        raise too_new(location, manifest["version"], version)
    if seal(manifest) != manifest:
        raise BpeSparkError(
            f"{location} is damaged: its checksum does not match. {_REPLACE_FOLDER}"
        )
    return manifest


def verify_sizes(folder: Location, records: list[FileRecord]) -> None:
    """Check that every file exists and has its recorded size, with one listing and no reads."""
    sizes = folder.files()
    for record in records:
        size = sizes.get(record["name"])
        if size is None:
            raise refusal("{} is missing. {}", folder / record["name"], REWRITE)
        if size != record["bytes"]:
            raise refusal(
                "{} is damaged: it has {:,} bytes, and its manifest says {:,}. {}",
                *(folder / record["name"], size, record["bytes"], REWRITE),
            )


def verify_files(folder: Location, records: list[FileRecord], spread: Spread | None = None) -> None:
    """Read every file and compare its checksum."""
    verify_sizes(folder, records)
    check, nbytes = partial(is_intact, folder), sum(record["bytes"] for record in records)
    if spread and nbytes > _DRIVER_CHECK_BYTES:
        verdicts = spread("Checking files", check, records, nbytes)
    else:
        with ThreadPoolExecutor(4) as pool:
            verdicts = list(pool.map(check, records))
    if not all(verdicts):
        location = folder / records[verdicts.index(False)]["name"]
        raise refusal("{} is damaged: its checksum is not its manifest's. {}", location, REWRITE)


def is_intact(folder: Location, record: FileRecord) -> bool:
    def checksum() -> str:
        with location.open(is_read_whole=True) as file:
            return str(hashlib.file_digest(cast(Any, file), cast(Any, xxhash.xxh3_128)).hexdigest())

    location = folder / record["name"]
    return location.exists() and location.attempt("read", checksum) == record["xxh3_128"]
