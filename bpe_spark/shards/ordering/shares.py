"""How many tokens a mix takes of each source."""

import math
from collections.abc import Mapping
from fractions import Fraction

from bpe_spark.errors import refusal
from bpe_spark.shards.options import MixOptions


def wanted_tokens(sizes: Mapping[str, int], options: MixOptions) -> list[int]:
    """`sizes` are the sources' training tokens, by name."""
    shares = _shares(list(sizes.values()), options)
    budgets = {name: sizes[name] / share for name, share in zip(sizes, shares, strict=True)}
    scarcest = min(budgets, key=budgets.__getitem__)  # the first to be used up
    most = math.floor(budgets[scarcest] * Fraction(str(options.max_repeats)))
    budget = options.tokens or (budgets[scarcest] if options.max_repeats >= 1 else most)
    if options.tokens and options.tokens > most:
        raise refusal(
            "{} would be repeated {:,.2f} times, and {max_repeats} is {:g}. The largest budget "
            "that fits is {} tokens. Lower {tokens} or that folder's weight, or raise the limit.",
            *(scarcest, float(budget / budgets[scarcest]), options.max_repeats, most),
        )
    return [round(budget * share) for share in shares]


def _shares(sizes: list[int], options: MixOptions) -> list[Fraction]:
    parts = [Fraction(str(weight)) for weight in options.weights] or [Fraction(1)] * len(sizes)
    if options.temperature not in (None, 1):
        largest, power = max(sizes), 1 / (options.temperature or 1)
        evened = (Fraction(max((size / largest) ** power, 1e-300)) for size in sizes)
        parts = [part * size for part, size in zip(parts, evened, strict=True)]
    elif options.temperature or not options.weights:
        parts = [part * size for part, size in zip(parts, sizes, strict=True)]
    return [part / sum(parts) for part in parts]
