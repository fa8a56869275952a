"""The files that an Iceberg snapshot lists, and which deletes apply to which data.

MERGED: The live files of an Iceberg table, from its newest metadata file. No catalog is asked.
"""

import gzip
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from bpe_spark.readers.deletes import Deletes, PositionFile, StoredVector
from bpe_spark.readers.discovery.indexes import (
    Snapshot,
    missing_extra,
    unreadable_table,
    version_gone,
    wanted_columns,
)
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.table_parts import (
    FileInTable,
    Identity,
    Partition,
    TableColumns,
    field_number,
    table_columns,
)
from bpe_spark.storage import Location

Locate = Callable[[str], Location]
_VECTOR_FIELDS = ("referenced_data_file", "content_offset", "content_size_in_bytes")


def live_entries(snapshot: Any, locate: Locate) -> list[Any]:
    """Less equality deletes that are no newer than any data, which a rewrite may leave behind."""

    def new_input(url: str) -> Any:
        return SimpleNamespace(location=url, open=lambda **_: io.BytesIO(locate(url).read_bytes()))

    store = SimpleNamespace(new_input=new_input)
    entries = [entry for each in snapshot.manifests(store) for entry in _entries(each, store)]
    of_data = (entry.sequence_number for entry in entries if entry.data_file.content.name == "DATA")
    oldest = min(of_data, default=math.inf)
    return [entry for entry in entries if not is_equality(entry) or entry.sequence_number > oldest]


def is_equality(entry: Any) -> bool:
    return bool(entry.data_file.content.name == "EQUALITY_DELETES")


def _entries(manifest: Any, store: Any) -> Iterator[Any]:
    """`fetch_manifest_entry` reads by version 2's schema, which drops where a vector lies."""
    from pyiceberg import manifest as spec
    from pyiceberg.avro.file import AvroFile

    types: Any = {-1: spec.ManifestEntry, 2: spec.DataFile}
    enums: Any = {0: spec.ManifestEntryStatus, 101: spec.FileFormat, 134: spec.DataFileContent}
    stored = store.new_input(manifest.manifest_path)
    with AvroFile[Any](stored, spec.MANIFEST_ENTRY_SCHEMAS[3], types, enums) as entries:
        for entry in entries:
            if entry.status != spec.ManifestEntryStatus.DELETED:
                entry.data_file.spec_id = manifest.partition_spec_id
                if entry.sequence_number is None:
                    entry.sequence_number = manifest.sequence_number
                yield entry


def with_deletes(entries: list[Any], locate: Locate) -> Iterator[tuple[Any, tuple[Deletes, ...]]]:
    """Each data file. No deletes reach a later one, and a vector takes the place of all others."""
    from pyiceberg.manifest import DATA_FILE_TYPE
    from pyiceberg.table.delete_file_index import DeleteFileIndex

    names = [field.name for field in DATA_FILE_TYPE[3].fields]
    data, vectors, positions = [], {}, DeleteFileIndex()
    for entry in entries:
        file = entry.data_file
        if file.content.name == "DATA":
            data.append((file, entry.sequence_number))
        elif file.file_format.name == "PUFFIN":
            path, offset, size = (file[names.index(name)] for name in _VECTOR_FIELDS)
            if path in vectors:
                raise ValueError(f"it has two deletion vectors for {path}")
            vector = StoredVector(locate(file.file_path), offset, size, file.record_count)
            vectors[path] = vector, entry.sequence_number
        else:
            positions.add_delete_file(entry, file.partition)
    for file, sequence in data:
        if (found := vectors.get(file.file_path)) and found[1] >= sequence:
            yield file, (found[0],)
        else:
            own = positions.for_data_file(sequence, file, file.partition)
            paths = sorted(each.file_path for each in own)
            yield file, tuple(PositionFile(locate(path), file.file_path) for path in paths)


_METADATA_FILE = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json(\.gz)?")


