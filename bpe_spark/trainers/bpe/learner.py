"""The `Learner` of every model but Unigram: set up the merge loop, and build a model from it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bpe_spark.progress import log
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.kinds import MAX_VOCAB_SIZE
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.alphabet import Alphabet
from bpe_spark.trainers.bpe.driver import Trainer
from bpe_spark.trainers.bpe.parity import LanguageTurns
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.bpe.superwords import within_limits
from bpe_spark.trainers.criteria import BYTES, Merge
from bpe_spark.trainers.extend import Extension
from bpe_spark.trainers.messages import Exchange, SliceBuilder
from bpe_spark.trainers.spec import TrainerSpec


class MergeLearner:
    """Learns merges over bytes, over an alphabet, or over the tokens of a parent."""

    unit = "merges"

    def __init__(
        self, spec: TrainerSpec, alphabet: Alphabet | None, extension: Extension[Any] | None = None
    ) -> None:
        self._spec = spec
        self._extension = extension or spec.extension
        self._base = (
            self._extension.base if self._extension else alphabet.tokens if alphabet else BYTES
        )
        self._fixed = self._extension.size if self._extension else spec.fixed_size(self._base)
        spec.require_room(self._fixed)
        merges = min(self._merges_in(spec.options.largest_size), MAX_VOCAB_SIZE - len(self._base))
        self.criteria = spec.criteria(self._base, merges)
        if self._extension:
            self.criteria = self._extension.restrict(self.criteria)
        if spec.most_words:
            admits = partial(within_limits, spec.most_words, self.criteria.admits)
            self.criteria = replace(self.criteria, admits=admits)
        self._turns: LanguageTurns | None = None
        self.build_slice: SliceBuilder = partial(
            Slice.build,
            tokens=self.criteria.tokens,
            alphabet=self._extension.alphabet if self._extension else alphabet,
        )

    def rounds(
        self, exchange: Exchange, checkpoint: dict[str, Any] | None
    ) -> Iterator[tuple[int, int]]:
        listed = checkpoint["merges"] if checkpoint else []
        if checkpoint and self._extension:
            listed = self._extension.learned_of(checkpoint)
        resumed = [Merge(*merge) for merge in listed]
        if resumed:
            log.info(f"Going on from the checkpoint at merge {len(resumed):,}.")
        options = self._spec.options
        cap = options.max_pairs or max(4 * self.criteria.tokens, 1 << 18)
        if options.languages:
            self._turns = LanguageTurns(options, self._spec.parallel, self.criteria.tokens)
            if checkpoint:
                pairs = np.array([merge[:2] for merge in resumed], np.int32).ravel()
                self._turns.resume(checkpoint["turns"], pairs)
        self._trainer = trainer = Trainer(exchange, self.criteria, cap, resumed, self._turns)
        self._settled = trainer.done  # the merges of whole rounds
        for _ in trainer.rounds():
            self._settled = trainer.done
            yield trainer.done, self.criteria.merges
        if options.largest_size is None and not self._extension:
            trainer.totals["symbols"], trainer.totals["tokens"] = trainer.text_lengths()

    def checkpoint(self) -> dict[str, Any]:
        turns = {"turns": self._turns.checkpoint()} if self._turns else {}
        only_new = {"only_new": True} if self._extension else {}
        return {"merges": self._trainer.merges[: self._settled], **turns, **only_new}

    def totals(self) -> dict[str, Any]:
        chosen = {"merges_by_language": self._turns.merges} if self._turns else {}
        return {**self._trainer.totals, **chosen}

    def model(self, vocab_size: int | None) -> Model:
        spec, merges = self._spec, self._trainer.merges[: self._merges_in(vocab_size)]
        pairs = tuple((merge.left, merge.right) for merge in merges)
        counts = tuple(merge.frequency for merge in merges)
        if self._extension:
            extended: Model = self._extension.model(merges, self._merges_in(vocab_size), spec.eos)
            return extended
        if spec.traits.of_bytes:
            return BpeModel.from_merges(
                pairs, counts, spec.pre_tokenizer, spec.special_tokens, spec.eos
            )
        tokens = self._trainer.tokens[: len(self._base) + len(merges)]
        return spec.subword_model(tokens, merges=pairs, counts=counts)

    def _merges_in(self, vocab_size: int | None) -> int:
        """Return how many merges fit in a vocabulary of this size."""
        return (vocab_size or MAX_VOCAB_SIZE) - self._fixed
