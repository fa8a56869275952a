r"""Read CSV and TSV. The header names the columns, and shows which delimiter the file uses.

Quotes follow RFC 4180, unless the user names another format. Spark's CSV has \" and \\ inside
quotes, while outside them \ is itself. Python's `csv` takes an escape character everywhere or
nowhere, so `_SparkQuoting` rewrites such lines for it:

    1,"a \"b\" c",C:\dir    becomes    1,"a ""b"" c",C:\dir
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from bpe_spark.errors import BpeSparkError, Message, named
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.content import Content
from bpe_spark.readers.detection import DELIMITERS
from bpe_spark.readers.filter.columns import missing_field
from bpe_spark.readers.sink import Record, RecordSink

_HEADER_SEARCH_LINES = 20
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_UNDECODED = re.compile("[\udc80-\udcff]")
_MAX_FIELD = (1 << 31) - 1
_QUOTED = re.compile(r'"((?:[^"\\]++|\\.?)*+)("|\Z)', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')


class _SparkQuoting:
    """Rewrites lines from Spark's quoting, and notes whether Spark could have written them."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self.is_open = False  # whether a quoted cell runs on to the next line
        self.is_possible = True  # whether Spark could have written the lines so far
        self.first_escape = 0  # the first line that RFC 4180 would read differently

    def rewrite(self, line: str, number: int) -> str:
        """Return the file's next line, quoted as RFC 4180 has it."""
        if not self.is_open and '"' not in line:
            return line
        reopening = '"' if self.is_open else ""
        rewritten = _QUOTED.sub(lambda cell: self._cell(cell, number), reopening + line)
        return rewritten[len(reopening) :]

    def _cell(self, cell: re.Match[str], number: int) -> str:
        line, (start, end) = cell.string, cell.span()
        self.is_open = not cell[2]
        neighbours = line[start - 1 : start] + line[end : end + 1]
        if neighbours.strip(self._delimiter + "\r\n"):
            self.is_possible = False
        if "\\" not in cell[1]:
            return cell[0]
        if "\\" in _ESCAPE.sub("", cell[1]):
            self.is_possible = False
        self.first_escape = self.first_escape or number
        return '"' + _ESCAPE.sub(lambda escape: escape[1].replace('"', '""'), cell[1]) + cell[2]


class _Header(NamedTuple):
    """A line that may be the header, and the `csv` dialect that split it into names."""

    line: int
    names: list[str]
    dialect: dict[str, Any]

    @property
    def filled(self) -> int:
        """The number of names that are not empty."""
        return sum(map(bool, self.names))


class _Lines:
    """Iterates over the file's lines, and keeps the place and the lines of the current record.

    An undecodable byte comes as a lone surrogate, and `invalid_at` has the first one's offset.
    """

    def __init__(self, content: Content, sink: RecordSink) -> None:
        self._text = io.TextIOWrapper(content.stream, "utf-8", "surrogateescape", newline="")
        self._sink, self._offset = sink, content.offset
        self.count = self.record_start = self.record_bytes = 0
        self.record: list[str] = []
        self.invalid_at: int | None = None
        self.head = list(islice(self._read(), _HEADER_SEARCH_LINES))

    def __iter__(self) -> Iterator[str]:
        for line in chain(self.head, self._read()):
            size = len(line) if line.isascii() else self._measure(line)
            self.count, self._offset = self.count + 1, self._offset + size
            self.record_bytes += size
            self.record.append(line)
            if self.record_bytes > self._sink.options.max_document_bytes:
                cause = Message("a closing quote is missing, or {}", self._sink.too_long())
                raise self._sink.failure(self.record_start, cause)
            # Files joined with `cat` bring their byte order marks along.
            yield line.removeprefix("\ufeff") if self._repeats_header(line) else line

    def start_record(self) -> int:
        self.record_start, self.record_bytes, self.invalid_at = self.count + 1, 0, None
        self.record.clear()
        return self.record_start

    def _read(self) -> Iterator[str]:
        limit = self._sink.options.max_document_bytes
        return iter(lambda: self._text.readline(limit + 1), "")

    def _repeats_header(self, line: str) -> bool:
        return line[0] == "\ufeff" and self.count == self.record_start and line[1:] in self.head

    def _measure(self, line: str) -> int:
        """Return a line's size in bytes, and note where it has an undecodable one."""
        try:
            return len(line.encode())
        except UnicodeEncodeError as error:
            if self.invalid_at is None:
                self.invalid_at = self._offset + len(line[: error.start].encode())
            return len(line.encode(errors="surrogateescape"))


