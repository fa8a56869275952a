"""What training weighs: its inputs or tables in order, or the sources inside them by name."""

import os
from collections.abc import Sequence
from typing import Any

from bpe_spark.commands.arguments import RunArguments, TrainArguments
from bpe_spark.errors import named, refusal
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import SourceChoice
from bpe_spark.weights import by_name, require_each_named
from bpe_spark.wordcount.table import WordTable, tables_by_source

_FOR_EACH = ("weights", "parity_texts", "parity_ratios")


def in_order(
    arguments: TrainArguments | RunArguments, tables: Sequence[WordTable] = ()
) -> tuple[TrainOptions, SourceChoice | None]:
    """The options with bare values alone and, if those are for inner sources, which these are."""
    has_sources = any(table.sources for table in tables) if tables else bool(arguments.source_field)
    values: dict[str, dict[str, Any]] = {
        name: {source: float(n) for source, n in by_name(name, getattr(arguments, name)).items()}
        for name in ("weights", "parity_ratios")
    }
    texts = [os.fspath(text).split("=", 1) for text in arguments.parity_texts]
    if has_sources and all(len(parts) == 2 for parts in texts):
        values["parity_texts"] = dict(texts)
    values = {name: own for name, own in values.items() if own}
    bare = [name for name in _FOR_EACH if getattr(arguments, name) and name not in values]
    evens_sources = has_sources and arguments.temperature and not bare and not tables[1:]
    if not (values or evens_sources):
        for name in _FOR_EACH:
            arguments.require_one_for_each(name, "words" if tables else "input")
        return arguments.only(TrainOptions), None
    if bare:
        raise refusal("{} must name its sources too, as in en=…", named(bare[0]))
    names = dict.fromkeys(source for own in values.values() for source in own)
    kept = tuple(source for source in names if values.get("weights", {}).get(source) != 0)
    for name, own in values.items():
        require_each_named(name, own, {source: source in kept for source in names})
    ordered = {name: [own[source] for source in kept] for name, own in values.items()}
    choice = SourceChoice(kept, tuple(names), next(iter(values), "temperature"))
    return arguments.only(TrainOptions, **ordered), choice


def chosen_tables(
    tables: Sequence[WordTable], names: Sequence[str], choice: SourceChoice | None
) -> tuple[Sequence[WordTable], Sequence[str]]:
    """A table for each thing that is weighed, and its name."""
    if choice is None:
        return tables, names
    found = tables_by_source(tables)
    if choice.named:
        require_each_named(choice.option, choice.named, dict.fromkeys(found, 1))
    kept = choice.kept or list(found)
    return [found[name] for name in kept], kept
