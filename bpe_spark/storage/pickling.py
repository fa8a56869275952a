"""Pickle the records that exist for each of millions of files, at little cost."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from operator import attrgetter
from typing import Any


def fields_as_arguments(record: Any) -> tuple[Any, ...]:
    """Serve as `__reduce__` of a dataclass with slots, whose own looks up its fields each time."""
    kind: type = type(record)
    return kind, _values_getter(kind)(record)


@cache
def _values_getter(kind: Any) -> Callable[[Any], Any]:
    return attrgetter(*(field.name for field in fields(kind)))
