"""Turn a mix's weights into each source's share of its tokens, and refuse too many repeats."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from bpe_spark.errors import dead_end
from bpe_spark.mixing.source_shards import Size
from bpe_spark.shards.options import MixOptions
from bpe_spark.weights import by_name, require_each_named

Shares = dict[str, Fraction]  # of the sources whose weight is not 0; they add up to 1


class Given(NamedTuple):
    """What the earlier stages took of a source's documents, in tokens."""

    tokens: int = 0  # with each repeat counted
    seen: int = 0  # without


def shares_of(sizes: Mapping[str, Size], options: MixOptions) -> Shares:
    """Work out the sources' shares. `sizes` has their training splits, in order."""
    weights = {
        name: Fraction(str(weight)) for name, weight in _weights(sizes, options).items() if weight
    }
    if not weights:
        raise dead_end(
            "No training document is left that is not held out, listed or filtered out. "
            "Check {shards} and {where}."
        )
    for name in (name for name in weights if not sizes[name].tokens):
        raise dead_end(
            "{} has no training document that is not held out, a duplicate, overlong, filtered "
            "out or in a selection. Give it a {weights} of 0.",
            name,
        )
    largest = max(sizes[name].tokens for name in weights)
    for name in weights:
        if options.temperature not in (None, 1):
            evened = (sizes[name].tokens / largest) ** (1 / (options.temperature or 1))
            weights[name] *= Fraction(max(evened, 1e-300))
        elif options.temperature or not options.weights:
            weights[name] *= sizes[name].tokens
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def budget_of(
    shares: Shares, sizes: Mapping[str, Size], given: Mapping[str, Given], options: MixOptions
) -> int:
    """Return the mix's training tokens. By default, they are the most that repeat no document."""
    before = {name: given.get(name, Given()) for name in shares}
    limits = {
        name: (_most_passes(sizes[name], options) * sizes[name].tokens - before[name].tokens)
        / share
        for name, share in shares.items()
    }
    unseen = {name: (sizes[name].tokens - before[name].seen) / shares[name] for name in shares}
    scarcest = min(limits, key=limits.__getitem__)  # the first to reach its limit
    most = max(math.floor(limits[scarcest]), 0)
    budget = options.tokens or math.floor(min(unseen.values()))
    if not budget:
        raise dead_end(
            "The earlier stages have used all of {}. Give {tokens} to repeat it, or a {weights} "
            "of 0.",
            min(unseen, key=unseen.__getitem__),
        )
    if budget > most and (options.tokens or not most):
        size = sizes[scarcest]
        passes = (before[scarcest].tokens + budget * shares[scarcest]) / size.tokens
        raise dead_end(
            "{} would be repeated {:,.2f} times{}, and {max_repeats} is {:g}. The largest budget "
            "that fits is {} tokens. Lower {tokens} or that source's weight, or raise the limit.",
            scarcest,
            float(passes) if size.copies == 1 else math.ceil(passes) * size.copies,
            _why_more(size, before[scarcest]),
            *(options.max_repeats, most),
        )
    return min(budget, most)


def wanted_tokens(shares: Shares, budget: int) -> dict[str, int]:
    return {name: math.ceil(budget * share) for name, share in shares.items()}


def _most_passes(size: Size, options: MixOptions) -> Fraction:
    """Count the passes allowed. Part of a pass over a mix may meet all of a document's copies."""
    limit = Fraction(str(options.max_repeats))
    if size.copies == 1:
        return limit
    return min(limit, Fraction(1)) if options.is_conversion else Fraction(limit // size.copies)


def _why_more(size: Size, before: Given) -> str:
    if size.copies > 1:
        return f", as it is a mix that holds a document up to {size.copies} times"
    return " with the earlier stages" if before.tokens else ""


def _weights(sizes: Mapping[str, Size], options: MixOptions) -> dict[str, float]:
    if named := by_name("weights", options.weights):
        require_each_named("weights", named, {name: size.tokens for name, size in sizes.items()})
        return {name: float(named.get(name, 0)) for name in sizes}
    if options.weights:  # the folders for validation alone come last, and have none
        return dict(zip(sizes, options.weights, strict=False))
    return {name: float(size.tokens > 0) for name, size in sizes.items()}
