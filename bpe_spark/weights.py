"""Check options that have a value for each source: in order, as `3`, or named, as `en=3`."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from bpe_spark.errors import named, refusal

_NAMES_SHOWN = 10


def a_weight(
    least: float,
    most: float,
    zero_by_name: bool = True,
    needs_name: bool = False,
    zero_alone: bool = False,
) -> Callable[[Any], float | str]:
    """Return an option's check for a weight from `least` to `most`.

    It gives a float for a bare weight, and `name=weight` for a named one. With `zero_by_name`, a
    named weight may also be 0, and with `zero_alone` a bare one.
    """

    def check(value: Any) -> float | str:
        name, equals, number = str(value).rpartition("=")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        is_zero = weight == 0 and (zero_by_name if equals else zero_alone)
        if not (least <= weight <= most or is_zero) or ((equals or needs_name) and not name):
            place = "after a name" if needs_name else "alone or after a source's name"
            raise ValueError(f"a number from {least:g} to {most:g}, {place}, as in en=5")
        return f"{name}={weight}" if equals else weight

    return check


def by_name(option: str, values: Sequence[Any]) -> dict[str, str]:
    """Map each source's name to its weight, as text. The map is empty if the values are bare."""
    pairs = [value.rsplit("=", 1) for value in values if isinstance(value, str)]
    if pairs and len(pairs) < len(values):
        raise refusal("Only some of {} name a source. Name one in each, or in none.", named(option))
    if len(dict(pairs)) < len(pairs):
        raise refusal("{} has one name twice. Give each name once.", named(option))
    if values and not any(float(str(value).rpartition("=")[2]) for value in values):
        raise refusal("Every {} is 0. Raise one.", named(option))
    return dict(pairs)


def require_each_named(option: str, names: Collection[str], sizes: Mapping[str, int]) -> None:
    """Refuse a name that is no source's, and a source that has data and no value."""
    if unknown := [name for name in names if name not in sizes]:
        raise refusal(
            "{} names {}, and the sources are {}. Check the name, and {source_field}.",
            *(named(option), names_text(unknown), names_text(list(sizes))),
        )
    if unnamed := [name for name, size in sizes.items() if size and name not in names]:
        raise refusal(
            "{} has nothing for {}. Name every source; a {weights} of 0 leaves one out.",
            *(named(option), names_text(unnamed)),
        )


def names_text(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
