"""Folders that keep their own index of live files, and are read by it."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, NoReturn
from urllib.parse import unquote

from bpe_spark.errors import BpeSparkError, named, refusal
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.table_parts import (
    FileInTable,
    TableColumns,
    dotted_names,
    leaf_names,
    paths_to,
)
from bpe_spark.registry import Registry, deferred
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import read_json
from bpe_spark.storage.walk import Walk


class Snapshot(NamedTuple):
    """A folder's live files. A table has a version, which can be asked for again."""

    files: list[Location]
    version: int | None = None
    parts: Mapping[Location, FileInTable] = {}


def _saved_dataset(folder: Location, *_: object) -> Snapshot | None:
    """What `save_to_disk` of `datasets` wrote last. It leaves the files of earlier saves."""
    if not any(name.endswith(".arrow") for name in folder.listing(deep=False)):
        return None
    state = read_json(folder / "state.json", "Save the dataset again.")
    if not isinstance(state, dict) or "_data_files" not in state:
        return None
    return Snapshot([folder / file["filename"] for file in state["_data_files"]])


def _streamed(folder: Location, *_: object) -> Snapshot:
    """What a streaming query of Spark's has committed. Each compact log sums up those before it."""
    logs, files = folder / "_spark_metadata", list[Location]()
    batches = sorted(
        (int(name.partition(".")[0]), name) for name in logs.files() if name[0].isdigit()
    )
    start = max((number for number, name in batches if name.endswith(".compact")), default=0)
    for name in (name for number, name in batches if number >= start):
        for line in (logs / name).read_bytes().splitlines()[1:]:
            *folders, file = unquote(json.loads(line)["path"]).split("/")
            partitions = takewhile(lambda part: "=" in part, reversed(folders))  # it may have moved
            if not folder.url.endswith("/" + (inside := "/".join([*partitions][::-1]))):
                file = f"{inside}/{file}".lstrip("/")
            files.append(folder / file)
    return Snapshot(files)


def _hudi(folder: Location, *_: object) -> NoReturn:
    raise BpeSparkError(
        f"{folder} is a Hudi table, whose files hold rows that were changed or deleted. "
        "Read it with Spark and pass the DataFrame, or write it out as Parquet."
    )


# By the name that marks such a folder. Each takes the folder, a version or None for the latest,
# and the read options. It gives None if the name turns out to mean something else.
INDEXES: Registry[Callable[..., Snapshot | None]] = Registry(
    "index",
    {
        "_delta_log": deferred("readers.discovery.delta:snapshot"),
        "metadata": deferred("readers.discovery.iceberg:snapshot"),
        ".hoodie": _hudi,
        "_spark_metadata": _streamed,
        "state.json": _saved_dataset,
    },
)


def snapshots(
    walk: Walk, files: Collection[str], options: ReadOptions, pinned: dict[str, int]
) -> Iterator[tuple[Location, Snapshot]]:
    """Of each indexed folder that the walk read from, or that it started inside."""
    marked = [
        (walk.locate(place.name), marks)
        for place, marks in walk.marked
        if any(mark in INDEXES for mark in marks)
        and (
            walk.glob.is_match(place.positions)
            or any(name.startswith(f"{place.name}/".lstrip("/")) for name in files)
        )
    ]
    linked = [link for link in walk.links if "=" in link.name or link.name == "data"]
    if walk.root.is_local and walk.root.real_url != walk.root.url and not table_around(walk.root):
        linked.append(Location(walk.root.real_url))
    for link in linked:
        if (
            (table := table_around(link))
            and table != link
            and table.real_url not in {f.real_url for f, _ in marked}
        ):
            problem = f"A link leads to {link}, inside the table {table}, past its index"
            raise refusal("{}. Give {input} that path, and not the link.", problem)
    return _read_indexes([*_enclosing(walk.root), *marked], options, pinned)


def snapshots_around(folder: Location, options: ReadOptions) -> Iterator[tuple[Location, Snapshot]]:
    """Of the indexed folder that this is, or is a partition of."""
    own = {mark for mark in INDEXES if mark != "metadata" and _has(folder, mark)}
    return _read_indexes([(folder, own), *_enclosing(folder)], options, {})


def _read_indexes(
    marked: list[tuple[Location, set[str]]], options: ReadOptions, pinned: dict[str, int]
) -> Iterator[tuple[Location, Snapshot]]:
    for folder, marks in marked:
        for read in (read for mark, read in INDEXES.items() if mark in marks):
            try:
                snapshot = read(folder, pinned.get(str(folder)), options)
            except BpeSparkError:
                raise
            except Exception as error:  # each library has exceptions of its own
                cause = " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__
                problem = f"Cannot read the index of {folder}: {cause}"
                raise BpeSparkError(f"{problem}. Copy the folder again, whole.") from error
            if snapshot:
                yield folder, snapshot
                break


def table_around(folder: Location) -> Location | None:
    """The table that the folder is, or is a partition of."""
    own = {mark for mark in ("_delta_log", ".hoodie") if _has(folder, mark)}
    tables = (
        each
        for each, marks in [(folder, own), *_enclosing(folder)]
        if marks - {"metadata"} or (marks and _is_iceberg(each))
    )
    return next(tables, None)


def _is_iceberg(folder: Location) -> bool:
    return any(".metadata.json" in name for name in (folder / "metadata").listing(deep=False))


def _has(folder: Location, mark: str) -> bool:
    with suppress(BpeSparkError):  # the user need not have the right to look there
        return (folder / mark).exists()
    return False


def _enclosing(folder: Location) -> Iterator[tuple[Location, set[str]]]:
    """An input may be one partition of a table, or Iceberg's `data`."""
    while "=" in folder.name or folder.name == "data" or _is_random_prefix(folder):
        folder = folder.parent
        yield folder, {mark for mark in INDEXES if mark != "state.json" and _has(folder, mark)}


def _is_random_prefix(folder: Location) -> bool:
    """With column mapping, Delta spreads its files over folders of two random characters."""
    return len(folder.name) == 2 and _has(folder.parent, "_delta_log")


def wanted_columns(folder: Location, columns: TableColumns, options: ReadOptions) -> TableColumns:
    """The table's schema says which columns there are. Its older files may have others."""
    for _, name, option, is_required in options.fields:
        if is_required and not paths_to(columns, name):
            raise refusal(
                "The table {} has no column {!r}; its columns are {}. Choose one with {}.",
                *(folder, name, ", ".join(map(repr, leaf_names(columns)))[:1000], named(option)),
            )
    names = [field.name for field in options.fields]
    names += options.watched([name for name, _ in dotted_names(columns)])
    wanted = {path[0].name for name in names for path in paths_to(columns, name)}
    return tuple(column for column in columns if column.name in wanted)


def missing_extra(folder: Location, kind: str) -> BpeSparkError:
    return BpeSparkError(
        f"{folder} is a {kind} table, and only its own index says which files are live. "
        f"To read it: pip install 'bpe-spark[{kind.lower()}]'."
    )


def version_gone(folder: Location, version: int) -> BpeSparkError:
    problem = f"{folder} no longer has version {version}, which the stopped run was reading"
    return BpeSparkError(f"{problem}. Delete the file named above to read the latest.")


def unreadable_table(folder: Location, kind: str, feature: str, remedy: str) -> BpeSparkError:
    return BpeSparkError(
        f"The {kind} table {folder} has {feature}, so its files alone would give wrong rows. "
        f"{remedy}, or read it with Spark and pass the DataFrame."
    )
