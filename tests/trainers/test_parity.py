"""Parity-aware merges equal those of `tokenizers`, which is given the same words."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from benchmarks.in_process import InProcessExchange
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.byte_bpe import spell
from bpe_spark.trainers.bpe.learner import MergeLearner
from bpe_spark.trainers.messages import in_memory
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount.batch import WordBatch, WordsByLanguage

pytestmark = pytest.mark.kernel
ALPHABETS = ["abcde ", "abxyz", "аб вгa", "aab", "河水a"]
MERGES = 300


def words_of(generator, alphabet, count):
    def word():
        return "".join(generator.choices(alphabet, k=generator.randint(1, 7))).encode()

    return Counter(word() for _ in range(count))


def peer_merges(languages, parallel, options):
    def lines(words):
        return [spell(word) for word in words.elements()]

    peer = Tokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainers.ParityBpeTrainer(
        MERGES,
        "window" if "parity_window" in options else "base",
        min_frequency=2,
        global_merges=options.get("global_merges", 0),
        window_size=options.get("parity_window", 100),
        alpha=options.get("parity_alpha", 2.0),
        show_progress=False,
    ).train_from_iterator(
        peer,
        list(map(lines, languages)),
        dev_iterators=list(map(lines, parallel)) or None,
        ratio=options.get("parity_ratios"),
    )
    return json.loads(peer.to_str())["model"]["merges"]


def our_merges(languages, parallel, options, slices, stop_at=None, scale=1):
    """With `stop_at`, new slices and a new driver go on from that round's checkpoint."""
    train_options = TrainOptions(
        vocab_size=257 + MERGES, parity_texts=["-"] * len(parallel), **options
    )
    spec = TrainerSpec(train_options, PreTokenizer(), parallel=tuple(map(WordBatch.of, parallel)))
    batches = [WordBatch.of({w: n * scale for w, n in words.items()}) for words in languages]
    checkpoint = None
    for last in {stop_at: 0, None: 0}:
        learner = MergeLearner(spec, None)
        shares = (
            [batch.take(np.arange(index, len(batch), slices)) for batch in batches]
            for index in range(slices)
        )
        built = [
            learner.build_slice(WordsByLanguage.of_languages(share), in_memory) for share in shares
        ]
        for number, _ in enumerate(learner.rounds(InProcessExchange(built), checkpoint)):
            if number == last:
                break
        checkpoint = json.loads(json.dumps(learner.checkpoint()))
    model = learner.model(train_options.largest_size)
    return [[model.names[left], model.names[right]] for left, right in model.merges]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("by_ratio", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"global_merges": 40}, {"parity_window": 9, "parity_alpha": 1.3}, {"parity_window": 20}],
    ids=str,
)
def test_merges_equal_the_library_s(seed, by_ratio, options):
    generator = random.Random(seed)
    alphabets = generator.sample(ALPHABETS, generator.randint(2, 5))
    # With few words a language runs out of pairs. The library's window may then never end.
    least = 2000 if "parity_alpha" in options else 30
    sizes = [generator.choice([least, 2500, 4000]) for _ in alphabets]
    if "parity_window" in options:
        alphabets = [alphabet + "fgh" for alphabet in alphabets]
        sizes[1:] = [4000] * len(sizes[1:])
    languages = list(map(words_of, [generator] * 5, alphabets, sizes))
    parallel = [] if by_ratio else [words_of(generator, alphabet, 60) for alphabet in alphabets]
    if by_ratio:
        options = options | {"parity_ratios": [generator.choice([1, 1.5, 2.5]) for _ in sizes]}
    expected = peer_merges(languages, parallel, options)
    assert len(expected) > 100
    assert our_merges(languages, parallel, options, 1) == expected
    capped = options | {"max_pairs": 16}
    assert our_merges(languages, parallel, capped, 3, generator.randrange(100)) == expected


def test_counts_have_64_bits():
    languages = [words_of(random.Random(0), alphabet, 4000) for alphabet in ALPHABETS[:3]]
    options = {"parity_ratios": [1, 1, 2]}
    expected = peer_merges(languages, [], options)
    assert our_merges(languages, [], options, 2, scale=1 << 36) == expected


def test_a_window_goes_on_when_only_one_language_has_pairs():
    languages = [
        Counter({b"ab": 2}),
        Counter({b"cd": 2}),
        words_of(random.Random(0), "uvwxy", 5000),
    ]
    options = {"parity_ratios": [1, 1, 1], "parity_window": 10}
    assert len(our_merges(languages, [], options, 1)) == MERGES
