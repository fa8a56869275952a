"""One kernel for several kinds of model: a step is chosen by the class of its first argument."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload


def by_class(steps: dict[type, Any]) -> Callable[..., Any]:
    """The choice is made as the caller compiles, and only the chosen step is compiled."""

    def chosen(*arguments: Any) -> Any:
        raise TypeError("Only a kernel can call this step.")

    def register(kind: type, step: Any) -> None:
        def choose(*types: Any) -> Any:
            return step.py_func if types[0].instance_class is kind else None

        overload(chosen, jit_options=step.targetoptions, strict=False)(choose)

    for kind, step in steps.items():
        register(kind, step)
    return chosen