class _Quoting:
    """Applies the quoting that the user named, or refuses a file that can be read in two ways."""

    def __init__(self, lines: _Lines, header: _Header, sink: RecordSink) -> None:
        self._lines, self._header, self._sink = lines, header, sink
        self._spark = _SparkQuoting(header.dialect["delimiter"])
        self._input_format = sink.options.input_format
        self.has_tabs = header.dialect["delimiter"] == "\t"

    def rewritten(self, source: Iterator[str]) -> Iterator[str]:
        for line in source:
            if self._input_format == "spark-csv":
                line = self._spark.rewrite(line, self._lines.count)
            elif self._input_format is None and self._spark.is_possible:
                self._spark.rewrite(line, self._lines.count)
            yield line

    def refuse_backslashes(self, has_ended: bool = False) -> None:
        """Refuse a file whose backslashes may be Spark's escapes.

        Call it at a bad row or at the end, since until then a line may still rule Spark out.
        """
        spark = self._spark
        is_possible = spark.is_possible and not (has_ended and spark.is_open)
        if self._input_format is None and spark.first_escape and is_possible:
            problem = "a backslash inside quotes may be an escape, as Spark writes them"
            raise self._ambiguous(spark.first_escape, problem, "spark-csv")

    def refuse_swallowed_rows(self) -> None:
        """Refuse a quoted cell whose lines all look like rows of a TSV.

        A TSV is often written with no quoting, so a text may just happen to open with a quote.
        """
        record, tabs = self._lines.record, len(self._header.names) - 1
        if self._input_format or not self.has_tabs or any('""' in line for line in record):
            return
        if all(line.count("\t") == tabs for line in record if line.strip("\r\n")):
            problem = (
                f"a quote runs on to line {self._lines.count}, "
                "but it may be an ordinary character, and each of those lines a row"
            )
            raise self._ambiguous(self._lines.record_start, problem, "unquoted-tsv")

    def _ambiguous(self, line: int, problem: str, other_format: str) -> BpeSparkError:
        """Return an error that asks the user to choose between two formats."""
        standard = named("input_format", "tsv" if self.has_tabs else "csv")
        remedy = Message("If so, use {}; if not, {}", named("input_format", other_format), standard)
        return self._sink.failure(line, Message("{}. {}", problem, remedy))


def read_delimited(content: Content, sink: RecordSink) -> Iterator[Batch]:
    csv.field_size_limit(_MAX_FIELD)
    lines, sink.has_blank_nulls = _Lines(content, sink), True
    header = _find_header(lines.head, content.format, sink)
    return sink.accept_each(_records(lines, header, sink) if header else [])


def _records(lines: _Lines, header: _Header, sink: RecordSink) -> Iterator[Record]:
    """Check the header's names, and yield a record for each row that fits them."""
    options, names = sink.options, header.names
    text_column = _column_index(names, sink.main_field)
    for field in sink.required_fields:
        if _column_index(names, field.name) is None:
            raise sink.failure(header.line, missing_field(field.name, names, field.option))
    watched = {name: names.index(name) for name in options.watched(names)}
    columns = [_column_index(names, field.name) for field in sink.fields]
    if text_column is None or names.count(names[text_column]) > 1:
        raise sink.failure(header.line, f"two fields are named {sink.main_field!r}. Rename one")
    width = max(column for column, name in enumerate(names) if name.strip()) + 1
    quoting, first_width, carried = _Quoting(lines, header, sink), 0, len(sink.carried_fields)
    for line, row in _rows(lines, header, quoting, sink):
        # Some writers end every row with a delimiter. If only some rows have it, it is text.
        first_width = first_width or len(row)
        splits_text = text_column == width - 1 and len(names) < len(row) != first_width
        if lines.invalid_at is not None:
            sink.reject(line, sink.undecodable(lines.invalid_at))
        elif not any(row):
            sink.counts.empty += 1
        elif len(row) < width or any(row[width:]) or splits_text:
            quoting.refuse_backslashes()
            sink.reject(
                line,
                f"the row has {len(row)} fields and the header names {width}. "
                f"Quote any text that holds {header.dialect['delimiter']!r} or a newline",
            )
        elif row != names or width == 1:  # files joined with `cat` repeat the header
            values: list[Any] = [None if column is None else row[column] for column in columns]
            values[:carried] = [value or None for value in values[:carried]]
            if watched:
                values.append({name: row[column] for name, column in watched.items()})
            if options.reads_fields:
                yield Record(b"", line, values, lines.record_bytes)
            else:
                yield Record(row[text_column].encode(), line, values)


