"""How to reach a store, and where a stage writes."""

from collections.abc import Mapping
from typing import Any

from bpe_spark.options import Options, a_path, tuning
from bpe_spark.storage.location import Location, PathLike, StorageOptions


def _a_mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError("a dict")
    return dict(value)


class StoreOptions(Options):
    storage_options: StorageOptions = tuning(
        {},
        "fsspec options for remote paths.",
        "NAME=VALUE",
        check=_a_mapping,
        flag="storage_option",
    )

    def location(self, path: PathLike) -> Location:
        return Location.of(path, self.storage_options)


class OutputOptions(StoreOptions):
    output: Any = tuning(None, "The folder to write.", "DIR", check=a_path, required=True)
    overwrite: bool = tuning(False, "Replace what is there, even this run's finished output.")

    @property
    def folder(self) -> Location:
        return self.location(self.output)
