"""A DataFrame as a stage's source of documents."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from bpe_spark.corpus.batch import AFTER_SOURCE
from bpe_spark.corpus.listing.files import list_files
from bpe_spark.corpus.listing.plan import Corpus, plan_corpus
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.errors import named, refusal
from bpe_spark.spark.runner import Runner
from bpe_spark.storage import Location
from bpe_spark.storage.inputs import Inputs

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_NAME = "DataFrame"
_STAGED_GROUP_BYTES = 16 << 20


class FrameSource(Source):
    """A DataFrame, evaluated once into Parquet files in the work folder.

    A query may give other rows when a task is retried, and files do not. Nothing tells whether two
    DataFrames hold the same rows, so a run on one never skips or resumes another's work.
    """

    def __init__(
        self,
        runner: Runner,
        frame: "DataFrame",
        options: ReadOptions,
        source_field: str | None = None,
    ) -> None:
        self._runner, self.paths, self.inputs = runner, [], Inputs()
        self._columns = _text_and_id(frame, options, source_field)
        self._token = uuid.uuid4().hex
        self.options = replace(
            options,
            text_field="text",
            id_field=None,
            input_format="parquet",
            include=(),
            exclude=(),
        )

    @property
    def identity(self) -> dict[str, Any]:
        return {"input": f"DataFrame, which cannot be compared ({self._token})"}

    def corpus(self, work: Location) -> Corpus:
        folder = work / "dataframe"
        self._runner.map_rows("read", partial(_write_rows, folder), self._columns)
        if not folder.exists():
            _write_rows(folder, 0, [])
        corpus = plan_corpus(list_files([folder], self.options, {}), self.options)
        files = [
            replace(file, source=_NAME, label=f"Partition {number} of the DataFrame")
            for number, file in enumerate(corpus.files)
        ]
        splits = [
            replace(split, segments=tuple(replace(s, input=files[s.file]) for s in split.segments))
            for split in corpus.splits
        ]
        return replace(corpus, files=files, splits=splits)


def _text_and_id(frame: "DataFrame", options: ReadOptions, source_field: str | None) -> "DataFrame":
    from pyspark.sql import functions

    def column(name: str, option: str) -> Any:
        kind: Any = frame.schema
        path = [name] if name in frame.columns else name.split(".")
        for step in path:
            if step not in getattr(kind, "names", ()):
                raise refusal(
                    "The DataFrame has no column {!r}; it has {}. Name the right one with {}.",
                    *(name, ", ".join(frame.columns), named(option)),
                )
            kind = kind[step].dataType
        if option == "text_field" and kind.typeName() not in ("string", "binary"):
            raise refusal(
                "The column {!r} holds {}, not text. Cast it, or name another with {text_field}.",
                *(name, kind.simpleString()),
            )
        return functions.col(".".join(f"`{step.replace('`', '``')}`" for step in path))

    has_ids = options.id_field is not None or "id" in frame.columns
    ids = column(options.id_name, options.id_option) if has_ids else functions.lit(None)
    ids = ids.cast("string")
    if source_field is not None:
        source = functions.translate(
            column(source_field, "source_field").cast("string"), AFTER_SOURCE, "\ufffd"
        )
        ids = functions.concat_ws(
            AFTER_SOURCE, functions.coalesce(source, functions.lit(_NAME)), ids
        )
    return frame.select(column(options.text_field, "text_field").cast("binary"), ids)


def _write_rows(folder: Location, partition: int, rows: Iterable[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"text": pa.large_binary(), "id": pa.string()})
    location = folder / f"rows-{partition:06d}.parquet"
    with location.create() as file, pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for group in _row_groups(rows):
            writer.write_table(pa.table(list(map(list, zip(*group, strict=True))), schema=schema))


def _row_groups(rows: Iterable[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += len(row[0] or b"") + 200  # about what Python adds to a row
        if size >= _STAGED_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
