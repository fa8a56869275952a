"""Markers: the result of a finished task, kept in the work folder so that a rerun can skip it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from bpe_spark.storage.location import Location
from bpe_spark.storage.manifest import unsealed, write_sealed
from bpe_spark.storage.swap import WORK_FOLDER

_FOLDER = f"{WORK_FOLDER}/done"


@dataclass(frozen=True)
class Markers:
    folder: Location  # the output folder

    def write(self, task: str, result: Any) -> None:
        """Call it last."""
        write_sealed(self.folder / _name(task), {"result": result})

    def read(self, tasks: Sequence[str]) -> dict[str, Any]:
        """The results of those that are finished, for the caller to check."""
        present = (self.folder / _FOLDER).files()

        def load(task: str) -> dict[str, Any] | None:
            return unsealed((self.folder / _name(task)).read_bytes())

        marked = [task for task in tasks if f"{task}.json" in present]
        with ThreadPoolExecutor(16) as pool:
            markers = zip(marked, pool.map(load, marked), strict=True)
            return {task: marker["result"] for task, marker in markers if marker}


def _name(task: str) -> str:
    return f"{_FOLDER}/{task}.json"
