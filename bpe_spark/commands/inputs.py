"""Open what a command's arguments name: its documents, its tokenizer and its output folder."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from bpe_spark.commands.arguments import is_dataframe
from bpe_spark.errors import refusal
from bpe_spark.readers.dataframe import FrameSource
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import check_schema
from bpe_spark.readers.source import Source
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location, PathLike
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.hub import Commits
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
    commits: Commits | None = None,
) -> Source:
    """Open paths or a DataFrame as a source of documents, with its blocklist.

    With `split_points`, one large text may be cut among tasks at safe split points. A command
    that opens several sources gives each the same `commits`.
    """
    input_key = getattr(arguments, "input_key", None)
    source: Source
    if any(map(is_dataframe, inputs)):
        source = FrameSource(runner, inputs[0], reading, input_key)
    elif input_key is not None:
        raise refusal("{input_key} is for a DataFrame. Files are known by their names and sizes.")
    else:
        paths = list(map(arguments.location, inputs))
        pins = _table_versions_file(arguments, paths)
        listed = None if reading.exclude_ids is None else arguments.location(reading.exclude_ids)
        source = Source(
            paths, reading, split_points=split_points, pins=pins, commits=commits, list_path=listed
        )
        _check_schemas(source)
    source.id_list = open_blocklist(arguments, reading, source.commits)
    return source


def open_blocklist(
    store: StoreOptions, reading: ReadOptions, commits: Commits | None = None
) -> Source | None:
    """Open the list of `exclude_ids`, if any, as a source whose documents are the IDs."""
    if reading.exclude_ids is None:
        return None
    template = "{" + (reading.id_field or "id") + "}"
    options = ReadOptions(text_template=template, split_on="line", is_id_list=True)
    blocklist = Source([store.location(reading.exclude_ids)], options, commits=commits)
    _check_schemas(blocklist)
    return blocklist


def open_tokenizer(
    tokenizer: Tokenizer | PathLike,
    overrides: RuleOverrides,
    store: StoreOptions,
    outputs: Sequence[Location],
) -> Tokenizer:
    """Load a tokenizer. One inside an output is refused, since overwriting would remove it."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    for output in outputs:
        if isinstance(tokenizer, str | os.PathLike) and output.contains(store.location(tokenizer)):
            raise refusal(
                "The tokenizer {} lies inside the output {}. Choose another {output}.",
                tokenizer,
                output,
            )
    return Tokenizer.load(tokenizer, **vars(overrides), storage_options=store.storage_options)


def open_destination(runner: Runner, arguments: OutputOptions) -> Destination:
    check = partial(_require_visible_to_executors, runner)
    return Destination(arguments.folder, arguments.overwrite, runner.map, require_shared=check)


def _table_versions_file(arguments: OutputOptions, paths: list[Location]) -> Location:
    """Name the file in which this command notes the versions of the tables that it reads.

    The name depends on the options, so only a rerun of the same command finds the versions.
    """
    names = (name for name, declared in arguments.declared.items() if declared.recorded)
    command = {name: getattr(arguments, name) for name in names} | {"input": list(map(str, paths))}
    return arguments.folder / NOTES / f"tables-{fingerprint(command)}.json"


def _check_schemas(source: Source) -> None:
    """Refuse a missing or mistyped field early, by the schema of each input's first file."""
    first_files = {file.source: file for file in reversed(source.files)}
    for file in first_files.values():
        check_schema(file, source.options)


def _require_visible_to_executors(runner: Runner, locations: list[Location]) -> None:
    """Refuse local paths that a cluster cannot see, or each executor would use its own disk."""
    local = [location for location in locations if location.is_local]
    if runner.is_local or not local:
        return
    are_visible = runner.map("Checking files", Location.exists, local, 1)
    for location, is_visible in zip(local, are_visible, strict=True):
        if not is_visible:
            raise refusal(
                "{} is on this machine, and Spark's executors cannot see it. Put the inputs "
                "and the {output} on a store that both reach, such as S3 or HDFS.",
                str(location).partition(f"/{WORK_FOLDER}/")[0],
            )
