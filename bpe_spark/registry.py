"""Tables of the things that come in kinds: formats, patterns, models and pair tables."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any, NoReturn, TypeVar

from bpe_spark.errors import refusal

Entry = TypeVar("Entry")
_resolve = cache(resolve_name)


class Registry(dict[str, Entry]):
    """A dict that refuses an unknown name with a message that lists the known ones."""

    def __init__(self, what: str, entries: dict[str, Entry]) -> None:
        super().__init__(entries)
        self._what = what

    def __missing__(self, name: str) -> NoReturn:
        raise refusal("There is no {} {!r}. Choose from {}.", self._what, name, ", ".join(self))


def deferred(path: str, *first: Any) -> Callable[..., Any]:
    """Return a stand-in that imports `module:name` only when called, to keep `--help` quick.

    `first` are passed ahead of the call's arguments.
    """
    return lambda *rest: _resolve(f"bpe_spark.{path}")(*first, *rest)
