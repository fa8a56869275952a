"""Infer from a condition what type each field is read as. The file's format has no say in it.

In `score >= 3 and lower(lang) = 'en' and day < '2024-01-01'`, `score` is read as a number, `lang`
as text and `day` as a time. Each becomes a column, so the query is `c0 >= 3 and lower(c1) = …`.
"""

import re
from collections.abc import Mapping
from copy import deepcopy
from decimal import Decimal

import duckdb

from bpe_spark.readers.filter.columns import spelling
from bpe_spark.readers.filter.operands import ReadAs, Use, number_in
from bpe_spark.readers.filter.syntax import Database, Node, children, name_of, nodes, replace_node

_TIME = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d.*)?")
_TYPE_NAMES = {  # DuckDB's names for the types of each
    ReadAs.NUMBER: re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)"),
    ReadAs.TIME: re.compile(r"DATE|TIMESTAMP[\w ]*"),
    ReadAs.TRUTH: re.compile("BOOLEAN"),
    ReadAs.TEXT: re.compile("VARCHAR|JSON|UUID|INTERVAL|TIME"),
    ReadAs.VALUE: re.compile(r".*\]|(STRUCT|MAP).*"),
}
_SAMPLE_TYPES = {
    ReadAs.NUMBER: "BIGINT",
    ReadAs.COMPARED_NUMBER: "BIGINT",
    ReadAs.GUESS: "BIGINT",
    ReadAs.TIME: "TIMESTAMPTZ",
    ReadAs.TRUTH: "BOOLEAN",
    ReadAs.PRESENCE: "BOOLEAN",
}
_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"}
_EQUALITIES |= {"COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"}
_KEY_LOOKUPS = ("STRUCT_EXTRACT", "ARRAY_EXTRACT", "struct_extract")


