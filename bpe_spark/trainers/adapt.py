"""Fit a parent tokenizer to a corpus: count its tokens, shrink it, and measure the result."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from bpe_spark.arrays import I64
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.pretokenize.unicode import named_set
from bpe_spark.spark.runner import Runner
from bpe_spark.storage.inputs import is_path
from bpe_spark.tokenizer.editing import with_only
from bpe_spark.tokenizer.io.native import write_model
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.loop import Learned
from bpe_spark.trainers.parent import Lineage
from bpe_spark.trainers.scripts import Scripts, matches
from bpe_spark.trainers.shrink import Shrinking
from bpe_spark.trainers.slicing import NO_WORDS, Slicer, SliceRows, useful_slices
from bpe_spark.trainers.spec import TrainerSpec


class Usage(NamedTuple):
    """How often a tokenizer gives each token on some words."""

    counts: I64  # by ID
    totals: Counter[str]  # the words' totals

    def plus(self, other: "Usage") -> "Usage":
        return Usage(self.counts + other.counts, self.totals + other.totals)


def count_usage(stored: bytes, rows: SliceRows) -> Usage:
    """Encode a slice's words with a serialized tokenizer, and count its tokens."""
    from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

    model = Tokenizer.deserialize(stored).model
    assert model is not None
    encoder, usage = word_encoder(model), Usage(np.zeros(model.vocab_size, np.int64), Counter())
    for batch in rows.kept_batches(Counter()):
        encoded = encoder.encode(batch.words)
        np.add.at(usage.counts, encoded.ids, batch.counts.repeat(np.diff(encoded.offsets)))
        usage.totals.update(batch.totals)
    return usage


def count_cut_words(scripts: Sequence[str], rows: SliceRows) -> tuple[int, int]:
    """Count the words that start with a combining mark, and all words, in these scripts or in any.

    No whole word starts with a mark. But Llama 3's pattern ends a word at the first character that
    is not a letter, so it cuts `किताब` into `क`, `ित` and `ाब`, and no merge can join those.
    """
    cut = total = 0
    for batch in rows.kept_batches(Counter()):
        counts = batch.counts * Scripts(scripts).are_in(batch.words) if scripts else batch.counts
        cut += int(counts[matches(batch.words, named_set("M"), at_start=True)].sum())
        total += int(counts.sum())
    return cut, total


