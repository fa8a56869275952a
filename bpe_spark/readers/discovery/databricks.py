"""Which files of a folder that Databricks wrote are dead.

A job marks each folder with `_started_7`, and puts `-tid-7-` in its files' names. When it succeeds,
`_committed_7` lists the files that it added and those that it replaced. A file whose job has
neither marker is live, since VACUUM deletes old markers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from bpe_spark.errors import refusal
from bpe_spark.storage import Location

_JOB = re.compile(r"-tid-([a-z0-9]+)-")


class _Commit(msgspec.Struct):
    added: set[str]
    removed: set[str]


def uncommitted(root: Location, names: Iterable[str]) -> list[str]:
    """Of these paths below `root`, those that a failed job wrote or a later one replaced."""
    folders = defaultdict(list)
    for name in names:
        folders[name[: name.rfind("/") + 1]].append(name)
    written = [folder for folder, own in folders.items() if any("-tid-" in name for name in own)]

    def dead_in(folder: str) -> list[str]:
        dead = set(_dead(root / folder.rstrip("/") if folder else root))
        return [name for name in folders[folder] if name[len(folder) :] in dead]

    with ThreadPoolExecutor(16) as pool:
        return [name for own in pool.map(dead_in, written) for name in own]


def _dead(folder: Location) -> Iterator[str]:
    entries = folder.listing(deep=False)
    commits = {
        name.removeprefix("_committed_"): _read(folder / name)
        for name, info in entries.items()
        if name.startswith("_committed_") and info["size"]  # a cancelled job may leave it empty
    }
    for commit in commits.values():
        yield from commit.removed
    for name in entries:
        if job := _JOB.search(name):
            own = commits.get(job[1])
            if name not in own.added if own else f"_started_{job[1]}" in entries:
                yield name


def _read(marker: Location) -> _Commit:
    try:
        return msgspec.json.decode(marker.read_bytes(), type=_Commit)
    except msgspec.DecodeError as error:
        problem = f"Cannot read {marker}, which says which files are live: {error}"
        raise refusal("{}. Copy the folder again, whole.", problem) from error
