"""Turn the sources' weights into whole numbers, so that pair counts stay exact.

Each source's counts are multiplied by its weight times a common *unit*, and so are the thresholds.
"""

import math
from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log

_STEPS = 1 << 10  # in the smallest weight, where weights have to be rounded
_DECIMALS = Context(prec=30)  # not floats, whose powers differ between platforms


def count_unit(weights: Sequence[float], temperature: float | None) -> int:
    """Return what one occurrence at a weight of 1 counts for: 4, for the weights 1 and 0.25."""
    unit = math.lcm(*(Fraction(str(weight)).denominator for weight in weights))
    if temperature is None and unit <= _STEPS:
        return unit
    return _STEPS * math.ceil(1 / min([1, *weights]))


def multipliers(
    sizes: Sequence[int], weights: Sequence[float], temperature: float | None
) -> list[int]:
    """Return the whole number that each source's counts are multiplied by.

    At a temperature T, shares go as size ** (1 / T), and the largest source counts once.
    """
    unit = count_unit(weights, temperature)
    scaled = [Fraction(str(weight)) * unit for weight in weights or [1] * len(sizes)]
    if temperature is not None:
        scaled = [
            weight * _boost(max(sizes), size, temperature)
            for weight, size in zip(scaled, sizes, strict=True)
        ]
    return [max(round(weight), 1) for weight in scaled]


def weigh_sources(
    names: Sequence[str], sizes: Sequence[int], weights: Sequence[float], temperature: float | None
) -> list[dict[str, Any]]:
    """Log and return each source's size, its multiplier and its share of the weighted text."""
    factors, unit = multipliers(sizes, weights, temperature), count_unit(weights, temperature)
    total = sum(size * factor for size, factor in zip(sizes, factors, strict=True)) or 1
    if total >= 1 << 63:
        raise BpeSparkError("The weighted counts do not fit in 64 bits. Give weights nearer to 1.")
    sources = []
    for name, size, factor in zip(names, sizes, factors, strict=True):
        share = size * factor / total
        sources.append({"source": name, "text_bytes": size, "multiplier": factor, "share": share})
        log.info(f"{name} counts {factor / unit:.4g} times: {share:.1%} of the text.")
    return sources


def _boost(largest: int, size: int, temperature: float) -> Fraction:
    """Return how many times a source of this size counts at this temperature."""
    if not size:
        return Fraction(1)
    exponent = _DECIMALS.subtract(1, _DECIMALS.divide(1, Decimal(str(temperature))))
    return Fraction(_DECIMALS.power(_DECIMALS.divide(largest, size), exponent))
