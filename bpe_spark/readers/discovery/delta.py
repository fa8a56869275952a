"""List the live files of a Delta table.

The log is first copied to a local folder, so that `deltalake` can read one from any fsspec store.
"""

import base64
import re
import string
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa

from bpe_spark.readers.deletes import Deletes, InlineVector, StoredVector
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
    dotted_names,
    table_columns,
)
from bpe_spark.storage import Location

_UNSUPPORTED = re.compile(r"unsupported|not supported|unknown.*feature", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(\d+)\.checkpoint\.(?:[\w-]{36}\.|\d{10}\.(\d{10})\.)?\w+")
_Z85_TO_BASE85 = str.maketrans(
    string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def snapshot(folder: Location, version: int | None, options: ReadOptions) -> Snapshot:
    """Read the table at this version, or at its latest."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise missing_extra(folder, "Delta") from None
    with tempfile.TemporaryDirectory(prefix="bpe-spark-") as copy:
        _copy_log(folder, Location.of(copy), version)
        try:
            table = DeltaTable(copy, version=version)
            added = pa.table(table.get_add_actions(flatten=False))
        except DeltaError as error:
            if not _UNSUPPORTED.search(str(error)):
                raise
            cause = " ".join(str(error).split()).rstrip(".")[:300]
            feature = f"a feature that deltalake cannot read ({cause})"
            raise unreadable_table(folder, "Delta", feature, "Upgrade deltalake") from error
        version, metadata = table.version(), table.metadata()
        schema = pa.schema(table.schema().to_arrow())
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    columns = wanted_columns(folder, table_columns(schema, partial(_identity, mode)), options)
    mapped = tuple(_mapped_fields(columns, options))
    in_log = metadata.partition_columns  # their values are in the log, and not in the files
    columns = tuple(
        column._replace(identity=Identity()) if column.name in in_log else column
        for column in columns
    )
    files = [_locate(folder, path) for path in added["path"].to_pylist()]
    partitions = _partitions(added, [column.name for column in columns if column.name in in_log])
    has_vectors = "deletion_vector" in added.schema.names
    vectors = added["deletion_vector"].to_pylist() if has_vectors else [None] * len(files)
    in_table = {
        file: FileInTable(columns, partition, (_deletes(folder, vector),) if vector else (), mapped)
        for file, partition, vector in zip(files, partitions, vectors, strict=True)
    }
    return Snapshot(files, version, in_table)


def _identity(mode: str, field: pa.Field) -> Identity:
    metadata = {} if mode == "none" else field.metadata or {}
    name = metadata.get(b"delta.columnMapping.physicalName", field.name.encode()).decode()
    number = metadata.get(b"delta.columnMapping.id") if mode == "id" else None
    return Identity(None if number is None else int(number), (name,))


def _mapped_fields(columns: TableColumns, options: ReadOptions) -> Iterator[tuple[str, str]]:
    """Yield each required field that the files store under another name, with that name."""
    required = {field.name for field in options.fields if field.is_required}
    for name, path in dotted_names(columns):
        stored = ".".join(column.identity.names[0] for column in path)
        if name in required and stored != name:
            yield name, stored


def _locate(folder: Location, uri: str) -> Location:
    path = unquote(uri)
    return Location.of(path, folder.options) if re.match(r"\w+:/|/", path) else folder / path


def _partitions(added: pa.Table, names: list[str]) -> list[Partition]:
    """Return each added file's values of these partition columns, as text."""
    if not names or not len(added):
        return [()] * len(added)
    values = added["partition"].combine_chunks()
    texts = [values.field(name).cast(pa.string()).to_pylist() for name in names]
    return [tuple(zip(names, row, strict=True)) for row in zip(*texts, strict=True)]


def _deletes(folder: Location, vector: dict[str, Any]) -> Deletes:
    """Locate a deletion vector from its entry in the log, for a task to read.

    `DeltaTable.deletion_vectors` would hold a mask of every row on the driver.
    """
    kind, text, size = vector["storageType"], vector["pathOrInlineDv"], vector["sizeInBytes"]
    if kind == "i":
        return InlineVector(folder / "_delta_log", _from_z85(text)[:size], vector["cardinality"])
    if kind == "u":  # a folder, or none, and then a UUID
        name = f"{text[:-20]}/deletion_vector_{UUID(bytes=_from_z85(text[-20:]))}.bin"
        file = folder / name.lstrip("/")
    elif kind == "p":
        file = _locate(folder, text)
    else:
        feature = f"deletion vectors of the unknown kind {kind!r}"
        raise unreadable_table(folder, "Delta", feature, "Run REORG TABLE … APPLY (PURGE) on it")
    # A file's first byte is its version, and `size` leaves out the length and the CRC.
    return StoredVector(file, vector["offset"] or 1, size + 8, vector["cardinality"])


def _from_z85(text: str) -> bytes:
    """Decode Z85, which is Base85 with another alphabet. Python has it only from 3.13 on."""
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


def _copy_log(folder: Location, copy: Location, version: int | None) -> None:
    """Copy the log from the last whole checkpoint on, since it may have a million older commits."""
    names = (folder / "_delta_log").files()
    numbers = {name: int(name[:20]) for name in names if re.match(r"\d{20}\.", name)}
    last = max(numbers.values(), default=0) if version is None else version
    checkpoints = filter(None, map(_CHECKPOINT.fullmatch, numbers))
    file_counts = Counter((int(match[1]), int(match[2] or 1)) for match in checkpoints)
    whole = [number for (number, needed), count in file_counts.items() if count >= needed]
    first = max((number for number in whole if number <= last), default=0)
    wanted = [name for name, number in numbers.items() if first <= number <= last]
    if version is not None and not {first, last} <= {numbers[name] for name in wanted}:
        raise version_gone(folder, version)
    wanted += [name for name in names if name.startswith("_sidecars/")]

    def fetch(name: str) -> None:
        (copy / "_delta_log" / name).write_bytes((folder / "_delta_log" / name).read_bytes())

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fetch, wanted))
