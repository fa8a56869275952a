"""Make a command's flags from the options that it declares."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_origin

import click

from bpe_spark.cli import config
from bpe_spark.errors import as_flag
from bpe_spark.options import Group, Option, Options
from bpe_spark.storage.options import StoreOptions, paths_among
from bpe_spark.storage.scopes import scoped

Command = TypeVar("Command", bound=Callable[..., Any])
_LONGEST_CHOICES = 24
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def flags(*groups: type[Options], but: str = "") -> Callable[[Command], Command]:
    """Give a command the groups' flags, `but` for one that it takes as an argument."""

    def decorate(command: Command) -> Command:
        command = config.flag(command)
        for declared in reversed(
            [option for group in groups for option in group.declared.values()]
        ):
            command = command if declared.name == but else _flag(declared)(command)
        return command

    return decorate


def take(group: type[Group], given: dict[str, Any]) -> Group:
    """Build a group of options from the values that click passes to a command."""
    if issubclass(group, StoreOptions) and given["storage_options"]:
        # They are scoped by all the command's paths, though the group may have only some.
        params = click.get_current_context().command.params
        declared = {str(p.name): p.declared for p in params if isinstance(p, config.Flag)}
        options = scoped(given["storage_options"], paths_among(declared, given))
        given = given | {"storage_options": options}
    return group(**{name: given[name] for name in group.declared if given[name] != ()})


def _flag(declared: Option) -> Any:
    flag = as_flag(declared.name, "")
    settings: dict[str, Any] = {"metavar": declared.metavar, "multiple": declared.repeats}
    text = declared.description
    if declared.kind is bool:
        flag += f"/{as_flag(declared.name, 'False')}" * (declared.default is not False)
        settings |= {"is_flag": True, "default": None}
    elif get_origin(declared.kind) is Mapping:
        settings |= {"multiple": True, "callback": _pairs}
    elif declared.choices:
        settings["type"] = click.Choice(list(declared.choices))
        if len("|".join(declared.choices)) > _LONGEST_CHOICES:
            settings["metavar"] = "NAME"
            text += f" One of {', '.join(declared.choices)}."
    elif declared.kind in (int, float):
        settings["type"] = _amount_of(declared) if declared.units else declared.kind
        settings["metavar"] = "N"
    text += " Repeatable." * settings["multiple"]
    settings |= {"help": text, "required": declared.required, "declared": declared}
    settings["is_eager"] = declared.name == "dry_run"  # it decides what else is required
    settings["hidden"] = declared.name == "input_key"  # for DataFrames, which only Python has
    return click.option(flag, declared.name, cls=config.Flag, **settings)


def _amount_of(declared: Option) -> Callable[[Any], int]:
    def amount(value: Any) -> int:
        try:
            return declared.amount(str(value))
        except ValueError as wanted:
            raise click.BadParameter(f"{value!r} is not {wanted}.") from None

    return amount


def _pairs(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """Parse NAME=VALUE pairs into a dict. They override the config file's."""
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as NAME=VALUE.")
    pairs: dict[str, Any] = dict(pair.split("=", 1) for pair in given)
    for name, value in pairs.items():
        if flag.name == "storage_options" and (value in ("true", "false") or value[:1] == "{"):
            try:
                pairs[name] = json.loads(value)
            except ValueError as error:
                raise click.BadParameter(f"the value of {name} is not valid JSON.") from error
    return dict(context.meta.get(str(flag.name), {})) | pairs
