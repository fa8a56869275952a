"""Which learner trains which model, and from what alphabet."""

from collections.abc import Callable, Mapping

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import log
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, UNIGRAM
from bpe_spark.training.alphabet import choose_alphabet, marking_of
from bpe_spark.training.learner import Learner
from bpe_spark.training.merges.learner import MergeLearner
from bpe_spark.training.spec import TrainerSpec
from bpe_spark.training.unigram.learner import UnigramLearner

NO_WORDS = "There are no words to train on. Check the input, --text-field and --min-word-count."


def learner_for(spec: TrainerSpec, count_codes: Callable[[int], Mapping[int, int]]) -> Learner:
    """`count_codes` counts the characters of all words, under a marking."""
    options = spec.options
    if options.model == BYTE_BPE:
        if options.initial_alphabet:
            log.warning("--initial-alphabet adds nothing to byte-bpe, which has every byte.")
        return MergeLearner(spec, None)
    marking = marking_of(options.model, spec.end_of_word)
    counts = count_codes(marking)
    if not counts:
        raise BpeSparkError(NO_WORDS)
    alphabet = choose_alphabet(
        counts,
        marking,
        spec.character_coverage,
        options.initial_alphabet or "",
        spec.special_tokens,
    )
    if options.model == UNIGRAM:
        return UnigramLearner(spec, alphabet)
    return MergeLearner(spec, alphabet)
