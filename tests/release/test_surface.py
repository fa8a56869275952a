"""No flag, config key, public name, keyword or param of the release is gone."""

import inspect
import json
from importlib import import_module

import click
import pytest

import bpe_spark
from bpe_spark.cli.main import cli
from tests.release import surface


@pytest.fixture(scope="module")
def released(release):
    return json.loads(release("surface.py"))


@pytest.mark.parametrize(
    ("kind", "example"),
    [("flags", "encode --format olmo"), ("names", "TokenizerEstimator.vocabSize")],
)
def test_nothing_is_gone(released, kind, example):
    assert example in released[kind]
    assert sorted(set(released[kind]) - set(surface.facts()[kind])) == []


@pytest.mark.parametrize("name", ["count", "train", "encode", "evaluate"])
def test_a_function_takes_the_keywords_that_it_took(released, tmp_path, name):
    function = getattr(bpe_spark, name)
    parameters = inspect.signature(function).parameters
    assert "text_field" in released["keywords"][name]
    # One that the signature does not name must get as far as the search for the input.
    paths = {"input", "output", "tokenizer", "tokenizers"} & parameters.keys()
    for keyword in set(released["keywords"][name]) - parameters.keys():
        with pytest.raises(bpe_spark.BpeSparkError, match="missing-input"):
            function(None, **{p: tmp_path / f"missing-{p}" for p in paths}, **{keyword: None})


@pytest.mark.parametrize("name", ["count", "train", "encode", "run", "evaluate"])
def test_a_config_key_still_stands_for_its_flag(released, tmp_path, name):
    command, config = cli.commands[name], tmp_path / "job.toml"

    def parsed(key, *arguments):
        others = [f"{flag}=x" for flag in surface.required_flags(command) if flag != f"--{key}"]
        return command.make_context(name, [*others, *arguments], click.Context(cli)).params

    assert "text-field" in released["config"][name]
    for key, value in released["config"][name].items():
        expected = parsed(key, f"--{key}" if value is True else f"--{key}={value}")
        for place in (key, f"[{name}]\n{key}", key.replace("-", "_")):
            config.write_text(f"{place} = {json.dumps(value)}")
            assert parsed(key, f"--config={config}") == expected, place


@pytest.mark.parametrize("name", ["TokenizerEstimator", "TokenizerModel"])
def test_the_stages_keep_their_module_path(name):
    assert getattr(import_module("bpe_spark.spark.ml"), name) is getattr(bpe_spark, name)
