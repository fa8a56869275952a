"""PySpark and pyarrow import pandas if they can, which costs each process half a second."""

import sys


class _PandasHider:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


def hide_pandas() -> None:
    """For a process of our own that will see no DataFrame."""
    sys.meta_path.insert(0, _PandasHider())
