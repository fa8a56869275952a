"""Resume work with markers: a finished task stores its result, and a rerun skips that task."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, TypeVar

from bpe_spark.progress import log
from bpe_spark.storage.location import Location
from bpe_spark.storage.manifest import restored, unsealed, write_sealed

Result = TypeVar("Result")
_FOLDER, _SUFFIX = "done", ".json"


@dataclass(frozen=True)
class Markers:
    """The markers in one work folder. A method's `kind` is the type of the tasks' results."""

    work: Location

    def write(self, task: str, result: Any) -> None:
        """Mark the task as finished. Call it once all the task's files are written."""
        write_sealed(self._file(task), {"result": result})

    def tasks(self, prefix: str = "") -> list[str]:
        """List the marked tasks whose names start with the prefix."""
        files = (name for name in (self.work / _FOLDER).files() if name.endswith(_SUFFIX))
        return [name.removesuffix(_SUFFIX) for name in files if name.startswith(prefix)]

    def read(self, tasks: Sequence[str], kind: Any) -> dict[str, Any]:
        """Return the result of each of these marked tasks, unless its marker is damaged."""
        with ThreadPoolExecutor(16) as pool:
            markers = pool.map(lambda task: unsealed(self._file(task).read_bytes()), tasks)
            pairs = zip(tasks, markers, strict=True)
            return {task: restored(marker["result"], kind) for task, marker in pairs if marker}

    def finished(
        self, tasks: Iterable[str], kind: Any, are_intact: Callable[[list[Any]], Iterable[bool]]
    ) -> dict[str, Any]:
        """Return the results of the tasks that need not run again, and unmark damaged ones."""
        marked = set(self.tasks())
        return self._intact([task for task in tasks if task in marked], kind, are_intact)

    def once(
        self,
        task: str,
        kind: Any,
        job: Callable[[], Result],
        is_intact: Callable[[Any], bool] = lambda _: True,
    ) -> Result:
        """Run the job and mark it, unless an earlier run has finished it."""
        marked = [task] if self._file(task).exists() else []
        done: dict[str, Result] = self._intact(marked, kind, partial(map, is_intact))
        if task not in done:
            done[task] = job()
            self.write(task, done[task])
        return done[task]

    def _intact(
        self, marked: list[str], kind: Any, are_intact: Callable[[list[Any]], Iterable[bool]]
    ) -> dict[str, Any]:
        if done := self.read(marked, kind):
            done = dict(compress(done.items(), are_intact(list(done.values()))))
        if damaged := [task for task in marked if task not in done]:
            log.warning(
                f"Saved parts of the work that are damaged, and will be redone: {len(damaged):,}."
            )
        for task in damaged:
            self._file(task).remove()
        return done

    def _file(self, task: str) -> Location:
        return self.work / f"{_FOLDER}/{task}{_SUFFIX}"