def _rows(
    lines: _Lines, header: _Header, quoting: _Quoting, sink: RecordSink
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows below the header, each with the line that it starts on."""
    source = iter(lines)
    for _ in range(header.line):
        lines.start_record()
        next(source)
    sink.counts.above_header += header.line - 1
    reader = csv.reader(quoting.rewritten(source), strict=True, **header.dialect)
    while True:
        line = lines.start_record()
        try:
            row = next(reader, None)
        except csv.Error as error:
            quoting.refuse_backslashes()
            cause = Message(
                "a quote is out of place or missing ({}). Double each quote inside a text", error
            )
            if quoting.has_tabs:
                cause = Message("{}, or use {input_format:unquoted-tsv}", cause)
            if lines.count > line:
                cause = Message("by line {}, {}", lines.count, cause)
            if lines.count > line or lines.record[0].count('"') % 2:
                raise sink.failure(line, cause) from error  # there is no telling where it ends
            sink.reject(line, cause)
            continue
        if row is None:
            quoting.refuse_backslashes(has_ended=True)
            return
        if lines.count > line:
            quoting.refuse_swallowed_rows()
        if len(row) > 1 or (row and (len(header.names) == 1 or row[0].strip())):
            yield line, row


def _find_header(head: list[str], file_format: str, sink: RecordSink) -> _Header | None:
    """Find the first line that names the text field, or return None if all lines are blank.

    The lines above it must look like a title: narrower than it, or followed by a blank row.
    """
    delimiters = {"tsv": "\t" + DELIMITERS, "unquoted-tsv": "\t"}.get(file_format, DELIMITERS)
    quoting = csv.QUOTE_NONE if file_format == "unquoted-tsv" else csv.QUOTE_MINIMAL
    widest, blank_line = None, 0
    for line, text in enumerate(head, 1):
        if hint := _EXCEL_HINT.fullmatch(text):
            delimiters = hint[1]
        if _is_blank_or_hint(text):
            blank_line = line
            continue
        # Spaces after the header's delimiters are padding, and so are those in the rows.
        dialects: list[dict[str, Any]] = [
            {
                "delimiter": delimiter,
                "quoting": quoting,
                "skipinitialspace": _is_padded(text, delimiter),
            }
            for delimiter in delimiters
        ]
        headers = [
            _Header(line, next(csv.reader([text], **dialect)), dialect) for dialect in dialects
        ]
        headers.sort(key=lambda header: -len(header.names))
        for header in headers:
            is_prose = header.dialect["delimiter"] + " " in text
            may_be_header = widest is None or (
                not is_prose and (header.filled > widest.filled or blank_line == line - 1)
            )
            if may_be_header and _column_index(header.names, sink.main_field) is not None:
                return header
        if widest is None or headers[0].filled > widest.filled:
            widest = headers[0]
    if widest is None:
        return None
    cause = missing_field(sink.main_field, widest.names, sink.options.text_option)
    if any(map(_UNDECODED.search, widest.names)):
        cause = Message("{}. The header is not UTF-8. {}", cause, sink.encoding_remedy)
    raise sink.failure(widest.line, cause)


def _is_padded(header: str, delimiter: str) -> bool:
    return header.count(delimiter) == header.count(delimiter + " ") > 0


def _is_blank_or_hint(line: str) -> bool:
    return not line.strip(DELIMITERS + ' "\r\n') or _EXCEL_HINT.fullmatch(line) is not None


def _column_index(names: list[str], wanted: str) -> int | None:
    """Find a column by its exact name or, failing that, ignoring case and surrounding spaces."""
    if wanted in names:
        return names.index(wanted)
    loose = [name.strip().casefold() for name in names]
    return loose.index(wanted.casefold()) if wanted.casefold() in loose else None
