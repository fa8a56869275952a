"""A condition in SQL on records' fields, which DuckDB parses and evaluates.

Each record is judged by its own values, so no verdict depends on its neighbours. A string that no
schema has typed, such as a CSV's cell, is read as a number or a time if the condition needs one.
"""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from bpe_spark.arrays import Array
from bpe_spark.corpus.batch import to_numpy
from bpe_spark.corpus.records.columns import Column, as_strings, taken

FAILS, MATCHES, UNDECIDED = range(3)
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
}
_CLOCKS = re.compile(r"now|today|(get_)?current_\w+|transaction_timestamp", re.IGNORECASE)
_TYPES = {"VARCHAR": pa.string(), "DOUBLE": pa.float64(), "TIMESTAMPTZ": pa.timestamp("us", "UTC")}
_QUERIES_KEPT = 64
_UNREADABLE = '"a cell that cannot be cast"'
Node = dict[str, Any]  # of DuckDB's syntax tree


class _Feed:
    """What a query reads. Making a query for each batch would cost as much as running it."""

    rows: pa.RecordBatch

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.rows.__arrow_c_stream__()


class Condition:
    """`fields` are the dotted names in it. Raises a ValueError that says what is wanted."""

    def __init__(self, sql: str) -> None:
        self._feed, self._lock = _Feed(), threading.RLock()
        self._query = lru_cache(_QUERIES_KEPT)(self._new_query)
        self._database = duckdb.connect(config=_SETTINGS)
        self._database.execute("SET GLOBAL TimeZone = 'UTC'")
        try:
            duckdb.SQLExpression(sql)
            self._tree = json.loads(self._call("json_serialize_sql", f"SELECT ({sql}\n)"))
        except duckdb.Error as error:
            raise ValueError(f"one condition in SQL ({_cause(error)})") from None
        self.fields = tuple(dict.fromkeys(_join_dotted_names(self._tree)))
        if not self.fields:
            raise ValueError("a condition on fields, such as score >= 3")
        self._sql = self._call("json_deserialize_sql", json.dumps(self._tree)).removeprefix(
            "SELECT"
        )
        if any(_CLOCKS.fullmatch(node.get("function_name", "")) for node in _nodes(self._tree)):
            raise ValueError("a fixed date, so that a rerun keeps the same records")
        if "TRY" in (cause := self._failure({}, f"TRY({self._sql})")):
            raise ValueError("a condition on one record at a time, with nothing random in it")
        if "does not exist" in cause:
            raise ValueError(f"a condition in DuckDB's SQL ({cause})")

    def type_error(self, types: Mapping[str, pa.DataType]) -> str:
        """Why it cannot be evaluated on fields of these types, or nothing."""
        return self._failure(types, f"({self._sql})::BOOLEAN")

    def verdicts(self, columns: Mapping[str, Column]) -> Array:
        """For each record. A table's strings must have been checked."""
        verdicts = np.full(len(columns[self.fields[0]]), UNDECIDED)
        for rows in _of_like_types([columns[name] for name in self.fields]):
            try:
                own = {name: taken(columns[name], rows) for name in self.fields}
                verdicts[rows] = self._evaluate(own)
            except (duckdb.Error, pa.ArrowException, ValueError, OverflowError):
                if len(rows) > 1:  # one record's list or number may fit no type that the rest do
                    for half in np.array_split(rows, 2):
                        own = {name: taken(columns[name], half) for name in self.fields}
                        verdicts[half] = self.verdicts(own)
        return verdicts

    def _evaluate(self, columns: Mapping[str, Column]) -> Any:
        untyped = tuple(
            name for name, own in columns.items() if isinstance(own, list) and type(own[0]) is str
        )
        rows = pa.RecordBatch.from_pydict(
            {
                name: (as_strings if name in untyped else _as_array)(columns[name])
                for name in columns
            }
        )
        with self._lock:
            self._feed.rows = rows
            try:
                verdicts = self._query(rows.schema, untyped).to_arrow_table()
            except duckdb.BinderException:  # it is the types, which all of these share
                return UNDECIDED
        return to_numpy(verdicts.column(0).combine_chunks())

    def _new_query(self, schema: pa.Schema, untyped: tuple[str, ...]) -> Any:
        selected, unreadable = [], ["false"]
        for name in schema.names:
            value = quoted = '"{}"'.format(name.replace('"', '""'))
            if name in untyped:
                value = f"TRY_CAST({quoted} AS {self._types_of_strings[name]})"
                unreadable.append(f"{value} IS NULL")
            selected.append(f"{value} AS {quoted}")
        selected.append(f"{' OR '.join(unreadable)} AS {_UNREADABLE}")
        verdict = f"TRY((({self._sql})::BOOLEAN IS TRUE)::INTEGER)"
        verdict = f"IF({_UNREADABLE}, {UNDECIDED}, COALESCE({verdict}, {UNDECIDED}))"
        return self._database.from_arrow(self._feed).project(", ".join(selected)).project(verdict)

    @cached_property
    def _types_of_strings(self) -> dict[str, str]:
        """`score = 3` would take a string too, but round it first."""
        numeric, types = set(_beside_numbers(self._tree)), {}
        for name in self.fields:
            choices = ["DOUBLE", *_TYPES] if name in numeric else _TYPES
            fitting = (choice for choice in choices if not self.type_error({name: _TYPES[choice]}))
            types[name] = next(fitting, "VARCHAR")
        return types

    def _failure(self, types: Mapping[str, pa.DataType], sql: str) -> str:
        """On one record of nulls. A field with no type fits anywhere."""
        nulls = {name: pa.nulls(1, types.get(name, pa.null())) for name in self.fields}
        try:
            with self._lock:
                rows = pa.RecordBatch.from_pydict(nulls).__arrow_c_stream__()
                self._database.from_arrow(rows).project(sql).to_arrow_table()
        except duckdb.Error as error:
            return _cause(error)
        return ""

    def _call(self, function: str, argument: str) -> str:
        return str(self._database.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])


