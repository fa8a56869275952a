"""The `Learner` of Unigram: one round for each length in the seed, then one for each EM step.

All that passes from one round to the next is a trie, an array beside it and a few steps' counts.
"""

import base64
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.alphabet import Alphabet
from bpe_spark.trainers.messages import Exchange, SliceBuilder, Survey
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.unigram.estimation import chances_of, expected_counts, losses, scores_of
from bpe_spark.trainers.unigram.seed import Seeder, highest
from bpe_spark.trainers.unigram.slice import Question, UnigramSlice, ask
from bpe_spark.trainers.unigram.trie import Trie, pack, unpack

# Larger seeds take longer and did no better on held-out text.
_SEED_PER_TOKEN, _LEAST_SEED = 8, 1 << 12
_KEPT_BY_PRUNING = 0.8
_FINAL_STEPS = 2  # of EM, once the size is reached
# In occurrences. The discount stands for a sparse prior, as exp(digamma(n)) is close to n - 1/2.
_DISCOUNT, _LEAST_COUNT = 0.5, 0.05


class UnigramLearner:
    unit = "rounds"

    def __init__(self, spec: TrainerSpec, alphabet: Alphabet) -> None:
        fixed = spec.fixed_size(alphabet.tokens)
        spec.require_room(fixed)
        self._spec, self._tokens_to_learn = spec, spec.options.vocab_size[0] - fixed
        size = max(_SEED_PER_TOKEN * self._tokens_to_learn, _LEAST_SEED)
        # About half of the frequent strings in prose are inner, and far more in repeated text.
        room = min(8 * size, 2 * size + (1 << 22))
        self._seeder = Seeder(spec.criteria(alphabet.tokens, self._tokens_to_learn), size, room)
        self.build_slice: SliceBuilder = partial(UnigramSlice.build, alphabet=alphabet)
        self._alphabet_size = len(alphabet.codes)

    def rounds(
        self, exchange: Exchange, checkpoint: dict[str, Any] | None
    ) -> Iterator[tuple[int, int]]:
        self._totals: Counter[str] = Counter()
        self._trie = Trie.of_alphabet(self._alphabet_size)
        self._values: Array  # by node: the seed's counts, and later the tokens' chances
        self._done, self._is_seeding, self._final_steps = 0, True, _FINAL_STEPS
        slices = self._survey(exchange)
        if checkpoint:
            self._resume(checkpoint)
        while self._final_steps:
            if self._is_seeding:
                self._grow_seed(exchange, slices)
            else:
                self._estimate_and_prune(exchange)
            self._done += 1
            yield self._done, self._done + self._rounds_left()

    def checkpoint(self) -> dict[str, Any]:
        return {
            "round": self._done,
            "is_seeding": self._is_seeding,
            "final_steps": self._final_steps,
            "trie": base64.b64encode(pack(self._trie, self._values)).decode(),
        }

    def totals(self) -> dict[str, int]:
        return dict(self._totals)

    def model(self, vocab_size: int | None) -> Model:
        """Build the model, with the likeliest learned tokens first. Unigram has only one size."""
        learned, texts = self._learned(), self._trie.texts(self._seeder.criteria.base)
        learned = learned[np.argsort(-self._values[learned], kind="stable")]
        nodes = np.append(np.arange(1, self._trie.first_learned), learned)
        scores = tuple(scores_of(self._values[nodes]).tolist())
        return self._spec.subword_model([texts[node] for node in nodes], scores=scores)

    def _survey(self, exchange: Exchange) -> int:
        """Count the alphabet, and return the number of slices."""
        surveys = [Survey.from_bytes(answer) for answer in ask(exchange, Question.SURVEY)]
        self._values = np.zeros(len(self._trie), np.int64)
        for totals, counts in surveys:
            self._totals.update(totals)
            self._values[1:] += counts
        if self._totals["text_bytes"] >= 1 << 63:
            raise BpeSparkError(
                "The word counts stand for 2**63 bytes of text or more. Scale them down."
            )
        return len(surveys)

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        self._done, self._final_steps = checkpoint["round"], checkpoint["final_steps"]
        self._is_seeding = checkpoint["is_seeding"]
        dtype = np.int64 if self._is_seeding else np.float32
        self._trie, self._values = unpack(base64.b64decode(checkpoint["trie"]), dtype)
        log.info(f"Going on from the checkpoint at round {self._done}.")

    def _grow_seed(self, exchange: Exchange, slices: int) -> None:
        """Add the substrings of the next length. After the last, make the seed the vocabulary."""
        length = len(self._trie.levels) + 1
        self._trie, self._values = self._seeder.grow(exchange, slices, self._trie, self._values)
        if len(self._trie.levels) < length or length >= self._seeder.most_characters:
            is_token = self._seeder.tokens(self._trie, self._values)
            is_token[1 : self._trie.first_learned] = True
            self._is_seeding = False
            self._adopt(self._floored(self._values) * self._trie.lengths * is_token)

    def _estimate_and_prune(self, exchange: Exchange) -> None:
        """Take one step of EM, and drop the least useful tokens if there are too many."""
        discount, learned = _DISCOUNT * self._spec.count_unit, self._learned()
        expected = expected_counts(exchange, self._trie, self._values)
        counts = self._floored(expected - discount) * (self._values > 0)
        if len(learned) > self._tokens_to_learn:
            in_use = int(np.count_nonzero(expected[learned] > discount))
            kept = max(min(int(_KEPT_BY_PRUNING * len(learned)), in_use), self._tokens_to_learn)
            counts[learned[~highest(losses(self._trie, counts, learned), kept)]] = 0
        else:
            self._final_steps -= 1
        self._adopt(counts)

    def _floored(self, counts: Array) -> Array:
        """Raise counts to a floor, so that even a character that never occurs keeps a chance."""
        floored: Array = np.maximum(counts, _LEAST_COUNT * self._spec.count_unit)
        return floored

    def _adopt(self, counts: Array) -> None:
        """Make the strings that have a count the vocabulary, with chances by those counts."""
        self._trie, nodes = self._trie.keeping(counts > 0)
        self._values = chances_of(counts[nodes])

    def _learned(self) -> I64:
        """Return the nodes of the tokens, apart from the alphabet."""
        return self._trie.first_learned + np.flatnonzero(self._values[self._trie.first_learned :])

    def _rounds_left(self) -> int:
        """Return the most rounds that may still be needed."""
        rounds, tokens = self._final_steps, len(self._learned())
        if self._is_seeding:
            rounds += self._seeder.most_characters - len(self._trie.levels)
            tokens = self._seeder.size
        while tokens > self._tokens_to_learn:
            rounds, tokens = rounds + 1, int(_KEPT_BY_PRUNING * tokens)
        return rounds
