"""What users can name in a version of bpe-spark, as facts that every later version must keep.

The release's Python runs this file to print its own. Only `released` looks at internals.
"""

import inspect
import json
from dataclasses import fields
from importlib import import_module

import click

import bpe_spark
from bpe_spark.cli.main import cli

PROTOCOLS = ("__init__", "__len__", "__getitem__", "__iter__")


def command_facts(name, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield f"{name} takes {len(arguments)} arguments"
    yield f"{name} needs {sorted(required_flags(command))}"
    helping = click.Context(command, **cli.context_settings).help_option_names
    yield from (f"{name} {flag} gives help" for flag in helping if command.add_help_option)
    for option in command.params:
        for flag in (*option.opts, *option.secondary_opts) if option not in arguments else ():
            yield f"{name} {flag} {'is a switch' if option.is_flag else 'takes a value'}"
            yield from (f"{name} {flag} {each}" for each in getattr(option.type, "choices", ()))
            if option.multiple:
                yield f"{name} {flag} repeats"


def required_flags(command):
    return [o.opts[0] for o in command.params if o.required and isinstance(o, click.Option)]


def parameter_facts(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {parameter.name} at {place}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {parameter.name}="
        if parameter.default is not parameter.empty:
            yield f"{name} does without {parameter.name}"


def python_facts(name, value):
    yield name
    if not inspect.isclass(value):
        yield from parameter_facts(name, value)
        return
    for member in dir(value):
        if not member.startswith("_") or member in PROTOCOLS:
            yield f"{name}.{member}"  # a stage's params and their accessors are among these
            method = getattr(value, member)
            if inspect.isfunction(method) or inspect.ismethod(method):
                yield from parameter_facts(f"{name}.{member}", method)


def facts():
    commands = {"bpe-spark": cli, **cli.commands}
    public = {name: getattr(bpe_spark, name) for name in bpe_spark.__all__}
    return {
        "flags": [fact for item in commands.items() for fact in command_facts(*item)],
        "names": [fact for item in public.items() for fact in python_facts(*item)],
    }


def released():
    stages = import_module("bpe_spark.spark.stages")
    config = import_module("bpe_spark.cli.config")
    evaluating = import_module("bpe_spark.evaluation.options").EvaluateOptions
    counting = (stages.CountOptions, stages.RuleOptions)

    def keywords(*groups):
        return [field.name for group in (stages.ReadOptions, *groups) for field in fields(group)]

    def example(flag):
        if isinstance(flag.type, click.Choice):
            return flag.type.choices[-1]
        examples = {"boolean": True, "integer": 7, "float": 0.5, "amount": "1Mi", "text": "ascii"}
        return examples[flag.type.name]

    return facts() | {
        "keywords": {
            "count": [*keywords(*counting), "model"],
            "train": keywords(*counting, stages.TrainOptions),
            "encode": keywords(stages.EncodeOptions),
            "evaluate": [*keywords(evaluating), "names", "patterns"],
        },
        "config": {
            name: {key: example(flag) for key, flag in config._flags_of(cli.commands[name]).items()}
            for name in config._COMMAND_TABLES
        },
    }


if __name__ == "__main__":
    print(json.dumps(released()))