class FieldUses:
    """Finds each use of a field in a tree, and rewrites it so that column `cN` is `uses[N]`.

    `keys` are the keys that the condition looks up inside lists and objects.
    """

    def __init__(self, database: Database, tree: Node) -> None:
        self._database = database
        self.uses: list[Use] = []
        self.keys: dict[str, None] = {}
        self._mark_fields(tree, frozenset())
        self._visit(tree, ReadAs.TRUTH)
        numbers = (ReadAs.NUMBER, ReadAs.COMPARED_NUMBER)
        numeric = {use.field for use in self.uses if use.read_as in numbers and not use.is_tried}
        # In a field that is read as a number, `is null` also holds for a cell that spells NaN.
        for number, use in enumerate(self.uses):
            if use.read_as is ReadAs.PRESENCE and use.field in numeric:
                self.uses[number] = use._replace(read_as=ReadAs.COMPARED_NUMBER)

    def _mark_fields(self, node: Node, parameters: frozenset[str], is_tried: bool = False) -> None:
        """Give each field's node a `use`, which it has until `_visit` makes it a column."""
        parts = list(children(node))
        if node["class"] == "LAMBDA" and not _is_json_arrow(node):
            names = (part["column_names"] for part in nodes(node["lhs"]) if "column_names" in part)
            parameters |= {name[0] for name in names}
        elif node["class"] == "COLUMN_REF" and node["column_names"][0] in parameters:
            self.keys |= dict.fromkeys(node["column_names"][1:])
        elif node["class"] == "COLUMN_REF":
            node["use"] = Use(".".join(node["column_names"]), ReadAs.VALUE, is_tried)
        elif name_of(node) in _KEY_LOOKUPS and (key := _string(parts[-1])):
            self.keys[key] = None
        is_tried |= bool(node.get("try_cast")) or name_of(node) == "OPERATOR_TRY"
        for part in parts:
            self._mark_fields(part, parameters, is_tried)

    def _visit(self, node: Node, read_as: ReadAs) -> None:
        """Type the fields in an expression whose value is wanted as `read_as`."""
        name, parts = name_of(node), list(children(node))
        if "use" in node:
            use = node.pop("use")._replace(read_as=read_as)
            if use not in self.uses:
                self.uses.append(use)
            node["column_names"] = [f"c{self.uses.index(use)}"]
        elif not _has_untyped_fields(node):
            return
        elif name.startswith("COMPARE_"):
            self._compare(node, parts)
        elif alternatives := _alternatives(node):
            is_ranking = name in ("greatest", "least")
            self._visit_alike(alternatives, ReadAs.GUESS if is_ranking else read_as, is_ranking)
            self._visit_all(parts, ReadAs.TRUTH)  # what is left are the tests of CASE and IF
            # DuckDB would order their terms by speed so far, and skip one that might fail.
            tests = (part for part in parts if not any(part is other for other in alternatives))
            for test in tests:
                replace_node(test, self._database.wrapped("x IS TRUE", test))
        elif node["class"] == "CONJUNCTION" or name == "OPERATOR_NOT":
            self._visit_all(parts, ReadAs.TRUTH)
        elif name in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            self._visit_all(parts, ReadAs.PRESENCE if "use" in parts[0] else ReadAs.VALUE)
        elif node["class"] == "CAST":
            target = self._type_of(node | {"child": self._database.parse("NULL")})
            self._visit_all(parts, _read_as_for(target) or ReadAs.VALUE)
        elif name in ("list_value", "ARRAY_CONSTRUCTOR"):
            self._visit_alike(parts, ReadAs.GUESS)
        elif name in ("hash", "->>", "COLLATE") or name.startswith("json_") or _is_json_arrow(node):
            self._visit_all(parts, ReadAs.TEXT)
        else:
            self._visit_arguments(node, parts)

    def _visit_all(self, parts: list[Node], read_as: ReadAs) -> None:
        for part in parts:
            self._visit(part, read_as)

    def _compare(self, node: Node, operands: list[Node]) -> None:
        """Type the operands of a comparison, so that whole numbers are exact and NaN is null."""
        is_ranking = name_of(node) not in _EQUALITIES
        read_as = self._shared_type(operands, is_ranking)
        fields = [operand for operand in operands if operand["class"] != "CONSTANT"]
        is_plain = all("use" in field for field in fields) and len(fields) == 1
        if read_as is ReadAs.NUMBER and is_plain:
            read_as = ReadAs.COMPARED_NUMBER
        self._visit_all(operands, read_as or (ReadAs.GUESS if is_ranking else ReadAs.GUESS_TEXT))
        for operand in operands:
            literal = operand.get("literal", {})
            if literal.get("kind") == "NUMERIC":
                number = Decimal(literal["text"])
                if abs(number) < 2**127 and number == int(number):  # 1.75e18 would be a float
                    literal.update(kind="INTEGER", text=str(int(number)))
            elif operand["class"] not in ("CONSTANT", "COLUMN_REF") and self._is_float(operand):
                replace_node(operand, self._database.wrapped("nullif(x, 'NaN')", operand))

    def _visit_alike(self, parts: list[Node], default: ReadAs, is_ranking: bool = False) -> None:
        """Type expressions that must agree in type, such as the arguments of COALESCE."""
        self._visit_all(parts, self._shared_type(parts, is_ranking) or default)

    def _shared_type(self, parts: list[Node], is_ranking: bool) -> ReadAs | None:
        """Infer the expressions' common type. Quoted strings count only if nothing else does."""
        leaves = [leaf for part in parts for leaf in _leaves(part) if "use" not in leaf]
        strings = [text for leaf in leaves if (text := _string(leaf)) is not None]
        others = [leaf for leaf in leaves if _string(leaf) is None]
        self._visit_all(others, ReadAs.VALUE)
        read_as = next(filter(None, (_read_as_for(self._type_of(leaf)) for leaf in others)), None)
        if strings and not read_as:
            read_as = ReadAs.TIME if all(map(_TIME.fullmatch, strings)) else ReadAs.TEXT
        # As text, 9 would come after '10', and 2.0 would not equal '2.0'.
        is_unsafe = is_ranking or any(map(_is_misspelled_number, strings))
        return ReadAs.STRING if read_as is ReadAs.TEXT and is_unsafe else read_as

    def _visit_arguments(self, call: Node, arguments: list[Node]) -> None:
        """Read a field as what the function takes there: text, if it takes that."""
        for argument in arguments:
            if not any("use" in leaf for leaf in _leaves(argument)):
                self._visit(argument, ReadAs.VALUE)
        for at, argument in enumerate(arguments):
            if not _has_untyped_fields(argument):
                continue
            read_as = ReadAs.VALUE
            if call["class"] == "FUNCTION" and not self._takes(call, at, "VARCHAR"):
                takes_time = self._takes(call, at, "TIMESTAMPTZ")
                if self._takes(call, at, "BIGINT"):
                    read_as = ReadAs.GUESS if takes_time else ReadAs.NUMBER
                elif takes_time:
                    read_as = ReadAs.TIME
            self._visit(argument, read_as)

    def _takes(self, call: Node, position: int, kind: str) -> bool:
        """Return whether the call accepts this type at `position`, with any for other fields."""
        for other in (kind, "VARCHAR", "BIGINT", "TIMESTAMPTZ"):
            trial, types = deepcopy(call), {}
            for at, argument in enumerate(children(trial)):
                if at == position or _has_untyped_fields(argument) or self._is_guess(argument):
                    replace_node(argument, self._database.parse(f"a{at}"))
                    types[f"a{at}"] = kind if at == position else other
            if self._type_of(trial, types):
                return True
            if len(types) == 1:
                break
        return False

    def _is_guess(self, node: Node) -> bool:
        columns = [[f"c{n}"] for n, use in enumerate(self.uses) if use.read_as is ReadAs.GUESS]
        return node.get("column_names") in columns

    def _is_float(self, node: Node) -> bool:
        return self._type_of(node) in ("FLOAT", "DOUBLE")

    def _type_of(self, node: Node, types: Mapping[str, str] = {}) -> str:
        """Return DuckDB's name for an expression's type, or "" if it cannot tell."""
        known = {
            f"c{number}": _SAMPLE_TYPES.get(use.read_as, "VARCHAR")
            for number, use in enumerate(self.uses)
        }
        nulls = (f"NULL::{kind} AS {name}" for name, kind in {**known, **types}.items())
        columns = ", ".join(["0", *nulls])
        try:
            query = f"SELECT {self._database.sql_of(node)} FROM (SELECT {columns})"
            return str(self._database.connection.sql(query).types[0])
        except duckdb.Error:
            return ""


