"""Forecast what the stages of a run would take from each source, without ordering any document.

Documents that go by the same name as each other in every stage form a *part*, which is used evenly.
So it is enough to follow each part's repeats. A stage takes first from its source's least used
parts, as water fills a basin.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import Array
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.mixing.accounting import describe_shares
from bpe_spark.mixing.budget import Given, budget_of, shares_of, wanted_tokens
from bpe_spark.mixing.source_shards import Size, SourceShard
from bpe_spark.shards.estimate import SAMPLE_SCALE
from bpe_spark.shards.manifest import SourceShare
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.provenance import carried_schema, read_numbers

# A folder's name, and then the part's name in each stage, or None where it cannot be taken.
Part = tuple[str | None, ...]


class StageInputs(NamedTuple):
    """A stage's options, and the training split of its sources. Its folders must have names."""

    options: MixOptions
    source_shards: list[SourceShard]
    sizes: Mapping[str, Size]


class StageForecast(NamedTuple):
    budget: int
    shares: dict[str, SourceShare]
    repeats: dict[str, float]  # of each folder and each weighted name, up to the stage's end


def forecast(
    stages: Mapping[str, StageInputs], scales: Mapping[str, float]
) -> dict[str, StageForecast]:
    """Forecast each stage. A folder in `scales` is a sample, whose tokens count so many times."""
    sizes = _part_sizes(list(stages.values()))
    parts = np.array(list(sizes), object).reshape(len(sizes), len(stages) + 1)
    tokens = np.array([size * scales.get(str(part[0]), 1) for part, size in sizes.items()], float)
    repeats, forecasts = np.zeros(len(sizes)), {}
    followed = {name: parts[:, 0] == name for name in parts[:, 0]}
    for column, (stage, (options, _, measured)) in enumerate(stages.items(), 1):
        members = {name: parts[:, column] == name for name in measured}
        scaled = {n: measured[n]._replace(tokens=round(tokens @ m)) for n, m in members.items()}
        used, seen = tokens * repeats, tokens * np.minimum(repeats, 1)
        given = {name: Given(round(used @ m), round(seen @ m)) for name, m in members.items()}
        try:
            shares = shares_of(scaled, options)
            budget = budget_of(shares, scaled, given, options)
        except BpeSparkError as error:
            raise refusal("In the stage {}: {}", stage, error.message) from None
        wanted = wanted_tokens(shares, budget)
        for name in shares:
            rows = members[name]
            repeats[rows] = _filled(repeats[rows], tokens[rows], wanted[name])
            followed.setdefault(name, rows)
        described = describe_shares({"train": {n: scaled[n] for n in shares}}, wanted, given)
        totals = {n: (tokens * repeats) @ m / max(tokens @ m, 1) for n, m in followed.items()}
        forecasts[stage] = StageForecast(
            budget, described, {n: float(t) for n, t in totals.items()}
        )
    return forecasts


def _filled(repeats: Array, tokens: Array, wanted: int) -> Array:
    """Raise the lowest repeats to one level, so that this many more tokens are taken."""
    order = np.argsort(repeats)
    levels = (wanted + (tokens * repeats)[order].cumsum()) / tokens[order].cumsum()
    return repeats.clip(levels.min())


def _part_sizes(stages: list[StageInputs]) -> Counter[Part]:
    """Count each part's tokens. A stage that lacks a shard has None in its place."""
    by_shard: dict[tuple[str, str], list[SourceShard | None]] = {}
    for number, stage in enumerate(stages):
        for view in stage.source_shards:
            key = str(view.folder_name), view.shard.name
            by_shard.setdefault(key, [None] * len(stages))[number] = view
    sizes = Counter[Part]()
    for (folder, _), views in by_shard.items():
        for names, tokens in _parts_of(views):
            sizes[folder, *names] += tokens
    return sizes


def _scaled_lengths(view: SourceShard) -> Array:
    """Return the documents' lengths. A sample has too many long ones, which is made up for."""
    lengths = view.lengths()
    if SAMPLE_SCALE not in carried_schema(view.shard).names:
        return lengths
    scaled = lengths * read_numbers(view.shard, SAMPLE_SCALE)[0]
    return np.asarray(scaled * (lengths.sum() / scaled.sum()))


def _parts_of(views: list[SourceShard | None]) -> Iterator[tuple[Part, int]]:
    present = [view for view in views if view]
    if all(view.is_plain for view in present):
        yield tuple(view and str(view.source) for view in views), present[0].shard.tokens
        return
    labels, numbers = [], np.zeros(present[0].shard.documents, np.int64)
    for view in views:
        names, codes = view.sources() if view else ([], np.zeros_like(numbers))
        codes = np.where(view.is_kept(), codes, len(names)) if view else codes
        labels.append(([*names, None], codes))
        _, firsts, numbers = np.unique(numbers * (len(names) + 1) + codes, True, True)
    sums = np.bincount(numbers, _scaled_lengths(present[0]))
    for first, tokens in zip(firsts.tolist(), sums.tolist(), strict=True):
        yield tuple(names[codes[first]] for names, codes in labels), round(tokens)
