"""The names and flags that a release's manual showed are all still there."""

import inspect
import json
from pathlib import Path

import click
import pytest

import bpe_spark
from bpe_spark.cli.main import cli

DOCUMENTED = json.loads(Path(__file__).with_name("v2").joinpath("names.json").read_text())


@pytest.mark.parametrize("command", DOCUMENTED["flags"])
def test_a_command_has_its_flags_and_their_choices(command):
    present = set()
    for option in cli.commands[command].params:
        for flag in (*option.opts, *option.secondary_opts):
            choices = option.type.choices if isinstance(option.type, click.Choice) else ()
            present |= {flag, *(f"{flag}={choice}" for choice in choices)}
    assert set(DOCUMENTED["flags"][command].split()) - present == set()


@pytest.mark.parametrize("name", DOCUMENTED["members"])
def test_a_class_has_its_members(name):
    assert set(DOCUMENTED["members"][name].split()) - set(dir(getattr(bpe_spark, name))) == set()


@pytest.mark.parametrize("name", DOCUMENTED["signatures"])
def test_a_function_takes_its_arguments(name):
    function = bpe_spark
    for step in name.split("."):
        function = getattr(function, step)
    parameters = inspect.signature(function).parameters
    positional, keywords = map(str.split, DOCUMENTED["signatures"][name].split("*"))
    assert list(parameters)[: len(positional)] == positional
    assert set(keywords) - parameters.keys() == set()
