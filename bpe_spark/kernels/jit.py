"""The decorators that compile kernels, and the folder that caches their machine code.

Kernels run without Numba's runtime. They cannot allocate or return an array, and in exchange pay
no reference counting when they pass one around. Python allocates; a kernel that runs out of room
says so and is called again. State travels as a NamedTuple of arrays.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from bpe_spark.cache import private_folder

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(private_folder("kernels") / _source_digest(function.__module__))
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def inline(function: Function) -> Function:
    """Compile a step of a kernel into its callers. Python cannot call it."""
    compiler = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compiler(function))


def subroutine(function: Function) -> Function:
    """Like `inline`, for a step that is too large or too rare to copy into its callers."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@functools.cache
def _source_digest(module_name: str) -> str:
    """Hash a module and those that it takes names from.

    Numba looks only at the cached function's own file, so it would keep stale machine code after
    an upgrade that changed an inlined step elsewhere, or when bounds checks are switched on.
    """
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for name in sorted(_imported_modules(module_name, set())):
        digest.update(inspect.getsource(sys.modules[name]).encode())
    return digest.hexdigest()[:16]


def _imported_modules(name: str, found: set[str]) -> set[str]:
    found.add(name)
    for value in list(vars(sys.modules[name]).values()):
        origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        if isinstance(origin, str) and origin.startswith("bpe_spark.") and origin not in found:
            _imported_modules(origin, found)
    return found
