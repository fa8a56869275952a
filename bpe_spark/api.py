"""The Python API: each command as a function that runs on the caller's SparkSession.

A function's keywords and their documentation are made from its class in `commands/arguments.py`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from bpe_spark.commands.arguments import (
    BuildArguments,
    CountArguments,
    EncodeArguments,
    EvaluateArguments,
    ImportArguments,
    InputOptions,
    MixArguments,
    TrainArguments,
    preview_class,
)
from bpe_spark.commands.build import build_command
from bpe_spark.commands.build_preview import preview_build
from bpe_spark.commands.count import count_command
from bpe_spark.commands.dry_run import dry_run
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.evaluate import evaluate_command
from bpe_spark.commands.import_tokens import import_command
from bpe_spark.commands.mix import mix_command, preview_mix
from bpe_spark.commands.train import train_command
from bpe_spark.options import Option, Options
from bpe_spark.spark.runners import runner_of
from bpe_spark.storage import PathLike
from bpe_spark.storage.manifest import StoredManifest
from bpe_spark.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Function = TypeVar("Function", bound=Callable[..., Any])
Documents: TypeAlias = "PathLike | Sequence[PathLike] | DataFrame"

_COMMON_DOCSTRING = """
    Returns the output's manifest, as a dict. Raises BpeSparkError for a problem that the caller can
    fix. An `input` may be a DataFrame with a text column, and a tokenizer may be a `Tokenizer`.
    An argument that is None gets its default. With `dry_run`, the function returns what it would
    read and write, and `spark` may be None.

    Args:
        spark: A SparkSession, classic or Connect, whose executors run a Python that has bpe-spark.
"""


def _documented_by(arguments: type[Options]) -> Callable[[Function], Function]:
    """Spell out `**options` in a function's signature, and document every argument."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        function.__doc__ = f"{function.__doc__}\n{_COMMON_DOCSTRING}"
        for name, declared in arguments.declared.items():
            choices = f" One of {', '.join(declared.choices)}." if declared.choices else ""
            function.__doc__ += f"        {name}: {declared.description}{choices}\n"
            if name not in signature.parameters:
                parameters.append(_keyword(declared))
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return describe


def _keyword(declared: Option) -> inspect.Parameter:
    """Make the keyword parameter that stands for an option in a signature."""
    kind = declared.kind | str if declared.units else declared.kind
    kind = kind | Sequence[kind] if declared.repeats else kind  # type: ignore[valid-type]
    return inspect.Parameter(
        declared.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=declared.default,
        annotation=kind | None,
    )


def _run(
    command: Callable[..., StoredManifest], spark: "SparkSession", arguments: InputOptions
) -> StoredManifest:
    """Run a command that reads documents, or its dry run."""
    if arguments.dry_run:
        return dry_run(arguments.only(preview_class(type(arguments))))
    with runner_of(spark) as runner:
        return command(runner, arguments)


@_documented_by(CountArguments)
def count(
    spark: "SparkSession", input: Documents, output: PathLike, **options: Any
) -> StoredManifest:
    """Count the words of `input` into a Parquet table in the folder `output`."""
    options |= {"input": input, "output": output}
    return _run(count_command, spark, CountArguments(**options))


@_documented_by(TrainArguments)
def train(spark: "SparkSession", *, output: PathLike, **options: Any) -> StoredManifest:
    """Train on `words`, or on `input`, and write the tokenizer's files to `output`."""
    return _run(train_command, spark, TrainArguments(output=output, **options))


@_documented_by(EncodeArguments)
def encode(
    spark: "SparkSession",
    input: Documents,
    tokenizer: Tokenizer | PathLike,
    output: PathLike,
    **options: Any,
) -> StoredManifest:
    """Encode `input` into token shards in the folder `output`."""
    options |= {"input": input, "tokenizer": tokenizer, "output": output}
    return _run(encode_command, spark, EncodeArguments(**options))


@_documented_by(MixArguments)
def mix(
    spark: "SparkSession", shards: PathLike | Sequence[PathLike], output: PathLike, **options: Any
) -> StoredManifest:
    """Mix the folders `shards`, by shares of tokens, into the folder `output`."""
    options |= {"shards": shards, "output": output}
    arguments = MixArguments(**options)
    if arguments.dry_run:
        return preview_mix(arguments)
    with runner_of(spark) as runner:
        return mix_command(runner, arguments)


@_documented_by(BuildArguments)
def build(spark: "SparkSession", recipe: PathLike, **options: Any) -> dict[str, Any]:
    """Encode a recipe's sources and mix its stages. The result has the manifest of each."""
    arguments = BuildArguments(recipe=recipe, **options)
    if arguments.dry_run:
        return preview_build(arguments)
    with runner_of(spark) as runner:
        return build_command(runner, arguments)


@_documented_by(ImportArguments)
def import_tokens(
    spark: "SparkSession",
    input: PathLike | Sequence[PathLike],
    tokenizer: Tokenizer | PathLike,
    output: PathLike,
    **options: Any,
) -> StoredManifest:
    """Copy the token files that another tool wrote into a folder of shards, `output`."""
    options |= {"input": input, "tokenizer": tokenizer, "output": output}
    with runner_of(spark) as runner:
        return import_command(runner, ImportArguments(**options))


@_documented_by(EvaluateArguments)
def evaluate(
    spark: "SparkSession",
    input: Documents,
    tokenizers: Tokenizer | PathLike | Sequence[Tokenizer | PathLike],
    output: PathLike,
    **options: Any,
) -> StoredManifest:
    """Compare tokenizers on `input`, and write report.json and report.html to `output`."""
    options |= {"input": input, "tokenizers": tokenizers, "output": output}
    return _run(evaluate_command, spark, EvaluateArguments(**options))
