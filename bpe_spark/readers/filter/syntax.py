"""Parse a condition into DuckDB's syntax tree, and check what it may contain."""

import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb

Node = dict[str, Any]

# These give results that depend on their arguments alone. DuckDB's marks do not settle that:
# it calls `age(x)` consistent, though that reads the clock, and it does not mark macros. So a
# function is added only once it is checked, and a test holds this list to the marks as well.
_FUNCTIONS = """
    + - * / // % ** ^ & | ~ << >> || && @> <@ ^@ ~~ !~~ ~~* !~~* ~~~ ->> if nullif greatest least

    abs bit_count cbrt ceil ceiling exp floor isfinite isinf isnan ln log log10 log2 mod pi pow
    power round round_even sign sqrt trunc xor

    ascii bit_length char_length character_length chr concat concat_ws contains damerau_levenshtein
    ends_with hamming hash hex ilike_escape instr jaccard jaro_similarity jaro_winkler_similarity
    lcase left len length length_grapheme levenshtein like_escape lower lpad ltrim md5 md5_number
    md5_number_lower md5_number_upper nfc_normalize not_ilike_escape not_like_escape ord
    parse_dirname parse_dirpath parse_filename parse_path position prefix regexp_escape
    regexp_extract regexp_extract_all regexp_full_match regexp_matches regexp_replace
    regexp_split_to_array repeat replace reverse right rpad rtrim sha1 sha256 split split_part
    starts_with str_split str_split_regex string_split string_split_regex string_to_array
    strip_accents strlen strpos substr substring suffix translate trim ucase unicode upper
    url_decode url_encode encode octet_length

    date_add date_diff date_part date_sub date_trunc datediff datepart datesub datetrunc day dayname
    dayofmonth dayofweek dayofyear epoch epoch_ms epoch_us hour isodow isoyear last_day make_date
    make_timestamp minute month monthname quarter second strftime strptime timezone to_days
    to_hours to_microseconds to_milliseconds to_minutes to_months to_seconds to_timestamp to_weeks
    to_years try_strptime week weekday weekofyear year

    array_contains array_has array_has_all array_has_any array_length array_to_string flatten
    list_apply list_avg list_bool_and list_bool_or list_concat list_contains list_count
    list_distinct list_extract list_filter list_first list_has list_has_all list_has_any
    list_intersect list_last list_max list_median list_min list_position list_reduce list_reverse
    list_slice list_sort list_sum list_transform list_unique list_value row struct_extract
    struct_pack

    json_array_length json_contains json_exists json_extract json_extract_string json_keys
    json_type json_valid json_value
"""
FUNCTIONS = frozenset(_FUNCTIONS.split())
_CLASSES = {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"}
_CLASSES |= {"CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "TYPE"}
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "async_threads": 0,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "ieee_floating_point_ops": False,  # with the next, a division by zero is null
    "error_on_division_by_zero": False,
}


class Database:
    """A DuckDB with no files and no threads, whose times are in UTC."""

    def __init__(self) -> None:
        self.connection = duckdb.connect(config=_SETTINGS)
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'")
        self._statement = json.loads(self._call("json_serialize_sql", "SELECT NULL"))

    def parse(self, sql: str) -> Node:
        """Return the syntax tree of one expression."""
        duckdb.SQLExpression(sql)  # refuses what would close the bracket below
        parsed = json.loads(self._call("json_serialize_sql", f"SELECT ({sql}\n)"))
        if parsed["error"]:
            raise duckdb.ParserException(f"Error: {parsed['error_message']}")
        tree: Node = parsed["statements"][0]["node"]["select_list"][0]
        return tree

    def wrapped(self, sql: str, inner: Node) -> Node:
        """Return the tree of `sql`, with `inner` in place of its one column."""
        tree = self.parse(sql)
        replace_node(next(node for node in nodes(tree) if "column_names" in node), inner)
        return tree

    def sql_of(self, tree: Node) -> str:
        """Turn an expression's tree back into SQL."""
        self._statement["statements"][0]["node"]["select_list"] = [tree]
        sql = self._call("json_deserialize_sql", json.dumps(self._statement))
        return f"({sql.removeprefix('SELECT ')})"

    def _call(self, function: str, argument: str) -> str:
        text = argument.replace("'", "''")  # a parameter would import pandas
        return str(self.connection.execute(f"SELECT {function}('{text}')").fetchall()[0][0])


def require_allowed(tree: Node) -> None:
    """Check that a condition depends on one record alone. The ValueError says what is wanted."""
    for node in nodes(tree):
        if node["class"] not in _CLASSES:
            what = node["class"].lower().replace("_", " ")
            raise ValueError(f"a condition on one record at a time, with no {what}")
        if node["class"] == "FUNCTION" and (node["schema"] or name_of(node) not in FUNCTIONS):
            name = ".".join(node["qualified_name"]["path"])
            raise ValueError(
                f"a condition without {name}(), which is not among the functions that are known "
                "to give the same result in a rerun (see docs/filtering.md)"
            )


def name_of(node: Node) -> str:
    """Return a function's name, or else the kind of operator, such as COMPARE_IN."""
    return str(node["function_name"].lower() if node["class"] == "FUNCTION" else node["type"])


def children(tree: Any) -> Iterator[Node]:
    """Yield the nearest expressions below this part of the tree."""
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from children(value)


def nodes(tree: Node) -> Iterator[Node]:
    """Yield an expression and all those below it."""
    yield tree
    for child in children(tree):
        yield from nodes(child)


def replace_node(node: Node, other: Node) -> None:
    node.clear()
    node.update(other)


def cause_of(error: duckdb.Error) -> str:
    """Return the gist of DuckDB's error, without its hints."""
    first_line = str(error).partition("\n")[0].partition("Error: ")[2]
    return re.split(r"\. You might| - an explicit", first_line)[0].rstrip(".!")
