"""The sink for records that a condition filters, or whose text is made from several fields."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Texts
from bpe_spark.errors import Message, named
from bpe_spark.readers.batch import BATCH_BYTES, Batch
from bpe_spark.readers.filter.columns import (
    Absent,
    Column,
    as_strings,
    holds_text,
    is_lacking,
    is_present,
    not_text,
    python_values,
    rounded_ids,
    spelling,
    taken,
)
from bpe_spark.readers.schemas import type_problem
from bpe_spark.readers.sink import MoreColumns, RecordSink
from bpe_spark.readers.streams import DamagedError
from bpe_spark.readers.template import Strings, fill
from bpe_spark.readers.utf8 import invalid_texts

_VALUE_SHOWN = 60  # characters


class FieldSink(RecordSink):
    """Filters records by `where`, and fills the template with those that match.

    A reader gives it each field's values, and a text only if the format has no fields.
    """

    batch_bytes = 4 * BATCH_BYTES  # a query takes a millisecond, however few its rows

    def check_types(self, types: Mapping[str, pa.DataType]) -> None:
        if problem := type_problem(self.options, types):
            raise DamagedError(problem)

    def accept(self, texts: Texts, lines: I64, values: Sequence[Column] = ()) -> Iterator[Batch]:
        columns = self._columns(texts, values)
        rows = self._matching_rows(columns, lines) if self.options.where else np.arange(len(lines))
        if len(rows):
            texts, rows, more_columns = self.documents(columns, lines, rows)
            carried = [taken(column, rows) for column in values[: len(self.carried_fields)]]
            yield from self.accept_texts(texts, lines[rows], carried, more_columns)

    def _columns(self, texts: Texts, values: Sequence[Column]) -> dict[str, Column]:
        """Return each field's values by name. A folder's name fills in those that are missing."""
        read = {field.name: column for field, column in zip(self.fields, values, strict=False)}
        read = read or {self.main_field: texts.to_arrow()}
        folder_fields, columns = self.segment.input.folder_fields, {}
        for name in (field.name for field in self.options.document_fields):
            column, default = read.get(name, pa.nulls(len(texts))), folder_fields.get(name)
            if default is not None and (isinstance(column, list) or column.null_count):
                column = self._fill_missing(python_values(column), default)
            if name in folder_fields or is_present(column):
                self.counts.fields.add(name)
            columns[name] = column
        return columns

    def _fill_missing(self, values: list[Any], default: str | None) -> list[Any]:
        blank = "" if self.has_blank_nulls else None
        return [default if is_lacking(value) or value == blank else value for value in values]

    def _matching_rows(self, columns: Mapping[str, Column], lines: I64) -> I64:
        """Return the rows that match `where`. Reject those that it cannot be evaluated for."""
        from bpe_spark.readers.filter.condition import FAILS, MATCHES, UNDECIDED

        condition = self.options.condition
        operands = {
            name: self._fill_missing(column, None) if isinstance(column, list) else column
            for name, column in columns.items()
            if name in condition.fields
        }
        verdicts = condition.verdicts(operands)
        for row in np.flatnonzero(verdicts == UNDECIDED).tolist():
            record = {name: operands[name][row : row + 1] for name in condition.fields}
            shown = ", ".join(f"{name} = {_shown(value)}" for name, value in record.items())
            if cause := condition.cause(record):
                shown += f" ({cause})"
            problem = Message(
                "{where} cannot be evaluated for {}. Add a cast to it; "
                "TRY_CAST gives null for a value that does not fit",
                shown,
            )
            self.reject(int(lines[row]), problem)
        self.counts.filtered += int(np.count_nonzero(verdicts == FAILS))
        return np.flatnonzero(verdicts == MATCHES)

    def documents(
        self, columns: Mapping[str, Column], lines: I64, rows: I64
    ) -> tuple[Texts, I64, MoreColumns]:
        """Make the texts of these rows, and reject the rows that can have none.

        Return the texts, the row that each came from, and any more columns for their batch.
        """
        template, causes = self.options.template, dict[int, str | Message]()
        fields = [self._strings(name, columns[name], rows, causes) for name in template.fields]
        is_kept = np.any([field.sizes for field in fields], axis=0)
        self.counts.empty += len(set(np.flatnonzero(~is_kept).tolist()) - causes.keys())
        learned = [at for at, name in enumerate(template.fields) if name in self.options.loss_on]
        if learned:
            has_loss = np.any([fields[at].sizes for at in learned], axis=0)
            for at in np.flatnonzero(is_kept & ~has_loss).tolist():
                causes.setdefault(
                    at,
                    Message("the fields of {loss_on} are empty, so it has nothing to learn from"),
                )
        is_kept[list(causes)] = False
        kept = np.flatnonzero(is_kept)
        filled = fill(template, [field.take(kept) for field in fields])
        if invalid := dict(invalid_texts(filled.texts)):
            for at, error in invalid.items():
                causes[kept[at]] = f"invalid UTF-8 at byte offset {error.start} of the text"
            kept = np.delete(kept, list(invalid))
            filled = fill(template, [field.take(kept) for field in fields])
        for at, cause in sorted(causes.items()):
            self.reject(int(lines[rows[at]]), cause)
        markup_parts = [2 * number for number, text in enumerate(template.markup) if text]
        ranges = {"markup": filled.ranges(markup_parts)} if markup_parts or learned else {}
        if learned:
            ranges["loss"] = filled.learned(learned)
        return filled.texts, rows[kept], ranges

    def _strings(
        self, name: str, column: Column, rows: I64, causes: dict[int, str | Message]
    ) -> Strings:
        """Return a field's text in these rows. A bad value adds a cause, by its index in `rows`."""
        if self.options.is_id_list:
            causes.update(rounded_ids(taken(column, rows)))
        if isinstance(column, list):
            texts = [self._text(name, value) for value in taken(column, rows)]
            for at, text in enumerate(texts):
                if isinstance(text, Message):
                    causes.setdefault(at, text)
            valid = (text if isinstance(text, bytes) else b"" for text in texts)
            return Strings.of(Texts.of(valid).to_arrow())
        column = column if holds_text(column.type) else as_strings(column)
        if column.null_count and self.options.text_template:
            for at in np.flatnonzero(column.is_null().to_numpy(False)[rows]).tolist():
                causes.setdefault(at, self._no_value(name))
        return Strings.of(column.cast(pa.large_binary())).take(rows)

    def _text(self, name: str, value: Any) -> bytes | Message:
        """Return one value as text, or why it cannot be."""
        option, has_template = self.options.text_option, bool(self.options.text_template)
        if type(value) is str:
            return self.encode_text(value)
        if type(value) is Absent:
            return value.problem(name, option)
        if value is None and not has_template:
            return b""
        if type(value) in (list, dict) or not has_template:
            return not_text(name, value, option)
        text = spelling(value)
        return self._no_value(name) if text is None else text.encode()

    def _no_value(self, name: str) -> Message:
        option = named(self.options.text_option)
        return Message("it has no value for the field {!r}, which {} needs", name, option)


def _shown(one_row: Column) -> str:
    """Return the value of a column of one row, shortened for a message."""
    (value,) = python_values(one_row)
    return "null" if value is None else repr(value)[:_VALUE_SHOWN]
