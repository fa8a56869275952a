"""The jobs before training's rounds: weighing the word tables, and counting characters."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log
from bpe_spark.spark.classic import Cluster
from bpe_spark.stages.count import combine_tables
from bpe_spark.storage import Location
from bpe_spark.training.slicing import Slicer, SliceRows
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.training.weights import multipliers
from bpe_spark.words.table import WordTable


def weigh_tables(
    cluster: Cluster, tables: Sequence[WordTable], names: Sequence[str], spec: TrainerSpec
) -> list[dict[str, Any]] | None:
    """Each source's size, the multiplier of its counts and its share, if weights were asked for."""
    options = spec.options
    if not options.is_weighted:
        return None
    sizes = [_text_bytes(cluster, table) for table in tables]
    factors = multipliers(sizes, options.weights, options.temperature)
    total = sum(size * factor for size, factor in zip(sizes, factors, strict=True)) or 1
    if total >= 1 << 63:
        raise BpeSparkError(
            "The weighted counts do not fit in 64 bits. Give weights that are closer to 1."
        )
    sources: list[dict[str, Any]] = []
    for name, size, factor in zip(names, sizes, factors, strict=True):
        share = size * factor / total
        sources.append({"source": name, "text_bytes": size, "multiplier": factor, "share": share})
        log.info(f"{name} counts {factor / spec.count_unit:.4g} times: {share:.1%} of the text.")
    return sources


def shares_of(
    cluster: Cluster,
    tables: Sequence[WordTable],
    weighed: list[dict[str, Any]] | None,
    work: Location,
    spec: TrainerSpec,
) -> Slicer:
    weights: Counter[Location] = Counter()
    for index, table in enumerate(tables):
        for file in table.files:
            weights[file] += weighed[index]["multiplier"] if weighed else 1
    least = spec.options.min_word_count
    if least == 1:
        return Slicer(weights, 1)
    if len(tables) > 1 or tables[0].is_bare:  # rare means rare in the sum
        weights = Counter(combine_tables(cluster, weights, work / "combined"))
    return Slicer(weights, least * spec.count_unit)


def count_characters(cluster: Cluster, shares: list[SliceRows], marking: int) -> Counter[int]:
    counted = cluster.context.parallelize(shares, len(shares)).map(partial(_codes_in, marking))
    totals: Counter[int] = Counter()
    for counts in cluster.collect("alphabet", counted):
        totals.update(counts)
    return totals


def _text_bytes(cluster: Cluster, table: WordTable) -> int:
    if table.text_bytes is not None:
        return table.text_bytes
    shares = Slicer(Counter(table.files), 1).deal(cluster.slots)
    sizes = cluster.context.parallelize(shares, len(shares)).map(_text_bytes_in)
    return sum(cluster.collect("weigh", sizes))


def _text_bytes_in(share: SliceRows) -> int:
    return sum(batch.text_bytes for batch in share.kept_batches(Counter()))


def _codes_in(marking: int, share: SliceRows) -> dict[int, int]:
    from bpe_spark.training.alphabet import count_codes

    return count_codes(share.kept_batches(Counter()), marking)
