"""Rules that the package's source keeps."""

import ast
import doctest
import re
import tomllib
from importlib import import_module
from importlib.metadata import version
from string import Formatter

import pytest
from packaging.requirements import Requirement

from bpe_spark import BpeSparkError
from bpe_spark.cli.main import cli
from bpe_spark.pretokenize.patterns import PATTERNS, Pattern
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.readers.registry import INPUT_FORMATS
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.tokenizer.io.registry import FILE_FORMATS
from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.trainers.orders import ORDERS
from tests.support import ROOT

TEMPLATED = ("Message", "refusal", "dead_end", "bad_record", "undecided")
PACKAGE = ROOT / "bpe_spark"
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
NODES = [(name, node) for name, source in SOURCES.items() for node in ast.walk(ast.parse(source))]


def test_templates_are_literals_that_name_real_options_and_get_their_values():
    keywords = {flag.name for command in cli.commands.values() for flag in command.params}
    calls = [
        (name, node.args)
        for name, node in NODES
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in TEMPLATED
        if node.args and name not in ("errors.py", "chat/errors.py")
    ]
    assert len(calls) > 100
    for name, (template, *values) in calls:
        assert isinstance(template, ast.Constant), name
        fields = [field for _, field, _, _ in Formatter().parse(template.value)]
        assert set(filter(None, fields)) <= keywords, template.value
        given = sum(len(each.value.elts) if isinstance(each, ast.Starred) else 1 for each in values)
        assert fields.count("") == given, template.value


def test_only_the_command_line_spells_out_a_flag():
    docstrings = {node.value for _, node in NODES if isinstance(node, ast.Expr)}
    spelled = {
        name
        for name, node in NODES
        if isinstance(node, ast.Constant) and node not in docstrings
        if re.search(r"--[a-z]{3}", str(node.value)) and not name.startswith("cli/")
    }
    assert spelled == {"spark/launch.py", "spark/failures.py"}  # of flags that have no keyword


@pytest.mark.parametrize(
    "registry", [INPUT_FORMATS, FORMATS, PATTERNS, FILE_FORMATS, KINDS, ORDERS]
)
def test_an_unregistered_name_is_an_error_that_lists_the_others(registry):
    with pytest.raises(BpeSparkError, match=f"'other'. Choose from {next(iter(registry))}, "):
        registry["other"]


def test_a_pattern_is_added_in_one_line_and_cuts_by_its_own_regex(monkeypatch):
    monkeypatch.setitem(PATTERNS, "pairs", Pattern(r"..?"))
    assert PreTokenizer("pairs").split("the river") == ["th", "e ", "ri", "ve", "r"]


def test_one_module_touches_the_private_parts_of_pyspark():
    private = r"java_gateway|pyspark\.daemon|\b_jvm|\._(dummy|set|setDefault|resetUid|copyValues)\("
    assert [name for name, source in SOURCES.items() if re.search(private, source)] == [
        "spark/private.py"
    ]


@pytest.mark.parametrize("name", ["click", "duckdb", "numba", "pyiceberg", "pyspark"])
def test_libraries_whose_private_parts_we_use_are_bounded_to_what_is_tested(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = project["dependencies"] + project["optional-dependencies"]["iceberg"]
    (allowed,) = (each.specifier for each in map(Requirement, listed) if each.name == name)
    major, minor = map(int, version(name).split(".")[:2])
    assert version(name) in allowed
    assert f"{major}.{minor + 1}" not in allowed


@pytest.mark.parametrize("name", sorted(name for name in SOURCES if ">>> " in SOURCES[name]))
def test_examples_in_docstrings(name):
    module = import_module("bpe_spark." + name.removesuffix(".py").replace("/", "."))
    failed, tried = doctest.testmod(module)
    assert tried and not failed
