"""Read a command's documents from a DataFrame, by staging it as Parquet files."""

import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import MOST_SPLIT_BYTES, Corpus, plan_corpus
from bpe_spark.readers.filter.columns import remedy_in
from bpe_spark.readers.options import ReadOptions, RecordField
from bpe_spark.readers.schemas import type_problem
from bpe_spark.readers.source import Source
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.commit import remove_files
from bpe_spark.storage.hub import Commits
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.markers import Markers

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_NAME, _COPY = "DataFrame", "dataframe"
_CARRIED = "carried "  # before the name of a staged column that a document keeps beside its text
_UNKNOWN = Message(
    "a DataFrame cannot be compared with that run's input, unless both have one {input_key}"
)
_STAGED_GROUP_BYTES = 16 << 20
_MOVING_THREADS = 32  # on an object store, each waits for a copy


class FrameSource(Source):
    """A DataFrame, evaluated once into Parquet files in the work folder.

    A query may give other rows when a task is retried, and files do not. Nothing tells whether two
    DataFrames hold the same rows, so only runs with one `key` skip or resume each other's work.
    """

    def __init__(
        self,
        runner: Runner,
        frame: "DataFrame",
        options: ReadOptions,
        key: str | None = None,
    ) -> None:
        self._runner, self.paths = runner, []
        self.inputs = Inputs(unknown=None if key else _UNKNOWN)
        self._columns = _needed_columns(frame, options)
        self._schema = _staged_schema(frame, self._columns, options)
        description = (
            f"with the key {key!r}" if key else f"that cannot be compared ({uuid.uuid4().hex})"
        )
        self._fingerprint, self._id_field = f"{_NAME} {description}", options.id_field
        self.options = replace(
            options,
            id_field=_CARRIED + "id",
            source_field=options.source_field and _CARRIED + "source",
            other_fields=tuple(
                field._replace(name=_CARRIED + field.column) for field in options.other_fields
            ),
            input_format="parquet",
            include=(),
            exclude=(),
        )

    @property
    def commits(self) -> Commits:
        return {}

    @property
    def id_field(self) -> str | None:
        return self._id_field

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def corpus(self, work: Location, most_split_bytes: int = MOST_SPLIT_BYTES) -> Corpus:
        folder, markers = work / _COPY, Markers(work)
        if _COPY not in markers.tasks():
            self._stage(folder, work / "dataframe-attempts")
            markers.write(_COPY, _staged_sizes(folder))
        elif markers.read([_COPY], dict[str, int]) != {_COPY: _staged_sizes(folder)}:
            # A second copy might hold other rows than those that the saved work came from.
            problem = f"The copy of the DataFrame in {folder} is damaged"
            raise BpeSparkError(f"{problem}. Delete {work}, and run it again.")
        corpus = plan_corpus(
            list_files([folder], self.options, {}), self.options, most_split_bytes=most_split_bytes
        )
        files = [
            replace(
                file,
                source=_NAME,
                label=f"Partition {_partition_of(file.location.name)} of the DataFrame",
            )
            for file in corpus.files
        ]
        splits = [
            replace(split, segments=tuple(replace(s, input=files[s.file]) for s in split.segments))
            for split in corpus.splits
        ]
        return replace(corpus, files=files, splits=splits)

    def _stage(self, folder: Location, attempts: Location) -> None:
        """Write each partition to a file, and keep only those of the attempts that Spark accepted.

        Another attempt at a partition may hold other rows, or only some, and may end much later.
        """

        def keep(attempt: str) -> None:
            (attempts / attempt).move_to(folder / attempt.partition("_")[2])

        remove_files(folder, folder.files())
        accepted = self._runner.map_partitions(
            "Reading the DataFrame", partial(_write_attempt, attempts, self._schema), self._columns
        )
        with ThreadPoolExecutor(_MOVING_THREADS) as pool:
            list(pool.map(keep, accepted or [_write_attempt(attempts, self._schema, 0, [])]))
        remove_files(attempts, attempts.files())


def _needed_columns(frame: "DataFrame", options: ReadOptions) -> "DataFrame":
    """Select the fields that are read, as `field0`, `field1` and so on."""
    from pyspark.sql import functions

    def column(name: str, option: str) -> Any:
        """Select a column. A string becomes bytes, since Spark does not check that it is UTF-8."""
        kind: Any = frame.schema
        path = [name] if name in frame.columns else name.split(".")
        for step in path:
            if step not in getattr(kind, "names", ()):
                raise refusal(
                    "The DataFrame has no column {!r}; it has {}. {}.",
                    name,
                    ", ".join(frame.columns),
                    remedy_in(option),
                )
            kind = kind[step].dataType
        if option == "text_field" and kind.typeName() not in ("string", "binary"):
            raise refusal(
                "The column {!r} holds {}, not text. Cast it, or name another with {text_field}.",
                name,
                kind.simpleString(),
            )
        selected = functions.col(".".join(f"`{step.replace('`', '``')}`" for step in path))
        return selected.cast("binary") if kind.typeName() == "string" else selected

    columns, names = [], list(_dotted_names(frame.schema))
    for field in _staged_fields(frame, options):
        is_there = field.is_required or field.name in names
        nulls = functions.lit(None).cast("string")
        columns.append(column(field.name, field.option) if is_there else nulls)
    return frame.select(*(value.alias(f"field{number}") for number, value in enumerate(columns)))


def _dotted_names(kind: Any, start: str = "") -> Iterator[str]:
    for name in getattr(kind, "names", ()):
        yield start + name
        yield from _dotted_names(kind[name].dataType, f"{start}{name}.")


def _staged_fields(frame: "DataFrame", options: ReadOptions) -> list[RecordField]:
    read = {field.name for field in options.document_fields}
    watched = (name for name in options.watched([*_dotted_names(frame.schema)]) if name not in read)
    return [*options.fields, *(RecordField("", name, "chat_field") for name in watched)]


def _staged_schema(frame: "DataFrame", columns: "DataFrame", options: ReadOptions) -> pa.Schema:
    from pyspark.sql.pandas.types import to_arrow_schema

    fields = _staged_fields(frame, options)
    names = [_CARRIED + field.column if field.column else field.name for field in fields]
    kinds = to_arrow_schema(columns.schema).types
    types = {
        name: pa.large_binary() if kind == pa.binary() else kind
        for name, kind in zip(names, kinds, strict=True)
    }
    if options.reads_fields and (problem := type_problem(options, types)):
        raise refusal("Cannot read the DataFrame: {}.", problem)
    return pa.schema(types)


def _partition_of(staged_name: str) -> int:
    return int(staged_name.removeprefix("rows-").removesuffix(".parquet"))


def _staged_sizes(folder: Location) -> dict[str, int]:
    return {name: size for name, size in folder.files().items() if name.startswith("rows-")}


def _write_attempt(
    folder: Location, schema: pa.Schema, partition: int, batches: Iterable[Any]
) -> str:
    """Write a partition's rows to a file that no other attempt shares, and return its name."""
    import pyarrow.parquet as pq

    name = f"{uuid.uuid4().hex}_rows-{partition:06d}.parquet"
    # Compression pays only where the bytes cross a network.
    settings = {"compression": "none" if folder.is_local else "snappy", "write_statistics": False}
    with (
        (folder / name).create() as file,
        pq.ParquetWriter(file, schema, use_dictionary=False, **settings) as writer,
    ):
        for batch in batches:
            rows = len(batch) * _STAGED_GROUP_BYTES // max(batch.nbytes, 1)
            writer.write_batch(
                batch.rename_columns(schema.names).cast(schema), max(min(rows, len(batch)), 1)
            )
    return name
