"""Replace a finished output with one that was finished inside its work folder.

The old output is whole until the swap is noted down. From then on every step can be repeated, and
whichever run claims the folder next completes them. In between, the folder has no manifest.

An addition is noted down and completed in the same way, but the old manifest stays until the new
one takes its place.
"""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from bpe_spark.storage.location import TEMPORARY_PREFIX, Location
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    Manifest,
    read_manifest,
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


def swap(folder: Location) -> None:
    """The caller holds the folder's lock."""
    write_sealed(folder / _SWAP, {"version": 1, "old": sorted(listed_names(folder))})
    complete_swap(folder)


def add_to(folder: Location, moves: dict[str, str], manifest: Manifest) -> None:
    """Move files from the work folder, in order, and replace the manifest, under the lock."""
    write_sealed(
        folder / _ADDITION,
        {"version": 1, "moves": [*moves.items()], "manifest": json.dumps(manifest)},
    )
    complete_swap(folder)


def arriving_names(folder: Location) -> set[str]:
    """The files of an addition that is not complete."""
    noted = (folder / _ADDITION).exists() and unsealed((folder / _ADDITION).read_bytes())
    return {name for _, name in noted["moves"]} if noted else set()


def _complete_addition(folder: Location) -> None:
    noted = read_sealed(folder / _ADDITION, f"Restore {folder} from a copy, or write it again.")
    present, manifest = folder.files(), json.loads(noted["manifest"])
    for source, name in noted["moves"]:
        if source in present:
            (folder / source).move_to(folder / name)
    verify_sizes(folder, manifest["files"])
    write_json(folder / MANIFEST_NAME, manifest)
    clear_work(folder)


def complete_swap(folder: Location) -> None:
    if (folder / _ADDITION).exists():
        _complete_addition(folder)
    if not (folder / _SWAP).exists():
        return
    staged = folder / STAGING
    if (staged / MANIFEST_NAME).exists():
        old = read_sealed(folder / _SWAP, f"Move {staged} away: it is the new output.")["old"]
        new = listed_names(staged)
        (folder / MANIFEST_NAME).remove()
        remove_files(folder, set(old) - new)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: (staged / n).move_to(folder / n), new & staged.files().keys()))
        verify_sizes(folder, read_manifest(staged)["files"])
        (staged / MANIFEST_NAME).move_to(folder / MANIFEST_NAME)
    clear_work(folder)


def listed_names(folder: Location) -> set[str]:
    return {file["name"] for file in read_manifest(folder)["files"]}


def clear_work(folder: Location, but: str = "") -> None:
    names = (n for n in folder.files() if n.startswith(f"{WORK_FOLDER}/") or TEMPORARY_PREFIX in n)
    remove_files(folder, {name for name in names if name != but and not name.startswith(LEASES)})


def remove_files(folder: Location, names: Collection[str]) -> None:
    folder.remove_all(names)
    for top in {name.partition("/")[0] for name in names if "/" in name}:
        (folder / top).remove_empty_folders()
