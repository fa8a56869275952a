"""Every use of Numba, much of it private. That is why pyproject.toml bounds its version."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

declare_function = cgutils.get_or_insert_function
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compile_cached(function: Any, folder: Path) -> Any:
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = users_folder


def compile_step(function: Any, *, inlined: bool) -> Any:
    return numba.njit(forceinline=inlined, no_cpython_wrapper=True, **_OPTIONS)(function)


def compiler_settings() -> list[object]:
    """Numba's version, and those of its settings that change the machine code."""
    names = "BOUNDSCHECK OPT CPU_NAME CPU_FEATURES ENABLE_AVX LOOP_VECTORIZE SLP_VECTORIZE"
    return [numba.__version__, *(getattr(numba.config, name) for name in names.split())]


def by_class(steps: dict[type, Any]) -> Callable[..., Any]:
    """A step that is chosen by its first argument's class as the caller compiles."""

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
        def typed(*given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                arguments = [
                    IrArray(context, builder, kind, value)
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
