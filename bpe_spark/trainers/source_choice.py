"""Decide what weights and parity apply to: the inputs in order, or sources that are named.

`weights=[3, 1]` weighs the first and the second input. `weights=["en=3", "es=1", "fr=0"]` weighs
the sources inside the inputs. It becomes `weights=[3, 1]`, with a `SourceChoice` that keeps `en`
and `es`, so that training deals only with lists in order.
"""

import os
from collections.abc import Sequence
from typing import Any

from bpe_spark.errors import named, refusal
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import SourceChoice
from bpe_spark.weights import by_name, require_each_named
from bpe_spark.wordcount.table import WordTable, tables_by_source

_PER_SOURCE_OPTIONS = ("weights", "parity_texts", "parity_ratios")


def choose_sources(
    arguments: TrainOptions, source_field: str | None, tables: Sequence[WordTable] = ()
) -> tuple[TrainOptions, SourceChoice | None]:
    """Return the options with no source names in them, and the sources that they are for.

    The choice is None if the values go with the command's inputs or word tables, in order.
    """
    has_sources = any(table.sources for table in tables) if tables else bool(source_field)
    by_option = _values_by_source(arguments, has_sources)
    unnamed = [name for name in _PER_SOURCE_OPTIONS if getattr(arguments, name)]
    unnamed = [name for name in unnamed if name not in by_option]
    evens_sources = has_sources and arguments.temperature and not unnamed and len(tables) <= 1
    if not (by_option or evens_sources):
        for name in _PER_SOURCE_OPTIONS:
            arguments.require_one_for_each(name, "words" if tables else "input")
        return arguments.only(TrainOptions), None
    if unnamed:
        raise refusal("{} must name its sources too, as in en=…", named(unnamed[0]))
    sources = dict.fromkeys(source for values in by_option.values() for source in values)
    kept = tuple(source for source in sources if by_option.get("weights", {}).get(source) != 0)
    for name, values in by_option.items():
        require_each_named(name, values, {source: source in kept for source in sources})
    ordered = {name: [values[source] for source in kept] for name, values in by_option.items()}
    choice = SourceChoice(kept, tuple(sources), next(iter(by_option), "temperature"))
    return arguments.only(TrainOptions, **ordered), choice


def chosen_tables(
    tables: Sequence[WordTable], names: Sequence[str], choice: SourceChoice | None
) -> tuple[Sequence[WordTable], Sequence[str]]:
    """Return a table for each input or source that is weighed, and their names."""
    if choice is None:
        return tables, names
    by_source = tables_by_source(tables)
    if choice.named:
        require_each_named(choice.option, choice.named, dict.fromkeys(by_source, 1))
    kept = choice.kept or list(by_source)
    return [by_source[name] for name in kept], kept


def _values_by_source(arguments: TrainOptions, has_sources: bool) -> dict[str, dict[str, Any]]:
    """Return the values of each option that names its sources."""
    by_option: dict[str, dict[str, Any]] = {}
    for name in ("weights", "parity_ratios"):
        if numbers := by_name(name, getattr(arguments, name)):
            by_option[name] = {source: float(number) for source, number in numbers.items()}
    texts = [os.fspath(text).split("=", 1) for text in arguments.parity_texts]
    if has_sources and texts and all(len(parts) == 2 for parts in texts):
        by_option["parity_texts"] = dict(texts)
    return by_option
