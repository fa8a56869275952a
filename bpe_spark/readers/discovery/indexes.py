"""Read the index that a folder keeps of its live files.

A table or a streaming sink leaves replaced and uncommitted files in place, so its files alone
would give wrong rows. `INDEXES` lists the kinds. Delta and Iceberg each have a module.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, NoReturn
from urllib.parse import unquote

import msgspec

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

_DATABRICKS_JOB = re.compile(r"-tid-([a-z0-9]+)-")


class Snapshot(NamedTuple):
    """A folder's live files. A table adds its version, and what it says of each file."""

    files: list[Location]
    version: int | None = None
    in_table: Mapping[Location, FileInTable] = {}


def _read_saved_dataset(folder: Location, *_: object) -> Snapshot | None:
    """List the files of the last `save_to_disk` of `datasets`, which leaves older saves."""
    if not any(name.endswith(".arrow") for name in folder.listing(deep=False)):
        return None
    state = read_json(folder / "state.json", "Save the dataset again.")
    if not isinstance(state, dict) or "_data_files" not in state:
        return None
    return Snapshot([folder / file["filename"] for file in state["_data_files"]])


def _read_streaming_log(folder: Location, *_: object) -> Snapshot:
    """List what a Spark streaming query has committed. A compact log sums up those before it."""
    logs, files = folder / "_spark_metadata", list[Location]()
    batches = sorted(
        (int(name.partition(".")[0]), name) for name in logs.files() if name[0].isdigit()
    )
    start = max((number for number, name in batches if name.endswith(".compact")), default=0)
    for name in (name for number, name in batches if number >= start):
        for line in (logs / name).read_bytes().splitlines()[1:]:
            *folders, file = unquote(json.loads(line)["path"]).split("/")
            partitions = takewhile(lambda part: "=" in part, reversed(folders))  # it may have moved
            inside = "/".join(reversed(list(partitions)))
            if not folder.url.endswith(f"/{inside}"):
                file = f"{inside}/{file}".lstrip("/")
            files.append(folder / file)
    return Snapshot(files)


def _refuse_hudi(folder: Location, *_: object) -> NoReturn:
    raise BpeSparkError(
        f"{folder} is a Hudi table, whose files hold rows that were changed or deleted. "
        "Read it with Spark and pass the DataFrame, or write it out as Parquet."
    )


# Each index's reader, by the name that marks such a folder. A reader takes the folder, a version
# (None for the latest) and the read options. It returns None if the name means something else.
INDEXES: Registry[Callable[..., Snapshot | None]] = Registry(
    "index",
    {
        "_delta_log": deferred("readers.discovery.delta:snapshot"),
        "metadata": deferred("readers.discovery.iceberg:snapshot"),
        ".hoodie": _refuse_hudi,
        "_spark_metadata": _read_streaming_log,
        "state.json": _read_saved_dataset,
    },
)


def snapshots(
    walk: Walk, files: Collection[str], options: ReadOptions, pinned: dict[str, int]
) -> Iterator[tuple[Location, Snapshot]]:
    """Read the index of each folder that the walk took files from, or that it started inside."""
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
    if walk.root.is_local and walk.root.real_url != walk.root.url and not _table_around(walk.root):
        linked.append(Location(walk.root.real_url))
    for link in linked:
        table = _table_around(link)
        if table and table != link and all(table.real_url != f.real_url for f, _ in marked):
            problem = f"A link leads to {link}, inside the table {table}, past its index"
            raise refusal("{}. Give {input} that path, and not the link.", problem)
    return _read_indexes([*_enclosing(walk.root), *marked], options, pinned)


def snapshots_around(folder: Location, options: ReadOptions) -> Iterator[tuple[Location, Snapshot]]:
    """Read the index of this folder, or of the table that it is a partition of."""
    marks = {mark for mark in INDEXES if mark != "metadata" and _has(folder, mark)}
    return _read_indexes([(folder, marks), *_enclosing(folder)], options, {})


def _read_indexes(
    marked: list[tuple[Location, set[str]]], options: ReadOptions, pinned: dict[str, int]
) -> Iterator[tuple[Location, Snapshot]]:
    for folder, marks in marked:
        for read in (read for mark, read in INDEXES.items() if mark in marks):
            try:
                snapshot = read(folder, pinned.get(str(folder)), options)
            except BpeSparkError:
                raise
            except Exception as error:  # each library raises other exceptions
                cause = " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__
                problem = f"Cannot read the index of {folder}: {cause}"
                raise BpeSparkError(f"{problem}. Copy the folder again, whole.") from error
            if snapshot:
                yield folder, snapshot
                break


