"""Read a split, inside a task."""

from collections.abc import Iterator

from bpe_spark.corpus.batch import DocumentBatch
from bpe_spark.corpus.content import Content, open_content
from bpe_spark.corpus.formats.detection import UnreadableError
from bpe_spark.corpus.lines import CutFinder
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.sink import RecordSink
from bpe_spark.corpus.splits import InputSplit
from bpe_spark.corpus.tally import Tally
from bpe_spark.errors import BpeSparkError, printable


def read_split(
    split: InputSplit,
    options: ReadOptions,
    tally: Tally,
    *,
    find_seam: CutFinder | None = None,
    with_ids: bool = False,
) -> Iterator[DocumentBatch]:
    """Yield the split's documents in order, and count every record in `tally`.

    With `find_seam`, a text file that is one document comes as several texts, cut at seams.
    """
    for segment in split.segments:
        file = segment.input
        try:
            with open_content(file, options) as content:
                sink = RecordSink(segment, options, tally, with_ids, content.encoding)
                yield from _read(content, sink, find_seam)
        except UnreadableError as error:
            if file.named:
                raise BpeSparkError(printable(f"Cannot read {file.location}: {error}.")) from error
            tally.unread.append((str(file.location), str(error)))
            continue
        if segment.is_whole and sink.counts.records == 0:
            sink.counts.empty = 1
        tally.add_source(file.source, sink.counts)


def _read(
    content: Content, sink: RecordSink, find_seam: CutFinder | None
) -> Iterator[DocumentBatch]:
    # Each reader is imported when needed, since Numba and pyarrow are slow to load.
    match content.format:
        case "jsonl":
            from bpe_spark.corpus.formats.json_lines import read_json_lines

            return read_json_lines(content, sink)
        case "json":
            from bpe_spark.corpus.formats.json_stream import read_json_stream

            return read_json_stream(content, sink)
        case "parquet" | "arrow":
            from bpe_spark.corpus.formats.tables import read_table

            return read_table(content, sink)
        case "text":
            from bpe_spark.corpus.formats.plain_text import read_text

            return read_text(content, sink, find_seam)
        case _:
            from bpe_spark.corpus.formats.delimited import read_delimited

            return read_delimited(content, sink)
