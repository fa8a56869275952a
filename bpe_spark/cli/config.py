"""Read the flags' defaults from `--config FILE.toml`.

A key is a flag's name. At the top level it applies to every command that has the flag, and in a
table such as `[encode]` to that command alone. `[spark]` holds Spark properties, and `[storage]`
holds fsspec options.
"""

import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bpe_spark.errors import BpeSparkError, Message, named, refusal
from bpe_spark.options import Option

_COMMAND_TABLES = ("count", "train", "encode", "mix", "run", "evaluate")
# At the top level, these keys are meant for other commands, in which they mean other things.
_NOT_INHERITED = {"decode": ("tokens", "seed"), "mix": ("where", "exclude-ids", "name")}


class Flag(click.Option):
    """A click option that is made from one of our declared options."""

    def __init__(self, *names: Any, declared: Option, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.declared = declared

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        """Collect every value of a flag that must not repeat. click would keep only the last."""
        if self.declared.if_repeated:
            parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append", nargs=1)
        else:
            super().add_to_parser(parser, ctx)

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if self.declared.if_repeated and isinstance(value, list):
            if value[1:]:
                problem = Message("{} is given {} times.", named(self.declared.name), len(value))
                raise refusal("{} {}", problem, self.declared.if_repeated)
            (value,) = value
        return super().type_cast_value(ctx, value)

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        """Let a dry run leave out the required flags, except those that name its input."""
        try:
            return super().process_value(ctx, value)
        except click.MissingParameter:
            if ctx.params.get("dry_run") is not True or self.name in ("input", "shards"):
                raise
            return () if self.multiple else None


def _load(context: click.Context, _: click.Parameter, path: str | None) -> None:
    """Check the whole config file, and set the current command's defaults from it."""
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
    context.meta.update(conf=dict(_flattened(tables["spark"])), storage_options=tables["storage"])

    group = context.find_root().command
    assert isinstance(group, click.Group)
    keys = {name: _keys_of(group.commands[name]) for name in _COMMAND_TABLES}
    _values(
        path, content, {key: option for known in keys.values() for key, option in known.items()}
    )
    for name in _COMMAND_TABLES:
        _values(f"{path}, [{name}]", tables[name], keys[name])

    command_keys = _keys_of(context.command)
    name = context.command.name or ""
    shared = {
        key: value
        for key, value in content.items()
        if key.replace("_", "-") not in _NOT_INHERITED.get(name, ())
    }
    given = shared | tables.get(name, {})
    given = {key: value for key, value in given.items() if key.replace("_", "-") in command_keys}
    context.default_map = _values(
        path, given, command_keys
    )  # a key may repeat in one command alone


def _keys_of(command: click.Command) -> dict[str, Option]:
    flags = (flag for flag in command.params if isinstance(flag, Flag) and flag.callback is None)
    return {flag.opts[0].removeprefix("--"): flag.declared for flag in flags}


def _values(place: str, table: dict[str, Any], keys: dict[str, Option]) -> dict[str, Any]:
    """Return a table's values by option name. Check them here, as click would turn 2.5 into 2."""
    values = {}
    for key, value in table.items():
        if (declared := keys.get(key.replace("_", "-"))) is None:
            close = difflib.get_close_matches(key, keys, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else "The keys are the flags' names."
            raise BpeSparkError(f"{place}: there is no key {key!r}. {remedy}")
        try:
            values[declared.name] = declared.accept(value)
        except BpeSparkError as error:
            raise BpeSparkError(
                f"{place}: {error.message.render(lambda *_, key=key: key)}"
            ) from None
    return values


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield Spark properties from nested tables, adding the prefix `spark.` where it is missing."""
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
