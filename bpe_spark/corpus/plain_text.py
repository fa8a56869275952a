"""Read a text file: as one document, a document a line, or documents between separators."""

import re
from collections.abc import Iterator

import numpy as np

from bpe_spark.arrays import I64, Texts, offsets_of, padded
from bpe_spark.corpus.batch import BATCH_BYTES, DocumentBatch
from bpe_spark.corpus.blocks import (
    CUT_CONTEXT,
    NEWLINE,
    Block,
    CutFinder,
    after_newline,
    line_blocks,
    narrow,
)
from bpe_spark.corpus.content import Content, open_content
from bpe_spark.corpus.ledger import Ledger, Record, first_invalid_byte
from bpe_spark.corpus.utf8 import next_invalid_text

_RETURN = ord("\r")
_BLANK_LINES = re.compile(rb"\n(?:[ \t]*+\r?\n)++")
_LEADING_BLANK_LINES = re.compile(rb"(?:[ \t]*+\r?(?:\n|\Z))*")
# How far back a search goes on from, in case a separator lay across the end of a read.
_BLANK_LINE_BYTES = 1 << 12


def read_text(
    content: Content, ledger: Ledger, find_seam: CutFinder | None
) -> Iterator[DocumentBatch]:
    if ledger.options.split_on == "line":
        return _read_lines(narrow(content, ledger, after_newline), ledger)
    if ledger.options.split_on:
        return ledger.accept_each(_separated_records(content, ledger, ledger.options.split_on))
    if find_seam:
        return _stream_document(narrow(content, ledger, find_seam), ledger, find_seam)
    if not ledger.segment.is_whole:
        raise ValueError("A plan with seams must be read with find_seam.")
    return _read_document(content, ledger)


def _read_document(content: Content, ledger: Ledger) -> Iterator[DocumentBatch]:
    limit = ledger.options.max_document_bytes
    if content.is_plain and ledger.segment.nbytes - content.offset > limit:
        ledger.reject_too_long(1)
        return
    data = bytearray()
    while len(data) <= limit and (chunk := content.stream.read(BATCH_BYTES)):
        data += chunk
    if len(data) > limit:
        ledger.reject_too_long(1)
    elif texts := _checked(data, 1, content.offset, ledger):
        del data
        yield from ledger.accept(texts, np.ones(1, np.int64))


def _stream_document(
    content: Content, ledger: Ledger, find_seam: CutFinder
) -> Iterator[DocumentBatch]:
    is_one_read = content.is_plain and ledger.segment.nbytes < BATCH_BYTES
    if ledger.options.on_error == "skip" and not is_one_read:
        # What has been yielded cannot be taken back, so look for faults first.
        with open_content(ledger.segment.input, ledger.options) as again:
            for _ in _stretches(again, ledger, find_seam):
                pass
        if ledger.counts.rejected:
            return
    for texts in _stretches(content, ledger, find_seam):
        yield ledger.batch(texts, np.ones(1, np.int64))
    if ledger.segment.start == 0 and ledger.counts.text_bytes:
        ledger.counts.documents += 1


def _stretches(content: Content, ledger: Ledger, find_seam: CutFinder) -> Iterator[Texts]:
    """The document from seam to seam, up to any fault."""
    held = bytearray()
    line, offset = 1, content.offset
    while True:
        chunk = content.stream.read(BATCH_BYTES)
        is_last = len(chunk) < BATCH_BYTES
        seam = len(chunk) if is_last else _late_seam(chunk, find_seam)
        held += memoryview(chunk)[:seam]
        if len(held) > max(ledger.options.max_document_bytes, 2 * BATCH_BYTES):
            ledger.reject_too_long(line)
            return
        if seam is None:
            continue
        if not held or not (texts := _checked(held, line, offset, ledger)):
            return
        yield texts
        if is_last:
            return
        line += int(np.count_nonzero(texts.data[: texts.nbytes] == NEWLINE))
        held, offset = bytearray(chunk[seam:]), offset + len(held)


