"""Machine operations that Numba lacks, in portable LLVM IR.

Every value is an int64, used as 64 bits, because Numba turns a mix of signed and unsigned into a
float. Positions count an array's elements, flattened, and are never negative. Loads and stores
check their bounds under NUMBA_BOUNDSCHECK=1, as Numba's own indexing does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from bpe_spark.kernels.numba_private import IrArray, declare_function, operation

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WINDOW = ir.VectorType(_I8, 64)
LOWEST_LANES, NARROWED = 32, 16
_FALSE = ir.Constant(ir.IntType(1), 0)


@operation(2)
def get(code: Any, array: IrArray, position: Any) -> Any:
    """Return `array[position]`, without the cost of Numba's test for a negative index."""
    value = code.load(array.pointer(position, array.element, 0))
    return (code.sext if array.signed else code.zext)(value, _I64)


@operation(3, returns=False)
def put(code: Any, array: IrArray, position: Any, value: Any) -> None:
    """Set `array[position] = value`, without Numba's test for a negative index."""
    code.store(code.trunc(value, array.element), array.pointer(position, array.element, 0))


@operation(2)
def load16(code: Any, array: IrArray, position: Any) -> Any:
    """Load two bytes from an element on, little-endian."""
    return code.zext(code.load(array.pointer(position, ir.IntType(16), 16), align=1), _I64)


@operation(2)
def load64(code: Any, array: IrArray, position: Any) -> Any:
    """Load eight bytes from an element on, little-endian."""
    return code.load(array.pointer(position, _I64, 64), align=1)


@operation(3, returns=False)
def store64(code: Any, array: IrArray, position: Any, value: Any) -> None:
    """Write eight bytes from an element on, little-endian."""
    code.store(value, array.pointer(position, _I64, 64), align=1)


def _copier(size: int) -> Callable[..., int]:
    block = ir.VectorType(_I8, size)

    def copy(code: Any, target: IrArray, to: Any, source: IrArray, start: Any) -> None:
        value = code.load(source.pointer(start, block, 8 * size), align=1)
        code.store(value, target.pointer(to, block, 8 * size), align=1)

    return operation(4, returns=False)(copy)


# copyN(target, to, source, start) moves N bytes at once.
copy16, copy32, copy64 = _copier(16), _copier(32), _copier(64)


