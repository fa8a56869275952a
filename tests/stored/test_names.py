"""The names and flags that a release's manual showed are all still there."""

import inspect
import json
from pathlib import Path

import click
import pytest

import bpe_spark
from bpe_spark.cli.main import cli

RELEASES = [
    json.loads(file.read_text()) for file in sorted(Path(__file__).parent.glob("*/names.json"))
]


def documented(kind):
    return pytest.mark.parametrize(
        ("name", "listed"),
        [pytest.param(*own, id=own[0]) for names in RELEASES for own in names[kind].items()],
    )


@documented("flags")
def test_a_command_has_its_flags_and_their_choices(name, listed):
    present = set()
    for option in cli.commands[name].params:
        for flag in (*option.opts, *option.secondary_opts):
            choices = option.type.choices if isinstance(option.type, click.Choice) else ()
            present |= {flag, *(f"{flag}={choice}" for choice in choices)}
    assert set(listed.split()) - present == set()


@documented("members")
def test_a_class_has_its_members(name, listed):
    assert set(listed.split()) - set(dir(getattr(bpe_spark, name))) == set()


@documented("signatures")
def test_a_function_takes_its_arguments(name, listed):
    function = bpe_spark
    for step in name.split("."):
        function = getattr(function, step)
    parameters = inspect.signature(function).parameters
    positional, keywords = map(str.split, listed.split("*"))
    assert list(parameters)[: len(positional)] == positional
    assert set(keywords) - parameters.keys() == set()