def _table_around(folder: Location) -> Location | None:
    """Return the table that the folder is, or is a partition of."""
    if _has(folder, "_delta_log") or _has(folder, ".hoodie"):
        return folder
    for parent, marks in _enclosing(folder):
        if marks - {"metadata"} or (marks and _is_iceberg(parent)):
            return parent
    return None


def _is_iceberg(folder: Location) -> bool:
    return any(".metadata.json" in name for name in (folder / "metadata").listing(deep=False))


def _has(folder: Location, mark: str) -> bool:
    with suppress(BpeSparkError):  # the user need not have the right to look there
        return (folder / mark).exists()
    return False


def _enclosing(folder: Location) -> Iterator[tuple[Location, set[str]]]:
    """Yield the folders above a partition or Iceberg's `data`, each with the marks that it has."""
    while "=" in folder.name or folder.name == "data" or _is_random_prefix(folder):
        folder = folder.parent
        yield folder, {mark for mark in INDEXES if mark != "state.json" and _has(folder, mark)}


def _is_random_prefix(folder: Location) -> bool:
    """Tell whether this is one of the folders that Delta names by two random characters."""
    return len(folder.name) == 2 and _has(folder.parent, "_delta_log")


class _DatabricksCommit(msgspec.Struct):
    added: set[str]
    removed: set[str]


def uncommitted(root: Location, paths: Iterable[str]) -> list[str]:
    """Return the paths below `root` that a failed Databricks job wrote, or a later job replaced.

    A job marks each folder with `_started_7`, and puts `-tid-7-` in its files' names. When it
    succeeds, `_committed_7` lists the files that it added and those that it replaced. A file whose
    job has neither marker is live, since VACUUM deletes old markers.
    """
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path[: path.rfind("/") + 1]].append(path)
    written = [folder for folder in by_folder if any("-tid-" in path for path in by_folder[folder])]

    def dead_in(folder: str) -> list[str]:
        names = set(_uncommitted_names(root / folder.rstrip("/") if folder else root))
        return [path for path in by_folder[folder] if path[len(folder) :] in names]

    with ThreadPoolExecutor(16) as pool:
        return [path for dead in pool.map(dead_in, written) for path in dead]


def _uncommitted_names(folder: Location) -> Iterator[str]:
    entries = folder.listing(deep=False)
    commits = {
        name.removeprefix("_committed_"): _read_commit(folder / name)
        for name, info in entries.items()
        if name.startswith("_committed_") and info["size"]  # a cancelled job may leave it empty
    }
    for commit in commits.values():
        yield from commit.removed
    for name in entries:
        if not (job := _DATABRICKS_JOB.search(name)):
            continue
        if job[1] in commits:
            if name not in commits[job[1]].added:
                yield name
        elif f"_started_{job[1]}" in entries:
            yield name


def _read_commit(marker: Location) -> _DatabricksCommit:
    try:
        return msgspec.json.decode(marker.read_bytes(), type=_DatabricksCommit)
    except msgspec.DecodeError as error:
        problem = f"Cannot read {marker}, which says which files are live: {error}"
        raise refusal("{}. Copy the folder again, whole.", problem) from error


def wanted_columns(folder: Location, columns: TableColumns, options: ReadOptions) -> TableColumns:
    """Return the columns that may be read, and refuse a field that the table's schema lacks."""
    for _, name, option, is_required in options.fields:
        if is_required and not paths_to(columns, name):
            raise refusal(
                "The table {} has no column {!r}; its columns are {}. Choose one with {}.",
                folder,
                name,
                ", ".join(map(repr, leaf_names(columns)))[:1000],
                named(option),
            )
    names = [field.name for field in options.fields]
    names += options.watched([name for name, _ in dotted_names(columns)])
    wanted = {path[0].name for name in names for path in paths_to(columns, name)}
    return tuple(column for column in columns if column.name in wanted)


def missing_extra(folder: Location, kind: str) -> BpeSparkError:
    return BpeSparkError(
        f"{folder} is a {kind} table, and only its index says which files are live. "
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