condition_of = cache(Condition)


def _as_array(column: Column) -> pa.Array:
    if not isinstance(column, list):
        return column
    if len(column) == 1 and type(column[0]) is int and abs(column[0]) >= 2**63:
        return pa.array([float(column[0])])
    return pa.array(column)


def _of_like_types(columns: list[Column]) -> list[Array]:
    """The rows, in groups whose values agree in their types."""
    groups = defaultdict(list)
    types = (map(type, column) for column in columns if isinstance(column, list))
    for row, own in enumerate(zip(*types, strict=True)):
        groups[own].append(row)
    return list(map(np.array, groups.values())) or [np.arange(len(columns[0]))]


def _children(tree: Any) -> Iterator[Node]:
    """The nearest expressions below this part of the tree."""
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from _children(value)


def _nodes(tree: Node) -> Iterator[Node]:
    for child in _children(tree):
        yield child
        yield from _nodes(child)


def _join_dotted_names(tree: Node, parameters: frozenset[str] = frozenset()) -> Iterator[str]:
    """Make `meta.score` the name of one column, as readers give it. Yield each field's name."""
    for node in _children(tree):
        own = parameters
        if node["class"] == "LAMBDA" and node["expr"]["class"] != "CONSTANT":  # not JSON's ->
            own |= set(_join_dotted_names({"parameters": node["lhs"]}))
        if node["class"] == "COLUMN_REF" and node["column_names"][0] not in parameters:
            node["column_names"] = [".".join(node["column_names"])]
            yield node["column_names"][0]
        yield from _join_dotted_names(node, own)


def _beside_numbers(tree: Node) -> Iterator[str]:
    """The fields that stand beside a number, or are ranked against each other."""
    for node in _nodes(tree):
        children = list(_children(node))
        names = [child["column_names"][0] for child in children if "column_names" in child]
        kinds = {child.get("literal", {}).get("kind") for child in children}
        if kinds & {"INTEGER", "NUMERIC"} or ("THAN" in node["type"] and len(names) == 2):
            yield from names


def _cause(error: duckdb.Error) -> str:
    first_line = str(error).partition("\n")[0].partition("Error: ")[2]
    return re.split(r"\. You might| - an explicit", first_line)[0].rstrip(".!")