@operation(4, returns=False)
def move(code: Any, array: IrArray, to: Any, start: Any, count: Any) -> None:
    """Copy `count` elements within an array. The two ranges may overlap."""
    target, source = (code.bitcast(array.address(at), _I8.as_pointer()) for at in (to, start))
    function = code.module.declare_intrinsic("llvm.memmove", [target.type, source.type, _I64])
    code.call(function, [target, source, code.mul(count, _I64(array.element.width // 8)), _FALSE])


@operation(4)
def narrow(code: Any, target: IrArray, to: Any, source: IrArray, start: Any) -> Any:
    """Copy the low bytes of NARROWED elements. Return 1 if all the elements are ASCII, else 0."""
    wide, row = ir.VectorType(source.element, NARROWED), ir.VectorType(_I8, NARROWED)
    values = code.load(source.pointer(start, wide, source.element.width * NARROWED), align=1)
    code.store(code.trunc(values, row), target.pointer(to, row, 8 * NARROWED), align=1)
    beyond = code.icmp_unsigned(">", values, wide([0x7F] * NARROWED))
    bits = code.bitcast(beyond, ir.IntType(NARROWED))
    return code.zext(code.icmp_unsigned("==", bits, bits.type(0)), _I64)


def _spread(code: Any, row: Any, value: Any) -> Any:
    """Build a vector of the type `row` with `value` in every lane."""
    lane = code.insert_element(row(ir.Undefined), code.trunc(value, row.element), _I32(0))
    return code.shuffle_vector(lane, lane, ir.VectorType(_I32, row.count)(None))


@operation(4)
def range_mask(code: Any, data: IrArray, position: Any, low: Any, high: Any) -> Any:
    """Return a mask over 64 bytes, with bit i set if `low <= data[position + i] <= high`."""
    spread = partial(_spread, code, _WINDOW)
    window = code.load(data.pointer(position, _WINDOW, 512), align=1)
    inside = code.icmp_unsigned("<=", code.sub(window, spread(low)), spread(code.sub(high, low)))
    return code.bitcast(inside, _I64)


@operation(2)
def repeat_mask(code: Any, values: IrArray, position: Any) -> Any:
    """Return a mask over 64 elements, with bit i set if `values[position + i]` equals the next."""
    row, bits = ir.VectorType(values.element, 64), 64 * values.element.width
    places = position, code.add(position, _I64(1))
    these, following = (code.load(values.pointer(at, row, bits), align=1) for at in places)
    return code.bitcast(code.icmp_unsigned("==", these, following), _I64)


@operation(3)
def lowest_lane(code: Any, values: IrArray, position: Any, count: Any) -> Any:
    """Return the least `32 * values[position + i] + i`, for i below `count` and below 32.

    That gives both the least of the int32 values and its index.
    """
    row = ir.VectorType(_I32, LOWEST_LANES)
    lanes = row(list(range(LOWEST_LANES)))
    inside = code.icmp_signed("<", lanes, _spread(code, row, count))
    loaded = code.load(values.pointer(position, row, 32 * LOWEST_LANES), align=4)
    marked = code.or_(code.mul(loaded, row([LOWEST_LANES] * LOWEST_LANES)), lanes)
    name = f"llvm.vector.reduce.umin.v{LOWEST_LANES}i32"
    least = declare_function(code.module, ir.FunctionType(_I32, [row]), name)
    return code.zext(
        code.call(least, [code.select(inside, marked, row([-1] * LOWEST_LANES))]), _I64
    )


@operation(2, returns=False)
def prefetch(code: Any, array: IrArray, position: Any) -> None:
    """Start loading an element into the cache. Any position is safe."""
    address = code.bitcast(array.address(position), _I8.as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    function = declare_function(code.module, kind, "llvm.prefetch.p0")
    code.call(function, [address, _I32(0), _I32(3), _I32(1)])


@operation(3)
def choose(code: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select one of two values without a branch, which the processor would mispredict."""
    chosen = code.select(code.icmp_unsigned("!=", condition, _I64(0)), if_true, if_false)
    chosen.set_metadata("unpredictable", code.module.add_metadata([]))
    return chosen


@operation(2)
def shift_right(code: Any, bits: Any, distance: Any) -> Any:
    """Shift zeros in from the top, by 0 to 63."""
    return code.lshr(bits, distance)


@operation(2)
def wrapping_add(code: Any, left: Any, right: Any) -> Any:
    """Add modulo 2**64. Numba's own `+` lets LLVM assume that nothing overflows."""
    return code.add(left, right)


@operation(1)
def trailing_zeros(code: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, or 64."""
    return code.cttz(bits, _FALSE)


@operation(1)
def leading_zeros(code: Any, bits: Any) -> Any:
    """Count the clear bits above the highest set one. Zero has 64."""
    return code.ctlz(bits, _FALSE)


@operation(1)
def count_bits(code: Any, bits: Any) -> Any:
    """Count the set bits."""
    return code.ctpop(bits)


@operation(1)
def clear_lowest_bit(code: Any, bits: Any) -> Any:
    """Clear the lowest set bit."""
    return code.and_(bits, code.sub(bits, _I64(1)))


@operation(1)
def low_bits(code: Any, count: Any) -> Any:
    """Return a mask of the lowest `count` bits. `count` is clamped to the range 0 to 64."""
    count = code.select(code.icmp_signed("<", count, _I64(0)), _I64(0), count)
    mask = code.not_(code.shl(_I64(-1), code.and_(count, _I64(63))))
    return code.select(code.icmp_signed(">", count, _I64(63)), _I64(-1), mask)


@operation(2)
def fold_multiply(code: Any, left: Any, right: Any) -> Any:
    """Multiply to 128 bits and xor the two halves, which mixes a hash in one step."""
    wide = ir.IntType(128)
    product = code.mul(code.zext(left, wide), code.zext(right, wide))
    return code.xor(code.trunc(product, _I64), code.trunc(code.lshr(product, wide(64)), _I64))
