"""Declare each option once, as a field with its type, default, check and help.

    class Shuffling(Options):
        seed: int = option(0, "The seed of the shuffle.", ge=0)

That makes the flag `--seed`, the config key and the Python keyword `seed`, and their help.
"""

import operator
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, field, replace
from decimal import Decimal
from types import UnionType
from typing import Any, ClassVar, TypeVar, dataclass_transform, get_args

from bpe_spark.errors import FLAG_NAMES, Message, named, refusal

Group = TypeVar("Group", bound="Options")

_BOUNDS = {"ge": "at least", "gt": "above", "le": "up to", "lt": "below"}
_TYPES = {int: "a whole number", float: "a number", bool: "True or False", str: "Unicode text"}
_PATH_CHECKS: set[Callable[[Any], Any]] = set()


@dataclass(frozen=True)
class Option:
    """The declaration of one option.

    `check` returns the value to use, or raises a ValueError that says what is wanted. If it raises
    a TypeError, the message shows only the value's type, since the value may be a secret.
    """

    default: Any
    help: str
    metavar: str | None = None
    choices: Collection[str] = ()
    bounds: Mapping[str, float] = field(default_factory=dict)  # by the name of a comparison
    units: bool = False  # whether it may be written as 100M or 256MiB
    check: Callable[[Any], Any] | None = None
    required: bool = False
    recorded: bool = True  # whether it is part of a run's identity; `tuning` options are not
    flag: str = ""  # the flag's name if it differs, such as the singular for one that repeats
    if_repeated: Message | None = None  # what to do instead of giving its flag twice
    # `Options` fills these in from the field:
    name: str = ""
    kind: Any = None  # the type of one value
    repeats: bool = False

    @property
    def names_files(self) -> bool:
        return self.check in _PATH_CHECKS

    @property
    def description(self) -> str:
        """The help text, with the default if there is one to show."""
        default = self.default
        if default in (None, (), {}) or default is False:
            return self.help
        shown = f"{default >> 20}Mi" if self.units and default % (1 << 20) == 0 else default
        return f"{self.help} Default: {shown}."

    def amount(self, text: str) -> int:
        """Parse a number with a unit. In an option that counts tokens, 10B is ten billion."""
        return amount(re.sub(r"(?<=\d)[bB]$", "G", text) if self.name.endswith("tokens") else text)

    def accept(self, value: Any) -> Any:
        """Check a value and return it in its canonical form. None asks for the default."""
        if value is None:
            if not self.required:
                return self.default
        elif hasattr(type(value), "dtype"):  # NumPy's numbers and arrays, not a frame's column
            value = value.tolist()
        if not self.repeats:
            return self._accept_one(value)
        if isinstance(value, Mapping) and "=" in (self.metavar or ""):
            value = [f"{name}={item}" for name, item in value.items()]
        is_list = isinstance(value, Sequence | Set | Iterator | ValuesView)
        is_list = is_list and not isinstance(value, str | bytes)
        return tuple(map(self._accept_one, value if is_list else [value]))

    def _accept_one(self, raw: Any) -> Any:
        try:
            value = self._converted(raw) if self.kind in _TYPES else raw
            return self.check(value) if self.check else value
        except (ValueError, TypeError) as wanted:
            shown = f"a {type(raw).__name__}" if isinstance(wanted, TypeError) else repr(raw)
            raise refusal("{} cannot be {}. Give {}.", named(self.name), shown, wanted) from None

    def _converted(self, value: Any) -> Any:
        """Convert a value to the option's type, and check its choices and bounds."""
        value = value.item() if hasattr(value, "dtype") else value
        if self.units and isinstance(value, str):
            value = self.amount(value)
        elif self.kind is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        elif self.kind is bool and value in (0, 1):
            value = bool(value)
        if not (
            isinstance(value, int | float if self.kind is float else self.kind)
            and isinstance(value, bool) == (self.kind is bool)
            and not (self.kind is str and re.search("[\ud800-\udfff]", str(value)))
            and (not self.choices or value in self.choices)
            and all(getattr(operator, test)(value, bound) for test, bound in self.bounds.items())
        ):
            bounds = (f"{_BOUNDS[test]} {bound:,}" for test, bound in self.bounds.items())
            choices = self.choices and f"one of {', '.join(self.choices)}"
            raise ValueError(choices or ", ".join([_TYPES[self.kind], *bounds]))
        return value


def option(default: Any, help: str, metavar: str | None = None, **settings: Any) -> Any:
    """Declare an option. `settings` are `Option`'s fields, or bounds: `ge`, `gt`, `le`, `lt`."""
    bounds = {test: settings.pop(test) for test in _BOUNDS if test in settings}
    return Option(default, help, metavar, bounds=bounds, **settings)


def tuning(default: Any, help: str, metavar: str | None = None, **settings: Any) -> Any:
    """Declare an option that changes how the work is done, and never its output."""
    return option(default, help, metavar, recorded=False, **settings)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """A frozen group of options. Groups join by inheritance, and `only` takes one out again.

    A rule across options goes in `__post_init__`, after a call of `super`'s.
    """

    declared: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        cls.declared = {n: o for base in cls.__bases__ for n, o in vars(base)["declared"].items()}
        for name, kind in cls.__annotations__.items():
            if isinstance(declared := vars(cls).get(name), Option):
                kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
                repeats = getattr(kind, "__origin__", None) is tuple
                kind = get_args(kind)[0] if repeats else kind
                cls.declared[name] = replace(declared, name=name, kind=kind, repeats=repeats)
                setattr(cls, name, None)
                if declared.flag:
                    FLAG_NAMES[name] = declared.flag
        dataclass(frozen=True, kw_only=True, repr=False)(cls)  # a value may be a secret

    def __post_init__(self) -> None:
        for name, declared in self.declared.items():
            object.__setattr__(self, name, declared.accept(getattr(self, name)))

    @classmethod
    def shared(cls, name: str) -> Any:
        """Declare one of this group's options in another group too."""
        return cls.declared[name]

    def require_one_for_each(self, name: str, other: str) -> None:
        """Refuse the option `name` unless it is absent or has as many values as `other`."""
        count, needed = len(getattr(self, name)), len(getattr(self, other))
        if count and count != needed:
            raise refusal(
                "{} is given {} times and {} {} times. Give one for each, in the same order.",
                *(named(name), count, named(other), needed),
            )

    def only(self, group: type[Group], **changes: Any) -> Group:
        """Make a `group` of the options that it shares with this one, and the `changes`."""
        shared = (name for name in group.declared if name in self.declared)
        return group(**{name: getattr(self, name) for name in shared} | changes)


def amount(text: str) -> int:
    """Parse a whole number that may have a decimal or a binary unit.

    >>> amount("50_000"), amount("100M"), amount("1KiB"), amount("1.5k")
    (50000, 100000000, 1024, 1500)
    """
    match = re.fullmatch(r"(\d[\d_]*(?:\.\d+(?=[kmgt]))?)(?:([kmgt])(i?)b?)?", text.lower())
    if not match:
        raise ValueError("a whole number, such as 50000, 100M or 256MiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(Decimal(match[1].replace("_", "")) * (1024 if match[3] else 1000) ** power)


def some_text(text: str) -> str:
    """Check that an option's text is not empty."""
    if not text:
        raise ValueError("some text")
    return text


def path_check(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Mark the check of an option that names files, so that a run's identity must cover them."""
    _PATH_CHECKS.add(check)
    return check


@path_check
def a_path(value: Any) -> Any:
    """Check that an option's value is a path."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return value