def snapshot(folder: Location, version: int | None, options: ReadOptions) -> Snapshot | None:
    """A version is a snapshot's ID."""
    if (newest := _newest_metadata(folder)) is None:
        return None
    try:
        from pyiceberg.io.pyarrow import schema_to_pyarrow
        from pyiceberg.table.metadata import TableMetadataUtil
    except ImportError:
        raise missing_extra(folder, "Iceberg") from None
    table = TableMetadataUtil.parse_raw(_text(newest))
    identify = partial(_identity, table.schema(), _former_names(table.name_mapping() or ()))
    columns = table_columns(schema_to_pyarrow(table.schema()), identify)
    columns = wanted_columns(folder, columns, options)

    def locate(url: str) -> Location:
        """The table may have been copied since it wrote down where it is."""
        inside = url.removeprefix(table.location.rstrip("/") + "/")
        return Location.of(url, folder.options) if inside == url else folder / inside

    current = table.current_snapshot() if version is None else table.snapshot_by_id(version)
    if current is None:
        if version is not None:
            raise version_gone(folder, version)
        return Snapshot([])
    entries = live_entries(current, locate)
    _refuse_unreadable(folder, entries)
    specs = table.specs()
    parts = {
        locate(file.file_path): FileInTable(
            columns, _partition(file, specs[file.spec_id], table, columns), deletes
        )
        for file, deletes in with_deletes(entries, locate)
    }
    return Snapshot(list(parts), current.snapshot_id, parts)


def _refuse_unreadable(folder: Location, entries: list[Any]) -> None:
    if any(map(is_equality, entries)):
        remedy = "Run rewrite_data_files on it with the option rewrite-all"
        raise unreadable_table(folder, "Iceberg", "equality deletes", remedy)
    if others := {entry.data_file.file_format.name for entry in entries} - {"PARQUET", "PUFFIN"}:
        raise unreadable_table(folder, "Iceberg", f"{min(others)} files", "Rewrite it as Parquet")


def _former_names(mapping: Iterable[Any]) -> dict[int, tuple[str, ...]]:
    """Files that were imported have no numbers for their columns, only the names of that time."""
    names: dict[int, tuple[str, ...]] = {}
    for field in mapping:
        names |= {field.field_id: tuple(field.names), **_former_names(field.fields)}
    return names


def _identity(schema: Any, names: dict[int, tuple[str, ...]], field: pa.Field) -> Identity:
    if (number := field_number(field)) is None:  # the pairs of a map
        return Identity()
    own = schema.find_field(number)
    default = _as_text(own.field_type, own.initial_default)
    return Identity(number, names.get(number, ()) if names else (field.name,), default)


def _partition(file: Any, spec: Any, table: Any, columns: TableColumns) -> Partition:
    """Those that are a column's own values. An imported file may not have the column."""
    values = {
        field.source_id: file.partition[at]
        for at, field in enumerate(spec.fields)
        if str(field.transform) == "identity"
    }
    return tuple(
        (column.name, _as_text(table.schema().find_type(number), values[number]))
        for column in columns
        if (number := column.identity.number) in values
    )


def _as_text(kind: Any, value: object) -> str | None:
    from pyiceberg.transforms import IdentityTransform

    if value is None or not kind.is_primitive:
        return None
    return IdentityTransform[Any]().to_human_string(kind, value)


def _newest_metadata(folder: Location) -> Location | None:
    names = (folder / "metadata").listing(deep=False)
    numbered = sorted((int(m[1]), m[0]) for m in map(_METADATA_FILE.fullmatch, names) if m)
    if len(numbered) > 1 and numbered[-1][0] == numbered[-2][0]:
        rivals = f"two newest metadata files ({numbered[-2][1]} and {numbered[-1][1]})"
        raise unreadable_table(folder, "Iceberg", rivals, "Run remove_orphan_files on it")
    # A table that is dropped and made again leaves the old one's files, often with higher numbers.
    # Each table's numbers run on by one, so both show at the ends of such runs.
    ends = {name for _, name in numbered[:1] + numbered[-1:]}
    ends |= {name for (m, a), (n, b) in pairwise(numbered) if n != m + 1 for name in (a, b)}
    if len({json.loads(_text(folder / "metadata" / name)).get("table-uuid") for name in ends}) > 1:
        raise unreadable_table(
            folder, "Iceberg", "a dropped table's files", "Run remove_orphan_files on it"
        )
    return folder / "metadata" / numbered[-1][1] if numbered else None


def _text(metadata: Location) -> str:
    data = metadata.read_bytes()
    return (gzip.decompress(data) if ".gz" in metadata.name else data).decode()
