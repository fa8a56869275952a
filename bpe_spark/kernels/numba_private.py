"""Every use of Numba. Much of it is private API, so pyproject.toml bounds Numba's version."""

import fcntl
import pickle
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
import xxhash
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.extending import intrinsic, overload

declare_function = cgutils.get_or_insert_function
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _KernelCache:
    """A kernel's cache on disk, with a checksummed file for each signature.

    It replaces Numba's cache, which fails on a truncated file or a full disk, and whose index two
    processes can mix up. A file that cannot be read or written only costs a compilation. The folder
    is private to this user, and its name covers all that the code depends on.
    """

    def __init__(self, function: Any, folder: Path, bundled: Path) -> None:
        self._bundled = bundled  # a read-only cache that came with the package
        self._stem = folder / f"{function.__module__}.{function.__qualname__}"

    @property
    def cache_path(self) -> str:
        return str(self._stem.parent)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a compiled kernel. Unlike Numba, skip the quarter second of `context.refresh()`."""
        cached = self._file(signature)
        for file in (cached, self._bundled / cached.name):
            with suppress(OSError):
                stored = file.read_bytes()
                if stored[:16] == xxhash.xxh3_128_digest(stored[16:]):
                    return CompileResult._rebuild(context, *pickle.loads(stored[16:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that only this process has
            return
        data, temporary = dumps(result._reduce()), self._stem.with_name(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            try:
                temporary.parent.mkdir(exist_ok=True)
                temporary.write_bytes(xxhash.xxh3_128_digest(data) + data)
                temporary.replace(self._file(signature))
            finally:
                temporary.unlink(missing_ok=True)

    def one_at_a_time(self, compile_: Callable[[Any], Any], signature: Any) -> Any:
        """Compile under a file lock, so that a second process waits and then loads the result."""
        cached = self._file(signature)
        with global_compiler_lock, ExitStack() as stack:
            with suppress(OSError):
                if not (cached.exists() or (self._bundled / cached.name).exists()):
                    cached.parent.mkdir(exist_ok=True)
                    fcntl.flock(
                        stack.enter_context(cached.with_suffix(".lock").open("w")), fcntl.LOCK_EX
                    )
                    stack.callback(cached.with_suffix(".lock").unlink, missing_ok=True)
            return compile_(signature)

    def _file(self, signature: Any) -> Path:
        return Path(f"{self._stem}-{xxhash.xxh3_64_hexdigest(repr(signature).encode())}.kernel")


def compile_cached(function: Any, folder: Path, bundled: Path, *, nogil: bool = True) -> Any:
    """Compile a function on its first call, unless `bundled` or `folder` has its machine code."""
    compiled: Any = numba.njit(**_OPTIONS | {"nogil": nogil})(function)
    compiled._cache = _KernelCache(function, folder, bundled)
    compiled.compile = partial(compiled._cache.one_at_a_time, compiled.compile)
    return compiled


def bind(compiled: Any, *arguments: Any) -> Callable[[], Any]:
    """Fix all of a kernel's arguments, so that a call need not work out their types again.

    For the encoder's tuples of arrays, that takes far longer than encoding a line.
    """
    return partial(compiled.compile(tuple(map(numba.typeof, arguments))), *arguments)


def compile_step(function: Any, *, inlined: bool) -> Any:
    """Compile a step of a kernel once for each type, where Numba would for each constant."""
    step: Any = numba.njit(forceinline=inlined, no_cpython_wrapper=True, **_OPTIONS)(function)
    template = step.get_call_template
    step.get_call_template = lambda args, kwargs: template([*map(types.unliteral, args)], kwargs)
    return step


def compiler_settings() -> list[object]:
    """List Numba's version, and those of its settings that change the machine code."""
    names = "BOUNDSCHECK OPT CPU_NAME CPU_FEATURES ENABLE_AVX LOOP_VECTORIZE SLP_VECTORIZE"
    return [numba.__version__, *(getattr(numba.config, name) for name in names.split())]


def by_class(steps: dict[type, Any]) -> Callable[..., Any]:
    """Return a step that picks one of `steps` at compile time, by its first argument's class."""

    def chosen(*arguments: Any) -> Any:
        raise TypeError("Only a kernel can call this step.")

    def register(kind: type, step: Any) -> None:
        def choose(*types: Any) -> Any:
            return step.py_func if types[0].instance_class is kind else None

        overload(chosen, jit_options=step.targetoptions, strict=False)(choose)

    for kind, step in steps.items():
        register(kind, step)
    return chosen


def operation(
    arity: int, returns: bool = True
) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """Make an intrinsic of `emit(code, *arguments)`. Integers arrive as int64."""
    result = types.int64 if returns else types.void

    def define(emit: Callable[..., Any]) -> Callable[..., int]:
        def typed(*argument_types: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                arguments = [
                    IrArray(context, builder, kind, value)
                    if isinstance(kind, types.Array)
                    else value
                    for kind, value in zip(signature.args, values, strict=True)
                ]
                value = emit(builder, *arguments)
                return context.get_dummy_value() if result is types.void else value

            kinds = [
                kind if isinstance(kind, types.Array) else types.int64 for kind in argument_types
            ]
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


def _string_at(_: Any, address: Any) -> Any:
    """Return the address, number and width of the characters of the `str` with this `id`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        string = builder.inttoptr(values[0], python.pyobj)
        _, start, length, width, *_ = python.string_as_string_size_and_kind(string)
        fields = builder.ptrtoint(start, length.type), length, builder.zext(width, length.type)
        return context.make_tuple(builder, signature.return_type, fields)

    return types.UniTuple(types.int64, 3)(types.int64), generate


def _list_item(_: Any, address: Any, index: Any) -> Any:
    """Return an item of the list with this `id`, or -1 if it is no int64. It needs the GIL."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        item = python.list_getitem(builder.inttoptr(values[0], python.pyobj), values[1])
        number = python.long_as_longlong(item)
        with builder.if_then(builder.icmp_signed("==", number, number.type(-1)), likely=False):
            python.err_clear()
        return number

    return types.int64(types.int64, types.int64), generate


def _array_at(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    """Return an array over memory that the caller keeps alive."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        size = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
        start = builder.inttoptr(values[0], array.data.type)
        context.populate_array(
            array, data=start, shape=[values[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64, dtype), generate


string_at: Callable[[int], tuple[int, int, int]] = intrinsic(_string_at)
list_item: Callable[[int, int], int] = intrinsic(_list_item)
array_at: Callable[[int, int, Any], Any] = intrinsic(_array_at)


class IrArray:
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
        if numba.config.BOUNDSCHECK:
            last = builder.add(position, ir.IntType(64)(max(bits // self.element.width - 1, 0)))
            for index in (position, last):
                cgutils.do_boundscheck(self._context, builder, index, self._fields.nitems)
        return builder.bitcast(self.address(position), kind.as_pointer())
