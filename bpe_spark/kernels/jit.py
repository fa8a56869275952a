"""The decorators that compile kernels, and the folder that caches their machine code.

Kernels run without Numba's runtime. They cannot allocate or return an array, and in exchange pay
no reference counting when they pass one around. Python allocates; a kernel that runs out of room
says so and is called again. State travels as a NamedTuple of arrays.
"""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import llvmlite.binding
import numpy as np

from bpe_spark.cache import CARRIED, private_folder
from bpe_spark.kernels.numba_private import compile_cached, compile_step, compiler_settings

Function = TypeVar("Function", bound=Callable[..., Any])

# The formatter gives the package's imports these two shapes.
_IMPORT = re.compile(r"^from (bpe_spark[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function, *, nogil: bool = True) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    key = cache_key(function.__module__)
    folders = private_folder("kernels") / key, CARRIED / key
    return cast(Function, compile_cached(function, *folders, nogil=nogil))


def kernel_with_gil(function: Function) -> Function:
    """Compile a kernel that keeps Python's lock, since it reads objects that may change."""
    return kernel(function, nogil=False)


def inline(function: Function) -> Function:
    """Compile a step of a kernel into its callers. Python cannot call it."""
    return cast(Function, compile_step(function, inlined=True))


def subroutine(function: Function) -> Function:
    """Compile a step that is called, being too large or too rare to copy into its callers."""
    return cast(Function, compile_step(function, inlined=False))


@functools.cache
def cache_key(module: str) -> str:
    """Hash all that a module's machine code depends on.

    Numba looks only at the function's own file, though it freezes the constants and steps that it
    takes from others. A constant does not know where it came from, so imports are read off sources.
    """
    machine = (
        llvmlite.binding.get_host_cpu_name(),
        llvmlite.binding.get_host_cpu_features().flatten(),
    )
    facts = [machine, sys.version, np.__version__, llvmlite.__version__, compiler_settings()]
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imported = _source_and_imports(name)
            pending += imported
    return hashlib.sha256(repr([facts, sorted(sources.items())]).encode()).hexdigest()[:16]


@functools.cache
def _source_and_imports(module: str) -> tuple[str, list[str]]:
    """Return a module's source, and the package's modules that it imports as it loads."""
    spec: Any = find_spec(module)
    source, imported = spec.loader.get_source(module), []
    for origin, names in _IMPORT.findall(source):
        submodules = (f"{origin}.{name}" for name in re.findall(r"\w+", names))
        imported += [origin, *filter(sys.modules.__contains__, submodules)]
    return source, imported
