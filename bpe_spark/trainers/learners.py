"""Choose the learner for a kind of model, and the alphabet that it starts from."""

from collections.abc import Callable, Mapping

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.progress import log
from bpe_spark.registry import Registry
from bpe_spark.trainers.alphabet import choose_alphabet, marking_of
from bpe_spark.trainers.bpe.learner import MergeLearner
from bpe_spark.trainers.extend import SpaceExtension
from bpe_spark.trainers.loop import Learner
from bpe_spark.trainers.slicing import NO_WORDS
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.unigram.learner import UnigramLearner

# A learner takes the spec and the alphabet, which is None for a model of bytes.
LEARNERS: Registry[Callable[..., Learner]] = Registry(
    "learner", {"merging": MergeLearner, "pruning": UnigramLearner}
)


def learner_for(spec: TrainerSpec, count_codes: Callable[[int], Mapping[int, int]]) -> Learner:
    """Return the spec's learner. `count_codes` counts all words' characters under a marking."""
    options, learner = spec.options, LEARNERS[spec.traits.learner]
    if spec.traits.of_bytes:
        if options.initial_alphabet:
            log.info(Message("{initial_alphabet} adds nothing to a model that has every byte."))
        return learner(spec, None)
    marking = marking_of(options.model, spec.end_of_word)
    if not (counts := count_codes(marking)):
        raise BpeSparkError(NO_WORDS)
    if isinstance(extension := spec.extension, SpaceExtension):
        characters = {chr(code >> 1): count for code, count in counts.items()}
        least = options.min_frequency * spec.count_unit
        return learner(spec, None, extension.with_characters(characters, least))
    coverage, initial = options.setting("character_coverage"), options.initial_alphabet or ""
    added = (*spec.special_tokens, *spec.added_tokens)
    return learner(spec, choose_alphabet(counts, marking, coverage, initial, added))
