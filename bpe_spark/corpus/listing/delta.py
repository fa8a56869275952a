"""The live files of a Delta table. Its log is copied here first, so any fsspec store will do."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pyarrow as pa

from bpe_spark.corpus.listing.indexes import (
    Snapshot,
    missing_extra,
    unreadable_table,
    version_gone,
    wanted_columns,
)
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.splits import folder_fields
from bpe_spark.storage import Location

_UNSUPPORTED = re.compile(r"unsupported|not supported|unknown.*feature", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(\d+)\.checkpoint\.(?:[\w-]{36}\.|\d{10}\.(\d{10})\.)?\w+")


def snapshot(folder: Location, version: int | None, options: ReadOptions) -> Snapshot:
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
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise unreadable_table(folder, "Delta", "column mapping", "Copy it to a table without")
        if "deletion_vector" in added.schema.names and added["deletion_vector"].drop_null():
            remedy = "Run REORG TABLE … APPLY (PURGE) on it"
            raise unreadable_table(folder, "Delta", "deletion vectors", remedy)
        version = table.version()
        names = _column_names(pa.schema(table.schema().to_arrow()))
        partitions = table.metadata().partition_columns
    paths = map(unquote, added["path"].to_pylist())
    files = [
        Location.of(p, folder.options) if re.match(r"\w+:/|/", p) else folder / p for p in paths
    ]
    required = {field.name for field in options.fields if field.is_required}
    for name in {options.text_field, *required}.intersection(partitions):
        if name == options.text_field or not all(name in folder_fields(file) for file in files):
            feature = f"the partition column {name!r} only in its log"
            raise unreadable_table(folder, "Delta", feature, "Choose another column")
    return Snapshot(files, version, wanted_columns(folder, dict.fromkeys(names), options))


def _column_names(fields: Iterable[pa.Field], parent: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _column_names(field.type, f"{parent}{field.name}.")
        else:
            yield parent + field.name


def _copy_log(folder: Location, copy: Location, version: int | None) -> None:
    """From the last checkpoint that serves, since a log may have a million older commits."""
    names = (folder / "_delta_log").files()
    numbers = {name: int(name[:20]) for name in names if re.match(r"\d{20}\.", name)}
    last = max(numbers.values(), default=0) if version is None else version
    parts = Counter((int(m[1]), int(m[2] or 1)) for m in map(_CHECKPOINT.fullmatch, numbers) if m)
    first = max((at for (at, of), found in parts.items() if found >= of and at <= last), default=0)
    wanted = [name for name, number in numbers.items() if first <= number <= last]
    if version is not None and not {first, last} <= {numbers[name] for name in wanted}:
        raise version_gone(folder, version)
    wanted += [name for name in names if name.startswith("_sidecars/")]

    def fetch(name: str) -> None:
        (copy / "_delta_log" / name).write_bytes((folder / "_delta_log" / name).read_bytes())

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fetch, wanted))
