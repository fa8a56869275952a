"""The options for reaching remote stores, and for a command's output folder."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from bpe_spark.errors import refusal
from bpe_spark.options import Option, Options, a_path, tuning
from bpe_spark.storage.location import Location, PathLike
from bpe_spark.storage.scopes import HUB, StorageOptions, scoped

_SOURCE_BEFORE_URL = re.compile(r"^[^=]*=(?=[\w:]+:/)")


def paths_among(options: Mapping[str, Option], values: Mapping[str, Any]) -> Iterator[str]:
    """Yield the value of every option that is declared as a path or a tokenizer."""
    for name, declared in options.items():
        if declared.names_files:
            for value in values[name] if declared.repeats else [values[name]]:
                if isinstance(value, str | os.PathLike):
                    path = os.fspath(value)
                    has_source = "=" in (declared.metavar or "")  # as in SOURCE=PATH
                    yield _SOURCE_BEFORE_URL.sub("", path) if has_source else path


def _a_mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError("a dict")
    return dict(value)


class StoreOptions(Options):
    storage_options: StorageOptions = tuning(
        {},
        "An fsspec option. With several remote stores, name the store, as in s3.key or hf.token.",
        "NAME=VALUE",
        check=_a_mapping,
        flag="storage_option",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        options = scoped(self.storage_options, paths_among(self.declared, vars(self)))
        object.__setattr__(self, "storage_options", options)

    def location(self, path: PathLike) -> Location:
        return Location.of(path, self.storage_options)


class OutputOptions(StoreOptions):
    output: Any = tuning(None, "The folder to write.", "DIR", check=a_path, required=True)
    overwrite: bool = tuning(False, "Replace the output, even if the same run finished it.")

    @property
    def folder(self) -> Location:
        folder = self.location(self.output)
        if folder.protocol == HUB:
            raise refusal(
                "Cannot write to {}: a job moves and replaces files too often for the Hugging Face "
                "Hub. Give {output} a folder on another store, and copy it with `hf upload`.",
                folder,
            )
        return folder