class Fitting:
    """The steps that training takes when it extends or shrinks a parent tokenizer.

    It is made before the words are counted, so that an impossible size is refused at once.
    """

    def __init__(self, runner: Runner, spec: TrainerSpec) -> None:
        assert spec.parent is not None and spec.settings is not None
        self._runner, self._spec, self._parent = runner, spec, spec.parent
        every_id = range(spec.parent.vocab_size)
        self._lineages = [Lineage(spec.parent, spec.settings, every_id, spec.options.eos)]
        self._added = spec.options.add_tokens or 0
        if spec.options.shrink is not None:
            self._shrinking = Shrinking(spec.parent, spec.settings.ids_in(spec.parent))
            self._require_sizes(self._shrinking.sizes)
            self._require_room_for_bytes()

    def weigh_parent(self, words: Slicer) -> None:
        """Count how often the parent gives each of its tokens on these words."""
        self._parent_usage = self._measure_usage(self._parent, words)
        if not self._parent_usage.totals["words"]:
            raise BpeSparkError(NO_WORDS)

    def shrunk(self, learn: Callable[..., Learned]) -> tuple[Learned, TrainerSpec]:
        """Shrink the parent to each size, and then call `learn` if tokens are to be added.

        Return the models, and the spec of the last step.
        """
        sizes: list[int | None] = [size - self._added for size in self._spec.options.vocab_size]
        counts, eos = self._parent_usage.counts.tolist(), self._spec.eos
        choices = [self._shrinking.kept(counts, size) for size in sizes or [None]]
        self._lineages = [replace(self._lineages[0], kept=kept) for kept in choices]
        eos = eos if eos in self._parent.special_tokens else None
        models = [with_only(self._parent, kept, eos) for kept in choices]
        if not self._added:
            return Learned([*models], dict(self._parent_usage.totals)), self._spec
        spec = self._spec.extending(models[0])
        return learn(spec=spec), spec

    def files(self, models: Sequence[Model]) -> list[dict[str, bytes]]:
        """Return each model's files, which keep the parent's settings."""
        lineages = self._lineages if self._lineages[1:] else self._lineages * len(models)
        return list(map(Lineage.files, lineages, models))

    def record(self, models: Sequence[Model], words: Slicer) -> dict[str, Any]:
        """Return the manifest's comparison of the new models with the parent.

        Counts are weighted as the words are.
        """
        *smaller, model = models
        options, kept = self._spec.options, len(self._lineages[-1].kept)
        is_cut_as_before = options.shrink is not None and not (options.vocab_size or self._added)
        after = self._parent_usage if is_cut_as_before else self._measure_usage(model, words)
        return {
            "name": self._parent_name,
            "vocab_size": self._parent.vocab_size,
            "added_tokens": model.vocab_size - kept,
            "removed_tokens": self._parent.vocab_size - kept,
            "text_bytes": self._parent_usage.totals["text_bytes"] // self._spec.count_unit,
            "tokens_before": self._total_tokens(self._parent_usage),
            "tokens_after": self._total_tokens(after),
            "tokens_at_smaller_sizes": {
                str(small.vocab_size): self._total_tokens(self._measure_usage(small, words))
                for small in smaller
            },
        }

    def share_cut_at_marks(self, words: Slicer) -> float:
        """Measure how many of the words that new tokens may come from start with a mark."""
        task = partial(count_cut_words, self._spec.options.scripts)
        counts = self._runner.map("Checking the words", task, self._slices(words))
        return sum(cut for cut, _ in counts) / max(sum(total for _, total in counts), 1)

    def _slices(self, words: Slicer) -> list[SliceRows]:
        return words.deal(min(useful_slices(words.nbytes), self._runner.slots))

    @property
    def _parent_name(self) -> str:
        """The parent's Hub name, or only the end of its path, since people upload the folder."""
        parent = self._spec.options.parent
        is_hub_name = isinstance(parent, str) and not os.path.lexists(parent)
        name = str(parent).partition("?")[0]
        return name if is_hub_name and not is_path(name) else PurePosixPath(name).name

    def _total_tokens(self, usage: Usage) -> int:
        return int(usage.counts.sum()) // self._spec.count_unit

    def _measure_usage(self, model: Model, words: Slicer) -> Usage:
        task, slices = partial(count_usage, write_model(model)), self._slices(words)
        return reduce(Usage.plus, self._runner.map("Counting tokens", task, slices))

    def _require_room_for_bytes(self) -> None:
        assert self._spec.extension is not None
        if 0 < self._added < (smallest := self._spec.extension.size - self._parent.vocab_size):
            problem = (
                f"the tokens that you name and the bytes that the parent lacks are {smallest:,}"
            )
            raise refusal("{add_tokens} cannot be {:,}: {}. Raise it.", self._added, problem)

    def _require_sizes(self, possible: range) -> None:
        smallest, largest = possible[0] + self._added, possible[-1] + self._added
        for size in self._spec.options.vocab_size:
            if size < smallest:
                problem = f"its bytes, added tokens and the like need at least {smallest:,}"
                raise refusal("{vocab_size} cannot be {:,}: {}. Raise it.", size, problem)
            if size > largest:
                problem = f"{self._spec.options.shrink} has only {possible[-1]:,} tokens"
                remedy = Message("Lower it, or give more with {add_tokens}")
                raise refusal("{vocab_size} cannot be {:,}: {}. {}.", size, problem, remedy)
