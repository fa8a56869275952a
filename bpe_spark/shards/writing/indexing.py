"""The last work on a draft, once all are written: its lines' true numbers, and its index."""

from dataclasses import replace
from typing import NamedTuple

from bpe_spark.arrays import I64
from bpe_spark.corpus.batch import to_arrow, to_numpy, with_column
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.provenance import LINES_FROM, carried_schema, provenance_writer, read_rows
from bpe_spark.shards.shard import DRAFT_SUFFIX, Shard
from bpe_spark.shards.writing.drafts import Draft
from bpe_spark.storage.manifest import FileRecord


class IndexedShard(NamedTuple):
    files: dict[str, FileRecord]  # by their names in the work folder, each with its final name
    cut_documents: int
    cuts: int


def index_shard(shard: Shard, draft: Draft, name: str, lines_before: I64) -> IndexedShard:
    """`lines_before` has the lines of its file before each input split, and a last 0."""
    form, indexed = FORMATS[shard.layout.format](), shard
    if LINES_FROM in carried_schema(shard).names:
        indexed = replace(shard, name=f"renumbered/{name}", written=[])
        _renumber(shard, indexed, lines_before)
    opened = OpenShard(indexed)
    form.write_index(indexed, lambda: opened.fragments(0, shard.stored))
    records = {record["name"]: record for record in (*draft.files, *indexed.written)}
    stored_names = [
        later if later + DRAFT_SUFFIX in records else drafted
        for drafted, later in zip(form.names(shard), form.names(indexed), strict=True)
    ]
    files: dict[str, FileRecord] = {
        stored + DRAFT_SUFFIX: {**records[stored + DRAFT_SUFFIX], "name": final}
        for stored, final in zip(stored_names, form.names(replace(shard, name=name)), strict=True)
    }
    return IndexedShard(files, *(opened.cuts() if shard.layout.pack else (0, 0)))


def _renumber(shard: Shard, target: Shard, lines_before: I64) -> None:
    with provenance_writer(target) as write:
        for rows in read_rows(shard, 0, shard.documents):
            lines = to_numpy(rows["line"]) + lines_before[to_numpy(rows[LINES_FROM])]
            write(with_column(rows.drop_columns(LINES_FROM), "line", to_arrow(lines)))
