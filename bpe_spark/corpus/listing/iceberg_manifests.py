"""The files that an Iceberg snapshot lists, and which deletes apply to which data."""

import io
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from bpe_spark.corpus.deletes import Deletes, PositionFile, StoredVector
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
