"""Markers: the result of a finished task, kept in the work folder so that a rerun can skip it."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from bpe_spark.storage.location import Location
from bpe_spark.storage.manifest import unsealed, write_sealed
from bpe_spark.storage.swap import WORK_FOLDER


@dataclass(frozen=True)
class Markers:
    folder: Location  # the output folder

    def write(self, task: str, result: Any, files: Iterable[str]) -> None:
        """Call it last. `result` holds only while these files keep their sizes."""
        sizes = {name: ((self.folder / name).info() or {}).get("size", -1) for name in files}
        write_sealed(self.folder / _name(task), {"result": result, "files": sizes})

    def read(self, tasks: Sequence[str]) -> dict[str, Any]:
        """The results of those that are finished, for the caller to check."""
        sizes = self.folder.files()

        def load(task: str) -> dict[str, Any] | None:
            marker = unsealed((self.folder / _name(task)).read_bytes())
            return marker if marker and marker["files"].items() <= sizes.items() else None

        marked = [task for task in tasks if _name(task) in sizes]
        with ThreadPoolExecutor(16) as pool:
            markers = zip(marked, pool.map(load, marked), strict=True)
            return {task: marker["result"] for task, marker in markers if marker}


def _name(task: str) -> str:
    return f"{WORK_FOLDER}/done/{task}.json"