def strict_type_check(database: Database, tree: Node) -> Node:
    """Return a tree that binds only if no equality compares text with a number.

    DuckDB would cast the text, so that `'2.6' = 3` holds. COALESCE refuses to.
    """
    strict = deepcopy(tree)
    for node in reversed(list(nodes(strict))):
        if name_of(node) in _EQUALITIES:
            check = database.parse("coalesce(a, b) IS NULL")
            check["children"][0]["children"] = list(children(node))
            replace_node(node, check)
    return strict


def with_nulls_as_lists(database: Database, tree: Node) -> Node:
    """Return a tree in which `x[1]` takes a null `x` for a list. DuckDB would take it for text."""
    tree = deepcopy(tree)
    for node in reversed(list(nodes(tree))):
        if name_of(node) == "ARRAY_EXTRACT" and _string(node["children"][1]) is None:
            node["children"][0] = database.wrapped("list_concat(x, [])", node["children"][0])
    return tree


def _alternatives(node: Node) -> list[Node]:
    """Return the parts that an expression chooses its value from, as CASE does, if it has any."""
    name, parts = name_of(node), list(children(node))
    if name == "CASE_EXPR":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if name in ("OPERATOR_COALESCE", "OPERATOR_TRY", "nullif", "greatest", "least"):
        return parts
    return parts[1:] if name == "if" else []


def _leaves(node: Node) -> list[Node]:
    """Return the expressions that may supply this one's value, through any depth of choices."""
    return [leaf for part in _alternatives(node) for leaf in _leaves(part)] or [node]


def _has_untyped_fields(node: Node) -> bool:
    return any("use" in part for part in nodes(node))


def _string(node: Node) -> str | None:
    """Return the text of a string literal, or None for any other node."""
    literal = node.get("literal", {})
    return literal["text"] if literal.get("kind") == "STRING" else None


def _is_json_arrow(node: Node) -> bool:
    """Return whether this is JSON's `x -> 'key'`, which DuckDB parses as a lambda."""
    return bool(node["class"] == "LAMBDA" and node["syntax_type"] == "SINGLE_ARROW") and (
        node["expr"]["class"] == "CONSTANT"
    )


def _is_misspelled_number(text: str) -> bool:
    """Return whether a text is a number that `spelling` would write otherwise, such as `2.0`."""
    try:
        number = number_in(text)
    except ValueError:
        return False
    return number is not None and text not in (spelling(number), "true", "false")


def _read_as_for(kind: str) -> ReadAs | None:
    return next((read_as for read_as, names in _TYPE_NAMES.items() if names.fullmatch(kind)), None)
