"""`bpe-spark evaluate`."""

from collections.abc import Callable
from typing import Any

import click

from bpe_spark.cli import config, flags
from bpe_spark.cli.spark_commands import stages_for
from bpe_spark.evaluation.options import COST_UNITS, OWN_PATTERN


def _repeatable(
    flag: str, metavar: str, text: str, **settings: Any
) -> Callable[[flags.Command], flags.Command]:
    name = flag.removeprefix("--") + "s"
    return click.option(flag, name, metavar=metavar, help=text, multiple=True, **settings)


@click.command()
@flags.documents()
@_repeatable("--tokenizer", "T", "A folder, a file or a Hub name. Repeatable.", required=True)
@_repeatable("--name", "NAME", "What to call each tokenizer, in order. Default: its path's end.")
@_repeatable("--pattern", "PATTERN", f"For each tokenizer, in order: a pattern, or {OWN_PATTERN}.")
@flags.output
@click.option("--group-field", metavar="NAME", help="The field to group by. Default: each --input.")
@click.option("--baseline", metavar="GROUP", help="What costs compare with. Default: the largest.")
@click.option("--cost-per", type=click.Choice(COST_UNITS), help="The unit of cost. Default: word.")
@click.option("--max-groups", type=int, help="Smaller groups are added up as one. Default: 40.")
@click.option("--model-width", type=int, help="Parameters in a token's embedding. Default: 4096.")
@_repeatable("--sample", "TEXT", "A text of your own to show in pieces. Repeatable.")
@flags.allow_special
@flags.reading
@flags.spark
@config.flag
def evaluate(
    input: tuple[str, ...], tokenizers: tuple[str, ...], output: str, **given: Any
) -> None:
    """Compare tokenizers on a corpus, into report.html and report.json."""
    from bpe_spark.evaluation.folder import JSON_NAME
    from bpe_spark.evaluation.terminal import summary_lines
    from bpe_spark.stages.evaluate import evaluate_tokenizers
    from bpe_spark.storage.manifest import read_json

    with stages_for(given) as (stages, options):
        evaluate_tokenizers(stages, input, tokenizers, output, **options)
    click.echo("\n".join(summary_lines(read_json(stages.location(output) / JSON_NAME))))
