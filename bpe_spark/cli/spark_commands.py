"""The commands that run on Spark."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from bpe_spark.cli import config, flags

if TYPE_CHECKING:
    from bpe_spark.stages.run import Stages


@click.command()
@flags.documents()
@flags.output
@flags.rules
@flags.reading
@flags.counting
@flags.spark
@config.flag
def count(input: tuple[str, ...], output: str, **given: Any) -> None:
    """Count a corpus's words into a Parquet table."""
    with stages_for(given) as (stages, options):
        stages.count(input, output, **options)


@click.command()
@flags.words
@flags.documents(required=False)
@flags.output
@flags.rules
@flags.eos
@flags.training
@flags.reading
@flags.counting
@flags.spark
@config.flag
def train(words: tuple[str, ...], input: tuple[str, ...], output: str, **given: Any) -> None:
    """Train a tokenizer on word tables, or on a corpus."""
    origin = click.get_current_context().get_parameter_source
    if words and input and origin("words") != origin("input"):  # a flag overrides the file
        words, input = (
            (words, ()) if origin("words") == ParameterSource.COMMANDLINE else ((), input)
        )
    with stages_for(given) as (stages, options):
        stages.train(input or None, words or None, output, **options)


@click.command()
@flags.documents()
@flags.tokenizer
@flags.output
@flags.eos
@flags.encoding
@flags.reading
@flags.spark
@config.flag
def encode(input: tuple[str, ...], tokenizer: str, output: str, **given: Any) -> None:
    """Encode a corpus into token shards."""
    with stages_for(given) as (stages, options):
        stages.encode(input, tokenizer, output, **options)


@click.command()
@flags.documents()
@flags.output
@flags.rules
@flags.eos
@flags.training
@flags.encoding
@flags.reading
@flags.counting
@flags.spark
@config.flag
def run(input: tuple[str, ...], output: str, **given: Any) -> None:
    """Count, train and encode, into DIR/words, tokenizer and shards."""
    with stages_for(given) as (stages, options):
        stages.run(input, output, **options)


@contextmanager
def stages_for(given: dict[str, Any]) -> Iterator[tuple["Stages", dict[str, Any]]]:
    """The stages on a Spark of our own, and the options that the user set for them."""
    from bpe_spark.spark.classic import Cluster
    from bpe_spark.spark.launch import SparkSettings
    from bpe_spark.stages.run import Stages

    context = click.get_current_context()
    options = {name: value for name, value in given.items() if value not in (None, ())}
    settings = SparkSettings(
        options.pop("master", None),
        config.spark_properties(context) | options.pop("conf"),
        options.pop("spark_log_level", "OFF"),
    )
    storage = config.storage_options(context) | options.pop("storage_options")
    overwrite = options.pop("overwrite", False)
    with Cluster.launch(settings) as cluster:
        yield Stages(cluster, overwrite, storage), options


COMMANDS = (count, train, encode, run)
