"""The commands that run on Spark: count, train, encode, mix, build, import, run and evaluate."""

from importlib import import_module
from typing import Any

import click
from click.core import ParameterSource

from bpe_spark.cli.flags import flags, take
from bpe_spark.cli.help_text import command
from bpe_spark.commands import arguments
from bpe_spark.errors import printable
from bpe_spark.options import Options
from bpe_spark.progress import log
from bpe_spark.registry import deferred
from bpe_spark.spark.options import SparkOptions
from bpe_spark.storage import Location
from bpe_spark.storage.options import OutputOptions

ENCODE_EXAMPLE = "--input data --tokenizer openai-community/gpt2 --eos '<|endoftext|>' --output out"


def _call_on_spark(target: str, arguments_class: type[Options], given: dict[str, Any]) -> Any:
    """Start Spark, and run a command. `target` is "module:function" in `bpe_spark.commands`."""
    from bpe_spark.commands.precompile import precompile_in_background
    from bpe_spark.spark.runners import launch

    settings, taken = take(SparkOptions, given), take(arguments_class, given)
    with precompile_in_background(target.partition(":")[0], settings), launch(settings) as runner:
        if isinstance(taken, arguments.TrainArguments | arguments.RunArguments):
            import_module("bpe_spark.trainers.learners")  # Numba loads while the JVM starts
        return deferred(f"commands.{target}")(runner, taken)


def _run_on_spark(target: str, arguments_class: type[Options], given: dict[str, Any]) -> None:
    """Run a command and say how to read its output, or do its dry run."""
    if given.get("dry_run"):
        from bpe_spark.cli.summaries import preview_lines
        from bpe_spark.commands.dry_run import dry_run

        click.echo(
            "\n".join(preview_lines(dry_run(take(arguments.preview_class(arguments_class), given))))
        )
        return
    _call_on_spark(target, arguments_class, given)
    from bpe_spark.cli.next_steps import tell_how_to_read

    folder = take(OutputOptions, given).folder
    if arguments_class is arguments.RunArguments:
        log.info(f"The tokenizer is in {folder / 'tokenizer'}.")
        folder /= "shards"
    tell_how_to_read(folder)


@command("--input corpus/ --output words", first="input output dry_run overwrite")
@flags(arguments.CountArguments, SparkOptions)
def count(**given: Any) -> None:
    """Count a corpus's words into a Parquet table."""
    _run_on_spark("count:count_command", arguments.CountArguments, given)


@command(
    "--input corpus/ --vocab-size 32k --output tokenizer",
    "--input greek/ --extend openai-community/gpt2 --add-tokens 8k --output extended",
    first="input words vocab_size output special_tokens dry_run overwrite",
)
@flags(arguments.TrainArguments, SparkOptions)
def train(**given: Any) -> None:
    """Train a tokenizer on word tables, or on a corpus."""
    origin = click.get_current_context().get_parameter_source
    if given["words"] and given["input"] and origin("words") != origin("input"):
        # One came from the config file, and the command line overrides it.
        given["input" if origin("words") == ParameterSource.COMMANDLINE else "words"] = ()
    _run_on_spark("train:train_command", arguments.TrainArguments, given)


@command(
    ENCODE_EXAMPLE,
    first="input tokenizer eos output format shuffle validation_fraction dry_run overwrite",
)
@flags(arguments.EncodeArguments, SparkOptions)
def encode(**given: Any) -> None:
    """Encode a corpus into token shards."""
    _run_on_spark("encode:encode_command", arguments.EncodeArguments, given)


@command(
    "--shards web --weight 3 --shards code --weight 1 --tokens 10B --output mixed",
    first="shards weights tokens after output format dry_run overwrite",
)
@flags(arguments.MixArguments, SparkOptions)
def mix(**given: Any) -> None:
    """Mix folders of shards into one, by shares of tokens."""
    if not given["dry_run"]:
        _run_on_spark("mix:mix_command", arguments.MixArguments, given)
        return
    from bpe_spark.commands.mix import planned_shares
    from bpe_spark.shards.summary import share_lines

    budget, shares = planned_shares(take(arguments.MixPreviewArguments, given))
    click.echo("\n".join(map(printable, share_lines(shares))))
    click.echo(f"Would write {budget:,} training tokens.")


@command("recipe.toml --dry-run", "recipe.toml", first="dry_run overwrite")
@click.argument("recipe", metavar="RECIPE.toml")
@flags(arguments.BuildArguments, SparkOptions, but="recipe")
def build(**given: Any) -> None:
    """Encode a recipe's sources, and mix its stages."""
    if not given["dry_run"]:
        built = _call_on_spark("build:build_command", arguments.BuildArguments, given)
        from bpe_spark.cli.next_steps import tell_how_to_read_stages

        tell_how_to_read_stages(Location.of(built["output"]))
        return
    from bpe_spark.cli.summaries import recipe_lines
    from bpe_spark.commands.build_preview import preview_build

    click.echo("\n".join(recipe_lines(preview_build(take(arguments.BuildArguments, given)))))


@command(
    "--input old/ --tokenizer openai-community/gpt2 --eos '<|endoftext|>' --output shards",
    first="input tokenizer eos output overwrite",
    name="import",
)
@flags(arguments.ImportArguments, SparkOptions)
def import_tokens(**given: Any) -> None:
    """Make shards of another tool's token files.

    It reads those of Megatron, nanotron, OLMo and llm.c, NumPy's arrays, and bare tokens.
    """
    _run_on_spark("import_tokens:import_command", arguments.ImportArguments, given)


@command(
    "--input corpus/ --vocab-size 32k --output out",
    first="input vocab_size output format shuffle validation_fraction dry_run overwrite",
)
@flags(arguments.RunArguments, SparkOptions)
def run(**given: Any) -> None:
    """Count, train and encode, into DIR/words, tokenizer and shards."""
    _run_on_spark("run:run_command", arguments.RunArguments, given)


@command(
    "--input corpus/ --tokenizer ours --tokenizer openai-community/gpt2 --output report",
    first="input tokenizers output group_field dry_run overwrite",
)
@flags(arguments.EvaluateArguments, SparkOptions)
def evaluate(**given: Any) -> None:
    """Compare tokenizers on a corpus, in an HTML report."""
    from bpe_spark.cli.summaries import summary_lines
    from bpe_spark.evaluation.folder import JSON_NAME
    from bpe_spark.storage.manifest import read_json

    _run_on_spark("evaluate:evaluate_command", arguments.EvaluateArguments, given)
    if not given["dry_run"]:
        report = read_json(take(OutputOptions, given).folder / JSON_NAME)
        click.echo("\n".join(summary_lines(report)))


COMMANDS = (encode, build, mix, train, run, count, evaluate, import_tokens)
