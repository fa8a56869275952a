"""PySpark and pyarrow import pandas if they can, which costs each process half a second."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _PathFinderWithoutPandas(PathFinder):
    """It stands in for Python's own, since a finder put before that one could only raise."""

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return None if fullname == "pandas" else super().find_spec(fullname, path, target)


def hide_pandas() -> None:
    """As if it were not installed. For a process of our own that will see no DataFrame."""
    sys.meta_path[:] = [
        _PathFinderWithoutPandas if finder is PathFinder else finder for finder in sys.meta_path
    ]
