"""Machine operations that Numba lacks, in portable LLVM IR.

Every value is an int64, used as 64 bits, because Numba turns a mix of signed and unsigned into a
float. Positions count an array's elements, flattened, and are never negative. Loads and stores
check their bounds under NUMBA_BOUNDSCHECK=1, as Numba's own indexing does.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WINDOW = ir.VectorType(_I8, 64)
_FALSE = ir.Constant(ir.IntType(1), 0)


def _operation(result: Any, arity: int) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """Make an intrinsic of `emit(code, *arguments)`. Integers arrive as int64."""

    def define(emit: Callable[..., Any]) -> Callable[..., int]:
        def typed(*given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                arguments = [
                    _Array(context, builder, kind, value)
                    if isinstance(kind, types.Array)
                    else value
                    for kind, value in zip(signature.args, values, strict=True)
                ]
                value = emit(builder, *arguments)
                return context.get_dummy_value() if result is types.void else value

            kinds = [kind if isinstance(kind, types.Array) else types.int64 for kind in given]
            return result(*kinds), generate

        # Numba reads the number of arguments off the function's signature.
        definition = [
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
            lambda _, a, b, c, d: typed(a, b, c, d),
        ][arity - 1]
        definition.__name__, definition.__doc__ = emit.__name__, emit.__doc__
        compiled: Callable[..., int] = intrinsic(definition)
        return compiled

    return define


class _Array:
    """A contiguous array as the generated code sees it."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder = context, builder
        self._fields = context.make_array(kind)(context, builder, value)
        self.element = context.get_data_type(kind.dtype)
        self.signed = kind.dtype.signed

    def address(self, position: Any) -> Any:
        return self._builder.gep(self._fields.data, [position])

    def pointer(self, position: Any, kind: Any, bits: int) -> Any:
        builder = self._builder
        if config.BOUNDSCHECK:
            last = builder.add(position, _I64(max(bits // self.element.width - 1, 0)))
            for index in (position, last):
                cgutils.do_boundscheck(self._context, builder, index, self._fields.nitems)
        return builder.bitcast(self.address(position), kind.as_pointer())


@_operation(types.int64, 2)
def get(code: Any, array: _Array, position: Any) -> Any:
    """`array[position]`, without the cost of Numba's test for a negative index."""
    value = code.load(array.pointer(position, array.element, 0))
    return (code.sext if array.signed else code.zext)(value, _I64)


@_operation(types.void, 3)
def put(code: Any, array: _Array, position: Any, value: Any) -> None:
    """`array[position] = value`, likewise."""
    code.store(code.trunc(value, array.element), array.pointer(position, array.element, 0))


@_operation(types.int64, 2)
def load64(code: Any, array: _Array, position: Any) -> Any:
    """The eight bytes from an element on, little-endian."""
    return code.load(array.pointer(position, _I64, 64), align=1)


@_operation(types.void, 3)
def store64(code: Any, array: _Array, position: Any, value: Any) -> None:
    """Write eight bytes from an element on, little-endian."""
    code.store(value, array.pointer(position, _I64, 64), align=1)


def _copier(size: int) -> Callable[..., int]:
    block = ir.VectorType(_I8, size)

    def copy(code: Any, target: _Array, to: Any, source: _Array, start: Any) -> None:
        value = code.load(source.pointer(start, block, 8 * size), align=1)
        code.store(value, target.pointer(to, block, 8 * size), align=1)

    return _operation(types.void, 4)(copy)


# copyN(target, to, source, start) moves N bytes at once.
copy16, copy32, copy64 = _copier(16), _copier(32), _copier(64)


@_operation(types.int64, 4)
def range_mask(code: Any, data: _Array, position: Any, low: Any, high: Any) -> Any:
    """Bit i tells whether `low <= data[position + i] <= high`, for 64 bytes at once."""

    def spread(value: Any) -> Any:
        lane = code.insert_element(_WINDOW(ir.Undefined), code.trunc(value, _I8), _I32(0))
        return code.shuffle_vector(lane, lane, ir.VectorType(_I32, 64)(None))

    window = code.load(data.pointer(position, _WINDOW, 512), align=1)
    inside = code.icmp_unsigned("<=", code.sub(window, spread(low)), spread(code.sub(high, low)))
    return code.bitcast(inside, _I64)


@_operation(types.void, 2)
def prefetch(code: Any, array: _Array, position: Any) -> None:
    """Start loading an element into the cache. Any position is safe."""
    address = code.bitcast(array.address(position), _I8.as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(code.module, kind, "llvm.prefetch.p0")
    code.call(function, [address, _I32(0), _I32(3), _I32(1)])


@_operation(types.int64, 2)
def shift_right(code: Any, bits: Any, distance: Any) -> Any:
    """Shift zeros in from the top, by 0 to 63."""
    return code.lshr(bits, distance)


@_operation(types.int64, 2)
def wrapping_add(code: Any, left: Any, right: Any) -> Any:
    """Add modulo 2**64. Numba's own `+` lets LLVM assume that nothing overflows."""
    return code.add(left, right)


@_operation(types.int64, 1)
def trailing_zeros(code: Any, bits: Any) -> Any:
    """The index of the lowest set bit, or 64."""
    return code.cttz(bits, _FALSE)


@_operation(types.int64, 1)
def leading_zeros(code: Any, bits: Any) -> Any:
    """The number of clear bits above the highest set one, or 64."""
    return code.ctlz(bits, _FALSE)


@_operation(types.int64, 1)
def count_bits(code: Any, bits: Any) -> Any:
    """The number of set bits."""
    return code.ctpop(bits)


@_operation(types.int64, 1)
def clear_lowest_bit(code: Any, bits: Any) -> Any:
    """The same bits without the lowest that is set."""
    return code.and_(bits, code.sub(bits, _I64(1)))


@_operation(types.int64, 1)
def low_bits(code: Any, count: Any) -> Any:
    """A mask of the lowest `count` bits: none up to 0, all from 64."""
    count = code.select(code.icmp_signed("<", count, _I64(0)), _I64(0), count)
    mask = code.not_(code.shl(_I64(-1), code.and_(count, _I64(63))))
    return code.select(code.icmp_signed(">", count, _I64(63)), _I64(-1), mask)


@_operation(types.int64, 2)
def fold_multiply(code: Any, left: Any, right: Any) -> Any:
    """The two halves of the 128-bit product, xor-ed: a one-step hash mixer."""
    wide = ir.IntType(128)
    product = code.mul(code.zext(left, wide), code.zext(right, wide))
    return code.xor(code.trunc(product, _I64), code.trunc(code.lshr(product, wide(64)), _I64))
