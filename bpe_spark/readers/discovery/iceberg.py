"""List the live files of an Iceberg table, and the deletes that apply to each.

No catalog is asked: the table is what its newest metadata file says.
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
_METADATA_FILE = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json(\.gz)?")


def snapshot(folder: Location, version: int | None, options: ReadOptions) -> Snapshot | None:
    """Read the table at the snapshot whose ID is `version`, or at its current one."""
    if (newest := _newest_metadata(folder)) is None:
        return None
    try:
        from pyiceberg.io.pyarrow import schema_to_pyarrow
        from pyiceberg.table.metadata import TableMetadataUtil
    except ImportError:
        raise missing_extra(folder, "Iceberg") from None
    table = TableMetadataUtil.parse_raw(_read_text(newest))
    identify = partial(_identity, table.schema(), _former_names(table.name_mapping() or ()))
    columns = table_columns(schema_to_pyarrow(table.schema()), identify)
    columns = wanted_columns(folder, columns, options)

    def locate(url: str) -> Location:
        """Find a file inside `folder`, since the table may have moved from its recorded place."""
        inside = url.removeprefix(table.location.rstrip("/") + "/")
        return Location.of(url, folder.options) if inside == url else folder / inside

    current = table.current_snapshot() if version is None else table.snapshot_by_id(version)
    if current is None:
        if version is not None:
            raise version_gone(folder, version)
        return Snapshot([])
    entries = _live_entries(current, locate)
    _refuse_unreadable(folder, entries)
    specs = table.specs()
    in_table = {
        locate(file.file_path): FileInTable(
            columns, _partition(file, specs[file.spec_id], table, columns), deletes
        )
        for file, deletes in _with_deletes(entries, locate)
    }
    return Snapshot(list(in_table), current.snapshot_id, in_table)


def _live_entries(snapshot: Any, locate: Locate) -> list[Any]:
    """Return a snapshot's data and delete files.

    Equality deletes that are no newer than any data are dropped. A rewrite may leave them behind.
    """

    def new_input(url: str) -> Any:
        return SimpleNamespace(location=url, open=lambda **_: io.BytesIO(locate(url).read_bytes()))

    store = SimpleNamespace(new_input=new_input)
    entries = [
        entry for manifest in snapshot.manifests(store) for entry in _entries(manifest, store)
    ]
    data_sequences = (
        entry.sequence_number for entry in entries if entry.data_file.content.name == "DATA"
    )
    oldest = min(data_sequences, default=math.inf)
    return [
        entry
        for entry in entries
        if not _is_equality_delete(entry) or entry.sequence_number > oldest
    ]


def _is_equality_delete(entry: Any) -> bool:
    return bool(entry.data_file.content.name == "EQUALITY_DELETES")


def _entries(manifest: Any, store: Any) -> Iterator[Any]:
    """Yield a manifest's live entries.

    `fetch_manifest_entry` reads by version 2's schema, which lacks the place of a deletion vector.
    """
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


def _with_deletes(entries: list[Any], locate: Locate) -> Iterator[tuple[Any, tuple[Deletes, ...]]]:
    """Yield each data file with its deletes.

    Deletes never apply to a later file, and a deletion vector replaces all other deletes.
    """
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
        if file.file_path in vectors and vectors[file.file_path][1] >= sequence:
            yield file, (vectors[file.file_path][0],)
        else:
            delete_files = positions.for_data_file(sequence, file, file.partition)
            paths = sorted(deletes.file_path for deletes in delete_files)
            yield file, tuple(PositionFile(locate(path), file.file_path) for path in paths)


def _refuse_unreadable(folder: Location, entries: list[Any]) -> None:
    if any(map(_is_equality_delete, entries)):
        remedy = "Run rewrite_data_files on it with the option rewrite-all"
        raise unreadable_table(folder, "Iceberg", "equality deletes", remedy)
    if others := {entry.data_file.file_format.name for entry in entries} - {"PARQUET", "PUFFIN"}:
        raise unreadable_table(folder, "Iceberg", f"{min(others)} files", "Rewrite it as Parquet")


def _former_names(mapping: Iterable[Any]) -> dict[int, tuple[str, ...]]:
    """Return the names that each field ID has in imported files, which store no IDs."""
    names: dict[int, tuple[str, ...]] = {}
    for field in mapping:
        names |= {field.field_id: tuple(field.names), **_former_names(field.fields)}
    return names


def _identity(schema: Any, names: dict[int, tuple[str, ...]], field: pa.Field) -> Identity:
    if (number := field_number(field)) is None:  # the pairs of a map
        return Identity()
    declared = schema.find_field(number)
    default = _as_text(declared.field_type, declared.initial_default)
    return Identity(number, names.get(number, ()) if names else (field.name,), default)


def _partition(file: Any, spec: Any, table: Any, columns: TableColumns) -> Partition:
    """Return a file's identity partition values, since an imported file may lack their columns."""
    values = {
        field.source_id: file.partition[position]
        for position, field in enumerate(spec.fields)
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
    # Each table's numbers are consecutive, so only the ends of each run need to be compared.
    ends = {name for _, name in numbered[:1] + numbered[-1:]}
    for (number, name), (next_number, next_name) in pairwise(numbered):
        if next_number != number + 1:
            ends |= {name, next_name}
    if (
        len({json.loads(_read_text(folder / "metadata" / name)).get("table-uuid") for name in ends})
        > 1
    ):
        raise unreadable_table(
            folder, "Iceberg", "a dropped table's files", "Run remove_orphan_files on it"
        )
    return folder / "metadata" / numbered[-1][1] if numbered else None


def _read_text(metadata: Location) -> str:
    data = metadata.read_bytes()
    return (gzip.decompress(data) if ".gz" in metadata.name else data).decode()
