"""Read a split, inside a task."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from typing import NoReturn

import numpy as np
import xxhash

from bpe_spark.corpus.batch import BATCH_BYTES, Batch, joined, texts_of, to_arrow
from bpe_spark.corpus.content import open_content
from bpe_spark.corpus.detection import UnreadableError
from bpe_spark.corpus.keys import keys_of
from bpe_spark.corpus.lines import CutFinder
from bpe_spark.corpus.matching import is_among, numbers_in
from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.registry import INPUT_FORMATS
from bpe_spark.corpus.sink import RecordSink
from bpe_spark.corpus.splits import InputFile, InputSplit, Segment, rejects_name
from bpe_spark.corpus.tally import Counts, Reject, Tally
from bpe_spark.errors import as_flag, refusal
from bpe_spark.storage import Location
from bpe_spark.storage.swap import WORK_FOLDER


def read_split(
    split: InputSplit,
    options: ReadOptions,
    tally: Tally,
    work: Location | None = None,
    *,
    find_seam: CutFinder | None = None,
    columns: Collection[str] = (),
    on_segment: Callable[[RecordSink], object] = id,
) -> Iterator[Batch]:
    """Yield the split's documents in order, and count every record in `tally`.

    Rejects are listed in the folder `work`, and so never pass through the driver; without one, in
    the tally. With `find_seam`, a text file that is one document comes as several texts.
    `on_segment` is given each sink ahead of its batches, for a later step to reject documents to.
    """
    with ExitStack() as stack:
        list_reject: Callable[[Reject], object] = tally.rejects.append
        if work is not None and options.on_error == "skip":
            listed = stack.enter_context((work / rejects_name(split.index)).create())
            list_reject = lambda reject: listed.write(json.dumps(reject).encode() + b"\n")  # noqa: E731
        sieve = _Sieve(split, options)
        if split.keys_checksum:
            columns = list(dict.fromkeys([*columns, "id"]))
        if split.keys_checksum or not options.may_stream:
            find_seam = None
        for segment in split.segments:
            sink = sink_for(options)(segment, options, list_reject, columns, find_seam)
            on_segment(sink)
            yield from _tallied(sink, sieve, tally)
        sieve.require_same_documents()


class _Sieve:
    """Takes out the documents that the split is to leave out, and counts them."""

    def __init__(self, split: InputSplit, options: ReadOptions) -> None:
        self._split, self._has_mask = split, options.has_mask
        self._numbers = [(left_out.reason, numbers_in(left_out)) for left_out in split.left_out]
        self._passed, self._checksum = 0, xxhash.xxh3_128()

    def sifted(self, batches: Iterator[Batch], counts: Counts) -> Iterator[Batch]:
        if not self._split.keys_checksum:
            return batches
        return filter(len, (self._rest(batch, counts) for batch in batches))

    def require_same_documents(self) -> None:
        """Fail the task, and so all that it wrote, unless it read what was hashed."""
        if self._split.keys_checksum not in (None, self._checksum.hexdigest()):
            files = [str(segment.input.location) for segment in self._split.segments]
            raise refusal(
                "{} gave other documents than when it was hashed, so the wrong ones would be left "
                "out. Once the input stays as it is, delete {} in the {output} and run it again.",
                *(files[0] + f" or a file up to {files[-1]}" * bool(files[1:]), WORK_FOLDER),
            )

    def _rest(self, batch: Batch, counts: Counts) -> Batch:
        self._checksum.update(keys_of(batch, self._has_mask).tobytes())
        is_kept = np.ones(len(batch), bool)
        for reason, numbers in self._numbers:
            is_out = is_among(numbers, self._passed, len(batch))
            counts.withdraw(np.diff(texts_of(batch).offsets)[is_out].tolist(), reason)
            is_kept &= ~is_out
        self._passed += len(batch)
        return batch if is_kept.all() else batch.take(to_arrow(np.flatnonzero(is_kept)))


def first_batch(split: InputSplit, options: ReadOptions) -> tuple[Batch | None, float]:
    """About a batch from the split's start, and how many stored bytes that stands for."""
    batches, text_bytes, stored_bytes = list[Batch](), 0, 0.0
    for segment in split.segments:
        sink = sink_for(options)(segment, options, list_reject=lambda _: None)
        with suppress(UnreadableError):
            for batch in read_segment(sink):
                batches.append(batch)
                if (text_bytes := text_bytes + batch["text"].nbytes) >= BATCH_BYTES // 2:
                    stored_bytes += segment.nbytes * min(sink.share_read(), 1)
                    return joined(batches), stored_bytes
        stored_bytes += segment.nbytes
    return joined(batches) if batches else None, stored_bytes


def check_schema(file: InputFile, options: ReadOptions) -> None:
    """Refuse a file whose footer or header lacks a field, or gives it the wrong type."""
    if not (options.reads_fields or options.source_field):
        return

    class FirstRecordError(Exception):
        pass

    def stop(*_: object) -> NoReturn:
        raise FirstRecordError

    sink = sink_for(options)(Segment(0, file, file.size, end=0), options, stop)  # of no row group
    vars(sink).update(accept=stop, reject=stop)
    with suppress(UnreadableError, FirstRecordError), open_content(file, options) as content:
        if INPUT_FORMATS[content.format].has_schema:
            next(INPUT_FORMATS[content.format].read(content, sink), None)


def sink_for(options: ReadOptions) -> type[RecordSink]:
    if not options.reads_fields:
        return RecordSink
    from bpe_spark.corpus.conversation_sink import ConversationSink  # these import Numba
    from bpe_spark.corpus.field_sink import FieldSink

    return ConversationSink if options.conversations else FieldSink


def read_segment(sink: RecordSink) -> Iterator[Batch]:
    segment = sink.segment
    with open_content(segment.input, sink.options) as content:
        sink.encoding = content.encoding
        sink.share_read = lambda: (content.stored.tell() - segment.start) / max(segment.nbytes, 1)
        yield from INPUT_FORMATS[content.format].read(content, sink)
    if segment.is_whole and sink.counts.records == 0 and not segment.input.table:
        sink.counts.empty = 1


def _tallied(sink: RecordSink, sieve: _Sieve, tally: Tally) -> Iterator[Batch]:
    segment, file = sink.segment, sink.segment.input
    try:
        yield from sieve.sifted(read_segment(sink), sink.counts)
    except UnreadableError as error:
        if file.named:
            raise refusal("Cannot read {}: {}.", file.location, error.message) from error
        tally.patterns |= sink.counts.patterns
        tally.unread.append((str(file.location), error.message.render(as_flag)))
        return
    if segment.end is not None:
        tally.lines[segment.file] = sink.lines
    tally.unread += sink.unread
    tally.add_source(file.source, sink.counts)
