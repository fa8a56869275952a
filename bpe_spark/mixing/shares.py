"""How many tokens a mix takes of each source."""

import math
from collections.abc import Mapping
from fractions import Fraction

from bpe_spark.errors import refusal
from bpe_spark.mixing.source_shards import Size
from bpe_spark.shards.options import MixOptions
from bpe_spark.weights import by_name, require_each_named


def wanted_tokens(sizes: Mapping[str, Size], options: MixOptions) -> dict[str, int]:
    """`sizes` are those of every source's training split, folders in their order."""
    shares = _shares(sizes, options)
    budgets = {name: sizes[name].tokens / share for name, share in shares.items()}
    scarcest = min(budgets, key=budgets.__getitem__)  # the first to be used up
    most = math.floor(budgets[scarcest] * Fraction(str(options.max_repeats)))
    budget = options.tokens or (budgets[scarcest] if options.max_repeats >= 1 else most)
    if options.tokens and options.tokens > most:
        raise refusal(
            "{} would be repeated {:,.2f} times, and {max_repeats} is {:g}. The largest budget "
            "that fits is {} tokens. Lower {tokens} or that source's weight, or raise the limit.",
            *(scarcest, float(budget / budgets[scarcest]), options.max_repeats, most),
        )
    return {name: round(budget * shares.get(name, 0)) for name in sizes}


def _shares(sizes: Mapping[str, Size], options: MixOptions) -> dict[str, Fraction]:
    """Of the sources that have one."""
    parts = {
        name: Fraction(str(weight)) for name, weight in _weights(sizes, options).items() if weight
    }
    if not parts:
        raise refusal("Other folders hold out every training document. Check {shards}.")
    for name in (name for name in parts if not sizes[name].tokens):
        raise refusal(
            "{} has no training document that is not held out, a duplicate or overlong. "
            "Leave it out of {shards}, or give it a {weights} of 0 by name.",
            name,
        )
    largest = max(sizes[name].tokens for name in parts)
    for name in parts:
        if options.temperature not in (None, 1):
            evened = (sizes[name].tokens / largest) ** (1 / (options.temperature or 1))
            parts[name] *= Fraction(max(evened, 1e-300))
        elif options.temperature or not options.weights:
            parts[name] *= sizes[name].tokens
    total = sum(parts.values())
    return {name: part / total for name, part in parts.items()}


def _weights(sizes: Mapping[str, Size], options: MixOptions) -> dict[str, float]:
    if named := by_name("weights", options.weights):
        require_each_named("weights", named, {name: own.tokens for name, own in sizes.items()})
        return {name: float(named.get(name, 0)) for name in sizes}
    if options.weights:
        return dict(zip(sizes, options.weights, strict=True))
    return {name: float(size.tokens > 0) for name, size in sizes.items()}
