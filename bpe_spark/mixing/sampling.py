"""Decide how many tokens a mix takes from each source, and which documents give them.

`wanted_tokens` turns the weights into tokens. Documents are then drawn without replacement. Each
has a seeded key. All are taken as often as the whole source fits, and those below a threshold once
more. The threshold is found by adding up tokens in ever finer ranges of keys, so the driver never
sees a document.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from bpe_spark.arrays import I64, U64, Array
from bpe_spark.errors import refusal
from bpe_spark.mixing.source_shards import Size, Sizes, SourceShard, SourceShards
from bpe_spark.shards.options import MixOptions
from bpe_spark.shards.shuffle import shuffle_keys
from bpe_spark.spark.runner import Runner
from bpe_spark.weights import by_name, require_each_named

_BIN_BITS = 8
_BINS = 1 << _BIN_BITS
_TOLERANCE = 1e-4  # of the wanted tokens
Histogram = tuple[str, I64]  # a source, and columns of a bin, its documents and its tokens


@dataclass(frozen=True)
class Draw:
    """What is taken from one source: `copies` of all of it, and the keys below `threshold`.

    That makes `documents` and `tokens` so far. The threshold may yet rise by `2**open_bits`.
    """

    wanted: int
    copies: int
    documents: int
    tokens: int
    threshold: int = 0
    open_bits: int = 64

    @classmethod
    def of(cls, size: Size, wanted: int) -> Self:
        copies, rest = divmod(wanted, size.tokens or 1)
        return cls(
            wanted, copies, copies * size.documents, copies * size.tokens, 0, 64 if rest else 0
        )

    def narrowed(self, documents: I64, tokens: I64) -> Self:
        """Take the bins that fit. The next stays open, or is rounded if that is close enough."""
        missing, bits = self.wanted - self.tokens, self.open_bits - _BIN_BITS
        taken = int(tokens.cumsum().searchsorted(missing, "right"))
        missing -= int(tokens[:taken].sum())
        is_settled = (
            documents[taken] == 1 or tokens[taken] <= _TOLERANCE * self.wanted or not missing
        )
        taken += bool(is_settled and 2 * missing > tokens[taken])
        return replace(
            self,
            documents=self.documents + int(documents[:taken].sum()),
            tokens=self.tokens + int(tokens[:taken].sum()),
            threshold=self.threshold + (taken << bits),
            open_bits=0 if is_settled else bits,
        )


@dataclass(frozen=True)
class SourceSampling:
    """The draws of one split, by source."""

    draws: dict[str, Draw]
    seed: int = 0

    @classmethod
    def of_all(cls, sizes: dict[str, Size]) -> Self:
        """Take each document once."""
        return cls({source: Draw.of(size, size.tokens) for source, size in sizes.items()})

    @property
    def documents(self) -> int:
        return sum(draw.documents for draw in self.draws.values())

    @property
    def tokens(self) -> int:
        return sum(draw.tokens for draw in self.draws.values())

    def draws_of(self, source_shard: SourceShard) -> list[Draw]:
        """List the draws that may take documents from a shard."""
        return (
            list(self.draws.values())
            if source_shard.source is None
            else [self.draws[source_shard.source]]
        )

    def copies(self, source_shard: SourceShard) -> I64:
        """Count how often each document of the shard is drawn."""
        names, codes = source_shard.sources()
        draws = [self.draws[name] for name in names]
        copies = np.array([draw.copies for draw in draws])[codes]
        if any(draw.threshold for draw in draws):
            highest = np.array([max(draw.threshold - 1, 0) for draw in draws], np.uint64)[codes]
            has_extra = np.array([draw.threshold > 0 for draw in draws])[codes]
            copies += has_extra & (self._keys(source_shard) <= highest)
        return np.where(source_shard.is_kept(), copies, 0)

    def send_histograms(
        self, partitions: int, source_shards: Iterable[SourceShard]
    ) -> Iterator[tuple[int, Histogram]]:
        for source_shard in source_shards:
            for source, counts in self._histograms(source_shard):
                yield xxh3_64_intdigest(source.encode()) % partitions, (source, counts)

    def narrow(self, _: int, messages: Iterable[tuple[int, Histogram]]) -> dict[str, Draw]:
        totals: dict[str, I64] = {}
        for _, (source, counts) in messages:
            totals.setdefault(source, np.zeros((2, _BINS), np.int64))[:, counts[0]] += counts[1:]
        return {
            source: self.draws[source].narrowed(*histogram) for source, histogram in totals.items()
        }

    def _histograms(self, source_shard: SourceShard) -> Iterator[Histogram]:
        """Count a shard's documents and tokens in the range of keys that each source has open."""
        names, codes = source_shard.sources()
        draws = [self.draws[name] for name in names]
        bits = np.array([draw.open_bits for draw in draws], np.uint64)[codes]
        lowest = np.array([draw.threshold if draw.open_bits else 0 for draw in draws], np.uint64)
        bins = self._keys(source_shard) - lowest[codes] >> bits - np.uint64(_BIN_BITS)
        is_open: Array = (bits > 0) & (bins < _BINS) & source_shard.is_kept()
        cells = codes[is_open] * _BINS + bins[is_open].astype(np.int64)
        cells, places, documents = np.unique(cells, return_inverse=True, return_counts=True)
        tokens = np.zeros(len(cells), np.int64)
        np.add.at(tokens, places, source_shard.lengths()[is_open])
        present_codes, starts = np.unique(cells // _BINS, return_index=True)
        counts = np.split(np.stack([cells % _BINS, documents, tokens]), starts[1:], axis=1)
        return zip((names[code] for code in present_codes.tolist()), counts, strict=False)

    def _keys(self, source_shard: SourceShard) -> U64:
        seed = xxh3_64_intdigest(b"draw %d" % source_shard.folder, self.seed)
        return shuffle_keys(source_shard.first, source_shard.shard.documents, seed)


def sample_sources(
    runner: Runner, source_shards: SourceShards, sizes: Sizes, options: MixOptions
) -> dict[str, SourceSampling]:
    """Choose each split's documents: a share of each source to train on, and all to validate on."""
    if not options.overlong:
        _refuse_overlong(sizes, options)
    wanted = wanted_tokens(sizes["train"], options)
    draws = {name: Draw.of(size, wanted[name]) for name, size in sizes["train"].items()}
    train = _find_thresholds(
        runner, SourceSampling(draws, options.seed or 0), source_shards["train"]
    )
    if not train.documents:
        raise refusal("{tokens} is too few for even one document. Raise it.")
    if "validation" not in sizes:
        return {"train": train}
    left_out = dict.fromkeys(options.sources_left_out, Size())
    return {"train": train, "validation": SourceSampling.of_all(sizes["validation"] | left_out)}


def _refuse_overlong(sizes: Sizes, options: MixOptions) -> None:
    for name in sizes["train"].keys() - options.sources_left_out:
        if count := sum(sizes[split][name].overlong for split in sizes):
            raise refusal(
                "{} has conversations that are longer than a row: {:,}. "
                "Raise {pack}, or use {overlong:truncate} or {overlong:drop}.",
                name,
                count,
            )


def _find_thresholds(
    runner: Runner, sampling: SourceSampling, source_shards: list[SourceShard]
) -> SourceSampling:
    """Run a job for each finer range of keys, until every source's threshold is known."""
    while unsettled := {name for name, draw in sampling.draws.items() if draw.open_bits}:
        asked = [
            shard for shard in source_shards if shard.source is None or shard.source in unsettled
        ]
        partitions = min(len(unsettled), runner.slots)
        send = partial(sampling.send_histograms, partitions)
        for narrowed in runner.shuffle(
            "Choosing documents", send, asked, 1, sampling.narrow, partitions
        ):
            sampling = replace(sampling, draws=sampling.draws | narrowed)
    return sampling


def wanted_tokens(sizes: Mapping[str, Size], options: MixOptions) -> dict[str, int]:
    """Divide the budget among the sources. `sizes` has their training splits, in order."""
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
    """Return the share of each source whose weight is not 0. The shares add up to 1."""
    weights = {
        name: Fraction(str(weight)) for name, weight in _weights(sizes, options).items() if weight
    }
    if not weights:
        raise refusal("Other folders hold out every training document. Check {shards}.")
    for name in (name for name in weights if not sizes[name].tokens):
        raise refusal(
            "{} has no training document that is not held out, a duplicate or overlong. "
            "Leave it out of {shards}, or give it a {weights} of 0 by name.",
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


def _weights(sizes: Mapping[str, Size], options: MixOptions) -> dict[str, float]:
    if named := by_name("weights", options.weights):
        require_each_named("weights", named, {name: size.tokens for name, size in sizes.items()})
        return {name: float(named.get(name, 0)) for name in sizes}
    if options.weights:
        return dict(zip(sizes, options.weights, strict=True))
    return {name: float(size.tokens > 0) for name, size in sizes.items()}
