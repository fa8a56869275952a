"""Give a JSON list or object an Arrow type, by that value alone and with few types in all.

An object gets a field for each key that the condition looks up, and one for the JSON of the rest.
With the key `role`, `[{"role": "user", "n": 1}, {"id": 7}]` becomes `[("user", '{"n":1}'),
(None, '{"id":7}')]`, so records that each have their own keys share one type. Where a list's items
differ in type, they become text.
"""

from collections.abc import Collection
from functools import reduce
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from bpe_spark.readers.filter.columns import EXACT_BELOW, spelling

# A shape is the Python type of a scalar, (list, shape), or (dict, ((key, shape), …)).
Shape = Any
_NULL = type(None)
_SCALARS = {_NULL: pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_OTHER_KEYS = "other keys"


def shaped(value: Any, keys: Collection[str]) -> tuple[Shape, Any]:
    """Return the value's shape, and the value in the form that Arrow takes for that shape."""
    shape = _shape(value, keys)
    return shape, _fitted(value, shape)


def arrow_type(shape: Shape) -> pa.DataType:
    if not isinstance(shape, tuple):
        return _SCALARS.get(shape, pa.string())
    if shape[0] is list:
        return pa.list_(arrow_type(shape[1]))
    fields = [(key, arrow_type(field)) for key, field in shape[1]]
    return pa.struct([*fields, (_OTHER_KEYS, pa.string())])


def without_nan(array: pa.Array) -> pa.Array:
    """Return a table's column with a null for each NaN, at any depth."""
    kind = array.type
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(array), None, array)
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = list(map(without_nan, array.flatten()))
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if kind.num_fields == 1 and not pa.types.is_union(kind):  # a list or a map
        buffers, items = array.buffers()[: kind.num_buffers], [without_nan(array.values)]
        return pa.Array.from_buffers(kind, len(array), buffers, -1, array.offset, items)
    return array


def _shape(value: Any, keys: Collection[str]) -> Shape:
    kind = type(value)
    if kind is dict:
        return dict, tuple([(key, _shape(value.get(key), keys)) for key in keys])
    if kind is list:
        shapes = {str if type(item) is str else _shape(item, keys) for item in value}
        return list, reduce(_merged, shapes, _NULL)
    if kind is int:
        return int if -(2**63) <= value < 2**63 else str
    if value != value:
        return _NULL
    return kind if kind in _SCALARS else str


def _merged(first: Shape, second: Shape) -> Shape:
    """Return a shape that holds values of both shapes. Text holds anything."""
    if first == second or _NULL in (first, second):
        return second if first is _NULL else first
    if {first, second} == {int, float}:
        return float
    if isinstance(first, tuple) and isinstance(second, tuple) and first[0] is second[0]:
        if first[0] is list:
            return list, _merged(first[1], second[1])
        pairs = zip(first[1], second[1], strict=True)
        return dict, tuple((key, _merged(a, b)) for (key, a), (_, b) in pairs)
    return str


def _fitted(value: Any, shape: Shape) -> Any:
    """Convert a value to the form that Arrow takes for this shape."""
    if value is None or value != value:
        return None
    if shape is str:
        return spelling(value)
    if shape is float and type(value) is int and abs(value) > EXACT_BELOW:
        raise ValueError("a float would round it")
    if not isinstance(shape, tuple):
        return value
    if shape[0] is list:
        return [_fitted(item, shape[1]) for item in value]
    rest = dict(value)
    fields = [_fitted(rest.pop(key, None), field) for key, field in shape[1]]
    try:
        return *fields, orjson.dumps(rest, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # a huge integer, a lone surrogate, or a type that only tables have
        return *fields, spelling(rest)
