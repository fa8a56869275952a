"""Read a split's documents, inside a task."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from typing import NoReturn

from bpe_spark.errors import as_flag, refusal
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.content import open_content
from bpe_spark.readers.detection import UnreadableError
from bpe_spark.readers.fetching import fetch_ahead, open_segment
from bpe_spark.readers.input_record import UnreadFile
from bpe_spark.readers.lines import CutFinder
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.registry import INPUT_FORMATS
from bpe_spark.readers.sink import RecordSink
from bpe_spark.readers.splits import DocumentDropper, InputFile, InputSplit, Segment, rejects_name
from bpe_spark.readers.stats import ReadStats, Reject
from bpe_spark.storage import Location


def read_split(
    split: InputSplit,
    options: ReadOptions,
    stats: ReadStats,
    work: Location | None = None,
    *,
    find_split_point: CutFinder | None = None,
    columns: Collection[str] = (),
    on_segment: Callable[[RecordSink], object] = id,
) -> Iterator[Batch]:
    """Yield the split's documents in order, and count every record in `stats`.

    Rejects are listed in the folder `work`, so that they never pass through the driver. Without a
    folder, they go to `stats`. With `find_split_point`, a text file that is one document comes as
    several texts. `on_segment` gets each sink ahead of its batches, so that a later step can reject
    documents through it.
    """
    with ExitStack() as stack:
        list_reject: Callable[[Reject], object] = stats.rejects.append
        if work is not None and options.on_error == "skip":
            reject_file = stack.enter_context((work / rejects_name(split.index)).create())
            list_reject = lambda reject: reject_file.write(json.dumps(reject).encode() + b"\n")  # noqa: E731
        dropper = split.dropper(split, options) if split.dropper else None
        if dropper:
            columns = list(dict.fromkeys([*columns, "id"]))
        if dropper or not options.may_stream:
            find_split_point = None
        for segment in split.segments:
            sink = _sink_class(options)(segment, options, list_reject, columns, find_split_point)
            on_segment(sink)
            yield from _read_and_count(sink, dropper, stats)
        if dropper:
            dropper.require_same_documents()


def check_schema(file: InputFile, options: ReadOptions) -> None:
    """Refuse a file whose footer or header lacks a field, or gives it the wrong type."""
    if not (options.reads_fields or options.source_field):
        return

    class FirstRecordError(Exception):
        pass

    def stop(*_: object) -> NoReturn:
        raise FirstRecordError

    # The reader checks the schema first, so it is stopped at the first record.
    no_row_groups = Segment(0, file, file.size, end=0)
    sink = _sink_class(options)(no_row_groups, options, stop)
    vars(sink).update(accept=stop, reject=stop)
    with suppress(UnreadableError, FirstRecordError), open_content(file, options) as content:
        if INPUT_FORMATS[content.format].has_schema:
            next(INPUT_FORMATS[content.format].read(content, sink), None)


def _sink_class(options: ReadOptions) -> type[RecordSink]:
    """Return the class of sink that these options need."""
    if not options.reads_fields:
        return RecordSink
    from bpe_spark.readers.conversation_sink import ConversationSink  # these import Numba
    from bpe_spark.readers.field_sink import FieldSink

    return ConversationSink if options.conversations else FieldSink


def read_segment(sink: RecordSink) -> Iterator[Batch]:
    """Yield the documents of the sink's segment. A file with no records counts as one empty one."""
    segment = sink.segment
    with open_content(segment.input, sink.options, open_segment(segment)) as content:
        fetch_ahead(segment, content)
        sink.encoding = content.encoding
        sink.share_read = lambda: (content.stored.tell() - segment.start) / max(segment.nbytes, 1)
        yield from INPUT_FORMATS[content.format].read(content, sink)
    if segment.is_whole and sink.counts.records == 0 and not segment.input.table:
        sink.counts.empty = 1


def _read_and_count(
    sink: RecordSink, dropper: DocumentDropper | None, stats: ReadStats
) -> Iterator[Batch]:
    """Yield a segment's documents, and then add its counts to `stats`, or list it as unread."""
    segment, file = sink.segment, sink.segment.input
    try:
        batches = read_segment(sink)
        yield from dropper.kept(batches, sink.counts.withdraw) if dropper else batches
    except UnreadableError as error:
        if file.named:
            raise refusal("Cannot read {}: {}.", file.location, error.message) from error
        stats.patterns |= sink.counts.patterns
        stats.unread.append(UnreadFile(str(file.location), error.message.render(as_flag)))
        return
    if segment.end is not None:
        stats.lines[segment.file] = sink.lines
    stats.unread += sink.unread
    stats.add_source(file.source, sink.counts)