def _late_seam(chunk: bytes, find_seam: CutFinder) -> int | None:
    for start in (max(len(chunk) - 1024, CUT_CONTEXT), CUT_CONTEXT):
        seam = find_seam(chunk, start)
        if seam is not None and seam <= len(chunk) - CUT_CONTEXT:
            return seam
    return None


def _checked(data: bytearray, line: int, offset: int, ledger: Ledger) -> Texts | None:
    """One text, or a reject on the line of its first invalid byte."""
    texts = Texts(padded(data), offsets_of([len(data)]))
    if next_invalid_text(texts.data, texts.offsets, 0) < 0:
        return texts
    position = first_invalid_byte(bytes(data)) or 0
    ledger.reject(line + data.count(b"\n", 0, position), ledger.undecodable(offset + position))
    return None


def _read_lines(content: Content, ledger: Ledger) -> Iterator[DocumentBatch]:
    passed = 0
    for block in line_blocks(content, ledger.options.max_document_bytes, ledger.segment.nbytes):
        if block.size == 0:
            passed += 1
            ledger.reject_too_long(passed)
            continue
        texts, starts = _cut_lines(block)
        lines = np.arange(passed + 1, passed + 1 + len(texts))
        passed += len(texts)
        if next_invalid_text(texts.data, texts.offsets, 0) < 0:
            yield from ledger.accept(texts, lines)
            continue
        yield from ledger.accept_each(
            Record(text, line)
            for text, line, start in zip(texts.to_list(), lines.tolist(), starts, strict=True)
            if ledger.is_decodable(text, line, block.offset + int(start))
        )
    ledger.note_lines(passed)


def _cut_lines(block: Block) -> tuple[Texts, I64]:
    """The lines without their endings, and where each began."""
    data = block.data[: block.size]
    kept = data != NEWLINE
    ends = np.flatnonzero(~kept)
    starts = np.append(0, ends[:-1] + 1)
    has_return = data[ends - 1] == _RETURN
    kept[ends[has_return] - 1] = False
    return Texts(padded(data[kept]), offsets_of(ends - starts - has_return)), starts


def _separated_records(content: Content, ledger: Ledger, split_on: str) -> Iterator[Record]:
    by_blank_lines = split_on == "blank-line"
    separator = _BLANK_LINES if by_blank_lines else re.compile(re.escape(split_on.encode()))
    overlap = _BLANK_LINE_BYTES if by_blank_lines else len(split_on.encode())
    for text, line, offset in _between(content, ledger, separator, overlap):
        if by_blank_lines and (blank := _LEADING_BLANK_LINES.match(text)):
            line, offset = line + blank[0].count(b"\n"), offset + blank.end()
            text = text[blank.end() :].removesuffix(b"\n").removesuffix(b"\r")
            if not text:
                continue
        if ledger.is_decodable(text, line, offset):
            yield Record(text, line)


def _between(
    content: Content, ledger: Ledger, separator: re.Pattern[bytes], overlap: int
) -> Iterator[tuple[bytes, int, int]]:
    """Each text between separators, with its line and offset. One that is too long is rejected."""
    held = bytearray()
    line, offset, dropping = 1, content.offset, False
    while chunk := content.stream.read(BATCH_BYTES):
        searched, start = max(len(held) - overlap, 0), 0
        held += chunk
        for first, last in [match.span() for match in separator.finditer(held, searched)]:
            if not dropping:
                yield bytes(held[start:first]), line, offset + start
            line, start, dropping = line + held.count(b"\n", start, last), last, False
        surplus = len(held) - overlap - start
        if surplus > (0 if dropping else ledger.options.max_document_bytes):
            if not dropping:
                ledger.reject_too_long(line)
            line += held.count(b"\n", start, start + surplus)
            start, dropping = start + surplus, True
        del held[:start]
        offset += start
    if held and not dropping:
        yield bytes(held), line, offset
