"""Commit finished files: move them from the work folder into place, in a way that survives a crash.

A commit first writes a journal. From then on every step can be repeated, so whichever run claims
the folder next completes it. There are two kinds:

- A replacement puts a new output in place of an old one. The old output is whole until the journal
  is written, and the folder has no manifest while files are moved.
- An addition moves shards in. Its journal holds the moves and the new manifest, and an old manifest
  stays until the new one replaces it.
"""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from bpe_spark.storage.location import TEMPORARY_PREFIX, Location
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    Manifest,
    Spread,
    StoredManifest,
    read_sealed,
    unsealed,
    verify_sizes,
    write_json,
    write_sealed,
)

WORK_FOLDER = "_bpe-spark-work"
LEASES = f"{WORK_FOLDER}/leases"
STAGING = f"{WORK_FOLDER}/new"
_REPLACEMENT_JOURNAL = f"{WORK_FOLDER}/swap.json"
_ADDITION_JOURNAL = f"{WORK_FOLDER}/addition.json"
_DRIVER_COPY_BYTES = 16 << 30


def commit_replacement(folder: Location, spread: Spread | None = None) -> None:
    """Replace the folder's output with the staged one. The caller holds the lock."""
    write_sealed(folder / _REPLACEMENT_JOURNAL, {"version": 1, "old": sorted(listed_names(folder))})
    complete_commit(folder, spread)


def add_to(
    folder: Location, moves: dict[str, str], manifest: StoredManifest, spread: Spread | None = None
) -> None:
    """Move files in from the work folder, and write the manifest. The caller holds the lock."""
    write_sealed(
        folder / _ADDITION_JOURNAL,
        {"version": 1, "moves": [*moves.items()], "manifest": json.dumps(manifest)},
    )
    complete_commit(folder, spread)


def holds_output(folder: Location) -> bool:
    """Say whether the folder is finished, or will be once its replacement is completed."""
    return (folder / MANIFEST_NAME).exists() or (folder / _REPLACEMENT_JOURNAL).exists()


def arriving_names(folder: Location) -> set[str]:
    """Return the names of the files that an incomplete addition is moving in."""
    journal = (folder / _ADDITION_JOURNAL).exists() and unsealed(
        (folder / _ADDITION_JOURNAL).read_bytes()
    )
    return {name for _, name in journal["moves"]} if journal else set()


def _complete_addition(folder: Location, spread: Spread | None) -> None:
    journal = read_sealed(
        folder / _ADDITION_JOURNAL, f"Restore {folder} from a copy, or write it again."
    )
    present, manifest = folder.files(), json.loads(journal["manifest"])
    moves = [(source, name) for source, name in journal["moves"] if source in present]
    for replaces in (False, True):  # an index is replaced once the shards that it lists are there
        group = [(source, name) for source, name in moves if (name in present) == replaces]
        _move_all(folder, group, sum(present[source] for source, _ in group), spread)
    verify_sizes(folder, manifest["files"])
    write_json(folder / MANIFEST_NAME, manifest)
    clear_work(folder)


def complete_commit(folder: Location, spread: Spread | None = None) -> bool:
    """Finish the moves that a stopped run had begun, and say whether there were any."""
    if is_adding := (folder / _ADDITION_JOURNAL).exists():
        _complete_addition(folder, spread)
    if not (folder / _REPLACEMENT_JOURNAL).exists():
        return is_adding
    staged = folder / STAGING
    if (staged / MANIFEST_NAME).exists():
        old = read_sealed(
            folder / _REPLACEMENT_JOURNAL, f"Move {staged} away: it is the new output."
        )["old"]
        new = listed_names(staged)
        (folder / MANIFEST_NAME).remove()
        remove_files(folder, set(old) - new)
        sizes = {name: size for name, size in staged.files().items() if name in new}
        moves = [(f"{STAGING}/{name}", name) for name in sizes]
        _move_all(folder, moves, sum(sizes.values()), spread)
        verify_sizes(folder, Manifest.read(staged).files)
        (staged / MANIFEST_NAME).move_to(folder / MANIFEST_NAME)
    clear_work(folder)
    return True


def _move_all(
    folder: Location, moves: list[tuple[str, str]], nbytes: int, spread: Spread | None
) -> None:
    """Move the files. An object store copies them, so large moves run on the executors."""

    def move(names: tuple[str, str]) -> None:
        source, target = folder / names[0], folder / names[1]
        if source.exists():  # else an earlier attempt at the task has moved it
            source.move_to(target)

    if spread and folder.is_object_store and nbytes > _DRIVER_COPY_BYTES:
        spread("Moving files into place", move, moves, nbytes)
    else:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(move, moves))


def listed_names(folder: Location) -> set[str]:
    return {file["name"] for file in Manifest.read(folder).files}


def clear_work(folder: Location, but: str = "") -> None:
    names = (n for n in folder.files() if n.startswith(f"{WORK_FOLDER}/") or TEMPORARY_PREFIX in n)
    remove_files(folder, {name for name in names if name != but and not name.startswith(LEASES)})


def remove_files(folder: Location, names: Collection[str]) -> None:
    folder.remove_all(names)
    for top in {name.partition("/")[0] for name in names if "/" in name}:
        (folder / top).remove_empty_folders()
