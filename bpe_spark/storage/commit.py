"""Replace a finished output with one that was finished inside its work folder.

The old output is whole until the swap is noted down. From then on every step can be repeated, and
whichever run claims the folder next completes them. In between, the folder has no manifest.

Shards arrive in the same way, as an addition: their moves are noted down with the manifest that
lists them. An old manifest stays until the new one takes its place.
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
_SWAP, _ADDITION = f"{WORK_FOLDER}/swap.json", f"{WORK_FOLDER}/addition.json"
_DRIVER_COPY_BYTES = 16 << 30


def swap(folder: Location, spread: Spread | None = None) -> None:
    """The caller holds the folder's lock."""
    write_sealed(folder / _SWAP, {"version": 1, "old": sorted(listed_names(folder))})
    complete_commit(folder, spread)


def add_to(
    folder: Location, moves: dict[str, str], manifest: StoredManifest, spread: Spread | None = None
) -> None:
    """Move files from the work folder, and write the manifest, under the lock."""
    write_sealed(
        folder / _ADDITION,
        {"version": 1, "moves": [*moves.items()], "manifest": json.dumps(manifest)},
    )
    complete_commit(folder, spread)


def holds_output(folder: Location) -> bool:
    """Say whether the folder is finished, or will be once its swap is completed."""
    return (folder / MANIFEST_NAME).exists() or (folder / _SWAP).exists()


def arriving_names(folder: Location) -> set[str]:
    """The files of an addition that is not complete."""
    noted = (folder / _ADDITION).exists() and unsealed((folder / _ADDITION).read_bytes())
    return {name for _, name in noted["moves"]} if noted else set()


def _complete_addition(folder: Location, spread: Spread | None) -> None:
    noted = read_sealed(folder / _ADDITION, f"Restore {folder} from a copy, or write it again.")
    present, manifest = folder.files(), json.loads(noted["manifest"])
    moves = [(source, name) for source, name in noted["moves"] if source in present]
    for replaces in (False, True):  # an index is replaced once the shards that it lists are there
        own = [(source, name) for source, name in moves if (name in present) == replaces]
        _move_all(folder, own, sum(present[source] for source, _ in own), spread)
    verify_sizes(folder, manifest["files"])
    write_json(folder / MANIFEST_NAME, manifest)
    clear_work(folder)


def complete_commit(folder: Location, spread: Spread | None = None) -> bool:
    """Finish the moves that a stopped run had begun, and say whether there were any."""
    if is_adding := (folder / _ADDITION).exists():
        _complete_addition(folder, spread)
    if not (folder / _SWAP).exists():
        return is_adding
    staged = folder / STAGING
    if (staged / MANIFEST_NAME).exists():
        old = read_sealed(folder / _SWAP, f"Move {staged} away: it is the new output.")["old"]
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
    """On an object store each move is a copy, so many are left to the executors."""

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
