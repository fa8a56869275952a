"""The live files of an Iceberg table, from its newest metadata file. No catalog is asked."""

import gzip
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from bpe_spark.corpus.listing.indexes import (
    Snapshot,
    missing_extra,
    unreadable_table,
    version_gone,
    wanted_columns,
)
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.storage import Location

_METADATA_FILE = re.compile(r"v?(\d+)(-[\w-]+)?(\.gz)?\.metadata\.json(\.gz)?")


def snapshot(folder: Location, version: int | None, options: ReadOptions) -> Snapshot | None:
    """A version is a snapshot's ID."""
    if (newest := _newest_metadata(folder)) is None:
        return None
    try:
        from pyiceberg.manifest import DataFileContent
        from pyiceberg.table.metadata import TableMetadataUtil
    except ImportError:
        raise missing_extra(folder, "Iceberg") from None
    table = TableMetadataUtil.parse_raw(_text(newest))
    schema = table.schema()
    columns = wanted_columns(folder, dict(_column_numbers(schema.fields)), options)
    if schema.find_field(options.main_field).initial_default is not None:
        feature = f"a default for {options.main_field!r}"
        raise unreadable_table(folder, "Iceberg", feature, "Copy it to a new table")
    if table.name_mapping():
        _refuse_renaming(folder, table, options.main_field)

    def locate(url: str) -> Location:
        """The table may have been copied since it wrote down where it is."""
        inside = url.removeprefix(table.location.rstrip("/") + "/")
        return Location.of(url, folder.options) if inside == url else folder / inside

    def new_input(url: str) -> Any:
        return SimpleNamespace(location=url, open=lambda **_: io.BytesIO(locate(url).read_bytes()))

    current = table.current_snapshot() if version is None else table.snapshot_by_id(version)
    if current is None:
        if version is not None:
            raise version_gone(folder, version)
        return Snapshot([])
    store: Any = SimpleNamespace(new_input=new_input)
    manifests = current.manifests(store)
    files = [entry.data_file for each in manifests for entry in each.fetch_manifest_entry(store)]
    if any(file.content != DataFileContent.DATA for file in files):
        remedy = "Run rewrite_data_files on it with rewrite-all and remove-dangling-deletes"
        raise unreadable_table(folder, "Iceberg", "delete files", remedy)
    if others := {file.file_format.name for file in files} - {"PARQUET"}:
        raise unreadable_table(folder, "Iceberg", f"{min(others)} files", "Rewrite it as Parquet")
    return Snapshot([locate(file.file_path) for file in files], current.snapshot_id, columns)


def _column_numbers(fields: Any, parent: str = "") -> Iterator[tuple[str, int]]:
    for field in fields:
        if field.field_type.is_struct:
            yield from _column_numbers(field.field_type.fields, f"{parent}{field.name}.")
        else:
            yield parent + field.name, field.field_id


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


def _refuse_renaming(folder: Location, table: Any, name: str) -> None:
    """Files that were imported have no numbers for their columns, only the names of that time."""
    numbers = set()
    for schema in table.schemas:
        with suppress(ValueError):
            numbers.add(schema.find_field(name).field_id)
    if len(numbers) > 1:
        feature = f"had several columns named {name!r}"
        raise unreadable_table(folder, "Iceberg", feature, "Copy it to a new table")
