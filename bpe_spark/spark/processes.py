"""Keep the processes that a run starts quick to start, and end them afterwards."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def kill_descendants(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


class _PathFinderWithoutPandas(PathFinder):
    """Python's module finder, but blind to pandas.

    It replaces the usual one, since a finder that is only put ahead of it could not hide a module
    without raising.
    """

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return None if fullname == "pandas" else super().find_spec(fullname, path, target)


def hide_pandas() -> None:
    """Make pandas look as if it were not installed, in a process that will see no DataFrame.

    PySpark and pyarrow import pandas if they can, which costs each process half a second.
    """
    sys.meta_path[:] = [
        _PathFinderWithoutPandas if finder is PathFinder else finder for finder in sys.meta_path
    ]
