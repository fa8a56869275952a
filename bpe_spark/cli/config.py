"""`--config FILE.toml`: defaults for the flags.

A key is a flag's name. At the top level it serves every command that has the flag, and in
`[count]`, `[train]`, `[encode]`, `[run]` or `[evaluate]` that command alone. `[spark]` holds Spark
properties and `[storage]` fsspec options.
"""

import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bpe_spark.errors import BpeSparkError

_COMMAND_TABLES = ("count", "train", "encode", "run", "evaluate")


def spark_properties(context: click.Context) -> dict[str, str]:
    return dict(_flattened(context.meta.get("spark", {})))


def storage_options(context: click.Context) -> dict[str, Any]:
    return dict(context.meta.get("storage", {}))


def _load(context: click.Context, _: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BpeSparkError(f"Cannot read {path}: {cause}. Give --config a TOML file.") from error
    tables = {name: content.pop(name, {}) for name in (*_COMMAND_TABLES, "spark", "storage")}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise BpeSparkError(f"{path}: {name} is a table. Write it as [{name}].")
    context.meta.update(spark=tables["spark"], storage=tables["storage"])

    group = context.find_root().command
    assert isinstance(group, click.Group)
    flags = {name: _flags_of(group.commands[name]) for name in _COMMAND_TABLES}
    _check_keys(path, content, {key: flag for own in flags.values() for key, flag in own.items()})
    for name in _COMMAND_TABLES:
        _check_keys(f"{path}, [{name}]", tables[name], flags[name])
    own = _flags_of(context.command)
    given = content | tables.get(context.command.name or "", {})
    given = {key: value for key, value in given.items() if key.replace("_", "-") in own}
    _check_keys(path, given, own)  # a flag may repeat in one command and not in another
    context.default_map = {
        str(flag.name): [value] if flag.multiple and not isinstance(value, list) else value
        for key, value in given.items()
        if (flag := own[key.replace("_", "-")])
    }


def _flags_of(command: click.Command) -> dict[str, click.Parameter]:
    flags = {flag.opts[0].removeprefix("--"): flag for flag in command.params}
    return {key: flag for key, flag in flags.items() if flag.callback is None}


def _check_keys(place: str, table: dict[str, Any], flags: dict[str, click.Parameter]) -> None:
    for key, value in table.items():
        flag = flags.get(key.replace("_", "-"))
        if flag is None:
            close = difflib.get_close_matches(key, flags, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else "The keys are the flags' names."
            raise BpeSparkError(f"{place}: there is no key {key!r}. {remedy}")
        values = value if flag.multiple and isinstance(value, list) else [value]
        if not all(type(item) in _types_of(flag) for item in values):
            raise BpeSparkError(
                f"{place}: {key} cannot be {value!r}. See --help for what it takes."
            )


def _types_of(flag: click.Parameter) -> tuple[type, ...]:
    """click would turn 2.5 into 2, and a list into its own spelling."""
    by_name: dict[str, tuple[type, ...]] = {"boolean": (bool,), "integer": (int,)}
    by_name |= {"float": (int, float), "amount": (int, str)}
    return by_name.get(flag.type.name, (str,))


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """`executor.memory`, `spark.executor.memory` and its quoted form are one property."""
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict):
            yield from _flattened(value, f"{name}.")
        else:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield "spark." + name.removeprefix("spark."), text


flag = click.option(
    "--config",
    metavar="FILE.toml",
    help="Defaults for these flags.",
    is_eager=True,
    expose_value=False,
    callback=_load,
)
