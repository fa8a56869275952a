"""The commands that run a stage on Spark."""

from typing import Any

import click
from click.core import ParameterSource

from bpe_spark.cli.flags import flags, take
from bpe_spark.errors import printable
from bpe_spark.evaluation.folder import JSON_NAME
from bpe_spark.options import Options
from bpe_spark.registry import deferred
from bpe_spark.spark.options import SparkOptions
from bpe_spark.stages import arguments
from bpe_spark.storage.options import OutputOptions


def _run_stage(stage: str, taken: type[Options], given: dict[str, Any]) -> None:
    from bpe_spark.spark.runners import launch
    from bpe_spark.stages.head_start import head_start

    if given["dry_run"]:
        from bpe_spark.cli.preview_text import preview_lines
        from bpe_spark.stages.opening import dry_run

        click.echo("\n".join(preview_lines(dry_run(take(arguments.preview_class(taken), given)))))
        return
    settings = take(SparkOptions, given)
    with head_start(stage.partition(":")[0], settings), launch(settings) as runner:
        deferred(f"stages.{stage}")(runner, take(taken, given))


@click.command()
@flags(arguments.CountArguments, SparkOptions)
def count(**given: Any) -> None:
    """Count a corpus's words into a Parquet table."""
    _run_stage("count:count_stage", arguments.CountArguments, given)


@click.command()
@flags(arguments.TrainArguments, SparkOptions)
def train(**given: Any) -> None:
    """Train a tokenizer on word tables, or on a corpus."""
    origin = click.get_current_context().get_parameter_source
    if given["words"] and given["input"] and origin("words") != origin("input"):
        # A flag overrides the file.
        given["input" if origin("words") == ParameterSource.COMMANDLINE else "words"] = ()
    _run_stage("train:train_stage", arguments.TrainArguments, given)


@click.command()
@flags(arguments.EncodeArguments, SparkOptions)
def encode(**given: Any) -> None:
    """Encode a corpus into token shards."""
    _run_stage("encode:encode_stage", arguments.EncodeArguments, given)


@click.command()
@flags(arguments.MixArguments, SparkOptions)
def mix(**given: Any) -> None:
    """Draw folders of shards into one, by shares of tokens."""
    if not given["dry_run"]:
        _run_stage("mix:mix_stage", arguments.MixArguments, given)
        return
    from bpe_spark.shards.summary import share_lines
    from bpe_spark.stages.mix import preview_mix

    planned = preview_mix(take(arguments.MixPreviewArguments, given))
    click.echo("\n".join(map(printable, share_lines(planned["sources"]))))
    click.echo(f"Would write {planned['tokens']:,} training tokens.")


@click.command()
@flags(arguments.RunArguments, SparkOptions)
def run(**given: Any) -> None:
    """Count, train and encode, into DIR/words, tokenizer and shards."""
    _run_stage("run:run_stages", arguments.RunArguments, given)


@click.command()
@flags(arguments.EvaluateArguments, SparkOptions)
def evaluate(**given: Any) -> None:
    """Compare tokenizers on a corpus, into report.html and report.json."""
    from bpe_spark.cli.evaluation_text import summary_lines
    from bpe_spark.storage.manifest import read_json

    _run_stage("evaluate:evaluate_stage", arguments.EvaluateArguments, given)
    if not given["dry_run"]:
        report = read_json(take(OutputOptions, given).folder / JSON_NAME)
        click.echo("\n".join(summary_lines(report)))


COMMANDS = (count, train, encode, mix, run, evaluate)
