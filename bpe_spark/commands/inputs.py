"""A stage's first steps: from its arguments to a source, a tokenizer and a destination."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from bpe_spark.commands.arguments import is_frame
from bpe_spark.errors import refusal
from bpe_spark.readers.dataframe import FrameSource
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import check_schema
from bpe_spark.readers.source import Source
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location, PathLike
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.identity import fingerprint
from bpe_spark.storage.options import OutputOptions, StoreOptions
from bpe_spark.storage.output import NOTES
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer


def open_source(
    runner: Runner,
    inputs: Sequence[Any],
    arguments: OutputOptions,
    reading: ReadOptions,
    split_points: bool = False,
) -> Source:
    source = _open_documents(runner, inputs, arguments, reading, split_points)
    source.id_list = open_id_list(arguments, reading)
    return source


def open_id_list(store: StoreOptions, reading: ReadOptions) -> Source | None:
    """An ID is read as a document is: a line of text, or a record's field."""
    if reading.exclude_ids is None:
        return None
    field = "{" + (reading.id_field or "id") + "}"
    options = ReadOptions(text_template=field, split_on="line", is_id_list=True)
    return _checked(Source([store.location(reading.exclude_ids)], options))


def _checked(source: Source) -> Source:
    """By the first file of each input."""
    for file in {file.source: file for file in reversed(source.files)}.values():
        check_schema(file, source.options)
    return source


def _open_documents(
    runner: Runner,
    inputs: Sequence[Any],
    arguments: OutputOptions,
    reading: ReadOptions,
    split_points: bool,
) -> Source:
    key = getattr(arguments, "input_key", None)
    if any(map(is_frame, inputs)):
        return FrameSource(runner, inputs[0], reading, key)
    if key is not None:
        raise refusal("{input_key} is for a DataFrame. Files are known by their names and sizes.")
    paths = list(map(arguments.location, inputs))
    names = (name for name, declared in arguments.declared.items() if declared.recorded)
    command = {name: getattr(arguments, name) for name in names} | {"input": list(map(str, paths))}
    pins = arguments.folder / NOTES / f"tables-{fingerprint(command)}.json"
    return _checked(Source(paths, reading, split_points=split_points, pins=pins))


def open_destination(runner: Runner, arguments: OutputOptions) -> Destination:
    check = partial(_require_shared, runner)
    return Destination(arguments.folder, arguments.overwrite, runner.map, require_shared=check)


def _require_shared(runner: Runner, places: list[Location]) -> None:
    """Else each executor would quietly write to a disk of its own."""
    local = [place for place in places if place.is_local]
    if local and not runner.is_local:
        for place, is_seen in zip(
            local, runner.map("Checking files", Location.exists, local, 1), strict=True
        ):
            if not is_seen:
                raise refusal(
                    "{} is on this machine, and Spark's executors cannot see it. Put the inputs "
                    "and the {output} on a store that both reach, such as S3 or HDFS.",
                    str(place).partition(f"/{WORK_FOLDER}/")[0],
                )


def open_tokenizer(
    tokenizer: Tokenizer | PathLike, given: RuleOverrides, store: StoreOptions, *outputs: Location
) -> Tokenizer:
    """It is refused inside an output, where overwriting would remove it."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    for output in outputs:
        if isinstance(tokenizer, str | os.PathLike) and output.contains(store.location(tokenizer)):
            raise refusal(
                "The tokenizer {} lies inside the output {}. Choose another {output}.",
                *(tokenizer, output),
            )
    return Tokenizer.load(tokenizer, **vars(given), storage_options=store.storage_options)
