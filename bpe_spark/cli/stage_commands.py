"""The commands that run a stage on Spark. Each imports its stage, so that `--help` is quick."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from bpe_spark.cli.flags import flags, take
from bpe_spark.options import Options
from bpe_spark.spark.options import SparkOptions
from bpe_spark.stages.arguments import (
    CountArguments,
    EncodeArguments,
    EvaluateArguments,
    RunArguments,
    TrainArguments,
)
from bpe_spark.storage.options import OutputOptions


@click.command()
@flags(CountArguments, SparkOptions)
def count(**given: Any) -> None:
    """Count a corpus's words into a Parquet table."""
    from bpe_spark.stages.count import count_stage

    _on_spark(count_stage, CountArguments, given)


@click.command()
@flags(TrainArguments, SparkOptions)
def train(**given: Any) -> None:
    """Train a tokenizer on word tables, or on a corpus."""
    from bpe_spark.stages.train import train_stage

    origin = click.get_current_context().get_parameter_source
    if given["words"] and given["input"] and origin("words") != origin("input"):
        # A flag overrides the file.
        given["input" if origin("words") == ParameterSource.COMMANDLINE else "words"] = ()
    _on_spark(train_stage, TrainArguments, given)


@click.command()
@flags(EncodeArguments, SparkOptions)
def encode(**given: Any) -> None:
    """Encode a corpus into token shards."""
    from bpe_spark.stages.encode import encode_stage

    _on_spark(encode_stage, EncodeArguments, given)


@click.command()
@flags(RunArguments, SparkOptions)
def run(**given: Any) -> None:
    """Count, train and encode, into DIR/words, tokenizer and shards."""
    from bpe_spark.stages.run import run_stages

    _on_spark(run_stages, RunArguments, given)


@click.command()
@flags(EvaluateArguments, SparkOptions)
def evaluate(**given: Any) -> None:
    """Compare tokenizers on a corpus, into report.html and report.json."""
    from bpe_spark.cli.evaluation_text import summary_lines
    from bpe_spark.evaluation.folder import JSON_NAME
    from bpe_spark.stages.evaluate import evaluate_stage
    from bpe_spark.storage.manifest import read_json

    _on_spark(evaluate_stage, EvaluateArguments, given)
    click.echo("\n".join(summary_lines(read_json(take(OutputOptions, given).folder / JSON_NAME))))


def _on_spark(stage: Callable[..., Any], arguments: type[Options], given: dict[str, Any]) -> None:
    from bpe_spark.spark.classic import ClassicRunner

    with ClassicRunner.launch(take(SparkOptions, given)) as runner:
        stage(runner, take(arguments, given))


COMMANDS = (count, train, encode, run, evaluate)
