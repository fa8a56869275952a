"""The stages as functions on the caller's SparkSession."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from bpe_spark.commands.arguments import (
    CountArguments,
    EncodeArguments,
    EvaluateArguments,
    InputOptions,
    MixArguments,
    TrainArguments,
    preview_class,
)
from bpe_spark.commands.count import count_command
from bpe_spark.commands.dry_run import dry_run
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.evaluate import evaluate_command
from bpe_spark.commands.mix import mix_command, preview_mix
from bpe_spark.commands.train import train_command
from bpe_spark.options import Option, Options
from bpe_spark.spark.runners import runner_of
from bpe_spark.storage import PathLike
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Function = TypeVar("Function", bound=Callable[..., Any])
Documents: TypeAlias = "PathLike | Sequence[PathLike] | DataFrame"

_USE = """
    Returns the output's manifest. Raises BpeSparkError for a problem that the caller can mend.
    An `input` may be a DataFrame with a text column, and a tokenizer may be a `Tokenizer`. None
    asks for an argument's default. With `dry_run`, it returns what it would read and write, and
    `spark` may be None.

    Args:
        spark: A SparkSession, classic or Connect, whose executors run a Python that has bpe-spark.
"""


def _taking(arguments: type[Options]) -> Callable[[Function], Function]:
    """Spell out `**options` in a function's signature, and document every argument."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        function.__doc__ = f"{function.__doc__}\n{_USE}"
        for name, declared in arguments.declared.items():
            choices = f" One of {', '.join(declared.choices)}." if declared.choices else ""
            function.__doc__ += f"        {name}: {declared.description}{choices}\n"
            if name not in signature.parameters:
                parameters.append(_keyword(declared))
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return describe


def _keyword(declared: Option) -> inspect.Parameter:
    kind = declared.kind | str if declared.units else declared.kind
    kind = kind | Sequence[kind] if declared.repeats else kind  # type: ignore[valid-type]
    return inspect.Parameter(
        declared.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=declared.default,
        annotation=kind | None,
    )


def _run(
    stage: Callable[..., Manifest], spark: "SparkSession", arguments: InputOptions
) -> Manifest:
    if arguments.dry_run:
        return dry_run(arguments.only(preview_class(type(arguments))))
    with runner_of(spark) as runner:
        return stage(runner, arguments)


@_taking(CountArguments)
def count(spark: "SparkSession", input: Documents, output: PathLike, **options: Any) -> Manifest:
    """Count the words of `input` into a Parquet table in the folder `output`."""
    options |= {"input": input, "output": output}
    return _run(count_command, spark, CountArguments(**options))


@_taking(TrainArguments)
def train(spark: "SparkSession", *, output: PathLike, **options: Any) -> Manifest:
    """Train on `words`, or on `input`, and write the tokenizer's files to `output`."""
    return _run(train_command, spark, TrainArguments(output=output, **options))


@_taking(EncodeArguments)
def encode(
    spark: "SparkSession",
    input: Documents,
    tokenizer: Tokenizer | PathLike,
    output: PathLike,
    **options: Any,
) -> Manifest:
    """Encode `input` into token shards in the folder `output`."""
    options |= {"input": input, "tokenizer": tokenizer, "output": output}
    return _run(encode_command, spark, EncodeArguments(**options))


@_taking(MixArguments)
def mix(
    spark: "SparkSession", shards: PathLike | Sequence[PathLike], output: PathLike, **options: Any
) -> Manifest:
    """Draw the folders `shards` into one, by shares of tokens, in the folder `output`."""
    options |= {"shards": shards, "output": output}
    arguments = MixArguments(**options)
    if arguments.dry_run:
        return preview_mix(arguments)
    with runner_of(spark) as runner:
        return mix_command(runner, arguments)


@_taking(EvaluateArguments)
def evaluate(
    spark: "SparkSession",
    input: Documents,
    tokenizers: Tokenizer | PathLike | Sequence[Tokenizer | PathLike],
    output: PathLike,
    **options: Any,
) -> Manifest:
    """Compare tokenizers on `input`, and write report.json and report.html to `output`."""
    options |= {"input": input, "tokenizers": tokenizers, "output": output}
    return _run(evaluate_command, spark, EvaluateArguments(**options))
