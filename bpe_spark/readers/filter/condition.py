"""Evaluate a condition in SQL on records' fields, with DuckDB.

A verdict depends on the record alone: `syntax` allows nothing else in the condition, `inference`
decides from the condition what each field is read as, and `operands` converts each value by itself.
Records whose values come out with the same types go to DuckDB as one query.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from itertools import product
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from bpe_spark.arrays import I64, Array
from bpe_spark.readers.batch import to_numpy
from bpe_spark.readers.filter.columns import Column, holds_text, taken
from bpe_spark.readers.filter.inference import FieldUses, strict_type_check, with_nulls_as_lists
from bpe_spark.readers.filter.operands import Part, ReadAs, read_operand
from bpe_spark.readers.filter.syntax import Database, cause_of, require_allowed

FAILS, MATCHES, UNDECIDED = range(3)
_VERDICT = f"COALESCE(TRY({{}}::INTEGER), {UNDECIDED})"
_QUERIES_KEPT = 256
_AMBIGUOUS = "Could not choose a best candidate"


class _Feed:
    """The rows that a query reads. Swapping them reuses the query, which is slow to build."""

    rows: pa.RecordBatch

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.rows.__arrow_c_stream__()


class Condition:
    """A parsed condition, with the dotted names that it uses in `fields`.

    Bad SQL raises a ValueError that says what is wanted.
    """

    def __init__(self, sql: str) -> None:
        self._feed, self._lock = _Feed(), threading.Lock()
        self._query = lru_cache(_QUERIES_KEPT)(self._new_query)
        self._database = database = Database()
        try:
            tree = database.parse(sql)
        except duckdb.Error as error:
            raise ValueError(f"one condition in SQL ({cause_of(error)})") from None
        require_allowed(tree)
        inferred = FieldUses(database, tree)
        self._uses, self._keys = inferred.uses, inferred.keys
        self.fields = tuple(dict.fromkeys(use.field for use in self._uses))
        if not self.fields:
            raise ValueError("a condition on fields, such as score >= 3")
        self._forms = {  # the forms of the SQL to try, each with its check of types
            database.sql_of(form): database.sql_of(strict_type_check(database, form))
            for form in (tree, with_nulls_as_lists(database, tree))
        }
        if cause := self.type_error({}):
            raise ValueError(f"a condition whose types agree, with a cast if need be ({cause})")

    def type_error(self, types: Mapping[str, pa.DataType]) -> str:
        """Return why it cannot be evaluated on fields of these types, or "". Other fields fit."""
        record = {name: _sample_of(types.get(name, pa.null())) for name in self.fields}
        cause = self.cause(record, is_sample=True)
        return "" if _AMBIGUOUS in cause else cause

    def cause(self, record: Mapping[str, Column], is_sample: bool = False) -> str:
        """Return why it cannot be evaluated on one record, or "". In a sample, only types count."""
        parts = []
        for use in self._uses:
            if not (read := read_operand(record[use.field], use, self._keys)):
                return f"it reads {use.field} as {use.read_as.value}"
            parts += read
        with self._lock:
            self._feed.rows = _batch([part.values for part in parts])
            query = self._query(self._feed.rows.schema, tuple(part.cast for part in parts), "{}")
            try:
                if not (is_sample or isinstance(query, str)):
                    query.to_arrow_table()
            except duckdb.Error as error:
                return cause_of(error)
        return query if isinstance(query, str) else ""

    def verdicts(self, columns: Mapping[str, Column]) -> Array:
        """Return FAILS, MATCHES or UNDECIDED for each record."""
        operands = [read_operand(columns[use.field], use, self._keys) for use in self._uses]
        verdicts = np.full(len(columns[self.fields[0]]), UNDECIDED)
        for rows, parts in _groups_by_type(operands, len(verdicts)):
            batch = _batch([_values_in(part, rows) for part in parts])
            verdicts[rows] = self._evaluate(batch, tuple(part.cast for part in parts))
        return verdicts

    def _evaluate(self, batch: pa.RecordBatch, casts: tuple[str, ...]) -> Array:
        """Run the query. If it fails, halve the batch until the rows at fault stand alone."""
        with self._lock, suppress(duckdb.Error):  # TRY catches most errors, but not all
            self._feed.rows = batch
            if isinstance(query := self._query(batch.schema, casts, _VERDICT), str):
                return np.full(len(batch), UNDECIDED)
            return to_numpy(query.to_arrow_table().column(0).combine_chunks())
        if (half := len(batch) // 2) == 0:
            return np.array([UNDECIDED])
        return np.append(self._evaluate(batch[:half], casts), self._evaluate(batch[half:], casts))

    def _new_query(self, schema: pa.Schema, casts: tuple[str, ...], result: str) -> Any:
        """Return a query of the feed, which has this schema, or else why the types do not fit.

        A null has no type of its own, so it may also stand for a list or for a time.
        """
        as_times = [
            "TIMESTAMPTZ" if use.read_as is ReadAs.GUESS and kind == pa.null() else cast
            for use, kind, cast in zip(self._uses, schema.types, casts, strict=True)
        ]
        cause = ""
        for types, (sql, type_check) in product((casts, as_times), self._forms.items()):
            columns = (f"c{n}::{cast} AS c{n}" if cast else f"c{n}" for n, cast in enumerate(types))
            try:
                rows = self._database.connection.from_arrow(self._feed).project(", ".join(columns))
                rows.project(type_check)
                return rows.project(result.format(f"({sql} IS TRUE)"))
            except duckdb.Error as error:
                cause = cause or cause_of(error)
        return cause


condition_of = cache(Condition)


def _sample_of(kind: pa.DataType) -> Column:
    """Return a column with one value of this type, which fits wherever any such value would."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return [datetime(2000, 1, 1)]
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return [1]
    if pa.types.is_struct(kind):
        return pa.array([{}], kind)
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return pa.array([[None] * getattr(kind, "list_size", 0)], kind)
    return ["" if holds_text(kind) and kind != pa.null() else None]


def _batch(arrays: list[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(arrays, [f"c{number}" for number in range(len(arrays))])


def _values_in(part: Part, rows: I64) -> pa.Array:
    if len(rows) == len(part.rows):
        return part.values
    return taken(part.values, np.searchsorted(part.rows, rows))


def _groups_by_type(operands: list[list[Part]], count: int) -> Iterator[tuple[I64, list[Part]]]:
    """Yield the rows that can be read, in groups that lie in one part of each operand."""
    if all(len(parts) == 1 and len(parts[0].rows) == count for parts in operands):
        yield np.arange(count), [parts[0] for parts in operands]
        return
    numbers = np.full((len(operands), count), -1)  # each row's part, in each operand
    for part_numbers, parts in zip(numbers, operands, strict=True):
        for number, part in enumerate(parts):
            part_numbers[part.rows] = number
    order = np.lexsort(numbers)
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[:, order]).any(0)) + 1):
        if (chosen := numbers[:, rows[0]]).min() >= 0:
            yield rows, [parts[number] for parts, number in zip(operands, chosen, strict=True)]
