"""Replace a finished output with one that was finished inside its work folder.

The old output is whole until the swap is noted down. From then on every step can be repeated, and
whichever run claims the folder next completes them. In between, the folder has no manifest.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from bpe_spark.storage.location import TEMPORARY_PREFIX, Location
from bpe_spark.storage.manifest import (
    MANIFEST_NAME,
    read_manifest,
    read_sealed,
    verify_sizes,
    write_sealed,
)

WORK_FOLDER = "_bpe-spark-work"
LEASES = f"{WORK_FOLDER}/leases"
STAGING = f"{WORK_FOLDER}/new"
_SWAP = f"{WORK_FOLDER}/swap.json"


def swap(folder: Location) -> None:
    """The caller holds the folder's lock."""
    write_sealed(folder / _SWAP, {"version": 1, "old": sorted(listed_names(folder))})
    complete_swap(folder)


def complete_swap(folder: Location) -> None:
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
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: (folder / name).remove(), names))
    for top in {name.partition("/")[0] for name in names if "/" in name}:
        (folder / top).remove_empty_folders()
