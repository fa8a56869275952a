"""Unigram's seed, EM and pruning, against the plain reference and on any slices."""

import json
import math
import random
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.in_process import InProcessExchange
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.reference import encode_piece
from bpe_spark.tokenizer.models.subword import SCORE_UNIT
from bpe_spark.trainers.criteria import UNLIMITED, Criteria
from bpe_spark.trainers.messages import in_memory
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.unigram import estimation, reference
from bpe_spark.trainers.unigram.learner import UnigramLearner
from bpe_spark.trainers.unigram.seed import Seeder
from bpe_spark.trainers.unigram.slice import UnigramSlice
from bpe_spark.trainers.unigram.trie import SYMBOL_BITS, Trie
from bpe_spark.wordcount.batch import WordBatch
from tests.support import make_texts
from tests.trainers.support import alphabet_of, learn

pytestmark = pytest.mark.kernel

units = ["a", "b", "c", "ab", "aab", "é", "河", "😀", " ", "\n", "▁", "<unk>"]
runs = st.builds(lambda unit, times: unit * times, st.sampled_from(units), st.integers(1, 5))
words = st.lists(runs, min_size=1, max_size=5).map("".join)
tables = st.dictionaries(words, st.integers(1, 4), min_size=1, max_size=20)
NOT_LEARNED = 258  # beside the alphabet: the bytes, the unknown token and one special token


def encoded(table):
    return {word.encode(): count for word, count in table.items()}


def exchange_of(table, alphabet, slices=1):
    build = partial(UnigramSlice.build, alphabet=alphabet)
    return InProcessExchange.of(WordBatch.of(encoded(table)), build, slices)


def trie_of(alphabet, values):
    """A trie of these strings, and their values by node."""
    characters = [token.decode() for token in alphabet.tokens]
    prefixes = {string[:end] for string in values for end in range(len(string))}
    strings = sorted({"", *characters, *values, *prefixes}, key=lambda s: (len(s), s))
    nodes = {string: node for node, string in enumerate(strings)}
    trie = Trie(np.array([nodes[s[:-1]] << SYMBOL_BITS | nodes[s[-1:]] for s in strings]))
    return trie, strings, np.array([values.get(string, 0.0) for string in strings])


def unigram(table, learned, **options):
    size = len(alphabet_of(encoded(table), "unigram").codes) + NOT_LEARNED + learned
    return learn(encoded(table), model="unigram", vocab_size=size, character_coverage=1, **options)


def learned_tokens(model):
    return [token.decode() for token in model.tokens if len(token.decode()) > 1]


@pytest.fixture(scope="module")
def prose():
    table = {}
    for word in " ".join(make_texts(150)).split():
        table[f" {word}"] = table.get(f" {word}", 0) + 1
    return table


@settings(max_examples=200)
@given(
    table=tables,
    wanted=st.integers(0, 30),
    spare=st.sampled_from([1, 5, 1000]),
    room=st.sampled_from([6, 40, 10_000, 10_000]),
    min_frequency=st.integers(0, 3),
    longest=st.sampled_from([1, 5, 30, UNLIMITED]),
    coverage=st.sampled_from([0.9, 1.0]),
    slices=st.integers(1, 3),
)
def test_the_seed_is_the_references(
    table, wanted, spare, room, min_frequency, longest, coverage, slices
):
    alphabet = alphabet_of(encoded(table), "unigram", coverage=coverage)
    reserved = frozenset([b"<unk>", b"ab"])
    criteria = Criteria(
        wanted, min_frequency, longest, reserved, base=alphabet.tokens, kind="unigram"
    )
    seeder, exchange = Seeder(criteria, wanted + spare, room), exchange_of(table, alphabet, slices)
    trie = Trie.of_alphabet(len(alphabet.codes))
    counts = np.zeros(len(trie), np.int64)
    for length in range(1, seeder.most_characters):
        if len(trie.levels) == length:
            trie, counts = seeder.grow(exchange, slices, trie, counts)
    texts, nodes = trie.texts(alphabet.tokens), np.flatnonzero(seeder.tokens(trie, counts))
    assert {texts[node].decode(): counts[node] for node in nodes} == reference.seed(table, seeder)


def check_expected_counts(exchange, table, alphabet, weights):
    trie, strings, values = trie_of(alphabet, weights)
    chances = estimation.chances_of(values)
    computed = estimation.expected_counts(exchange, trie, chances)
    tokens = {string: float(p) for string, p in zip(strings, chances, strict=True) if p}
    expected = reference.expected_counts(table, tokens)
    rounding = sum(len(word) * count for word, count in table.items()) / 2**30
    assert computed.tolist() == pytest.approx([expected.get(s, 0) for s in strings], abs=rounding)


@settings(max_examples=100)
@given(tables, st.randoms(), st.integers(1, 3), st.sampled_from([1, 1023, 2**50 + 1]))
def test_expected_counts_are_the_references(table, generator, slices, factor):
    table = {word: count * factor for word, count in table.items()}
    alphabet = alphabet_of(encoded(table), "unigram", coverage=0.95)
    characters = {token.decode() for token in alphabet.tokens}
    exchange = exchange_of(table, alphabet, slices)
    for _ in range(3):  # a slice goes from one trie to any other
        parts = [word[generator.randint(0, 4) :][: generator.randint(2, 9)] for word in table]
        tokens = sorted(characters | {part for part in parts if part and {*part} <= characters})
        weights = {token: 2.0 ** -generator.randint(0, 60) for token in tokens}
        check_expected_counts(exchange, table, alphabet, weights)


def test_long_words_whose_cuts_differ_by_more_than_a_float_holds():
    generator = random.Random(0)
    phrase = "".join(generator.choices("abc", k=120))
    word = "".join(generator.choices([phrase, phrase[:70], "a", "ab" * 20], k=40))
    table = {word: 3, "a" * 3000: 2}
    weights = dict.fromkeys(["a", "b", "c", "ab", "aaa"], 1e-15) | {phrase: 1, phrase[50:]: 1}
    alphabet = alphabet_of(encoded(table), "unigram")
    check_expected_counts(exchange_of(table, alphabet), table, alphabet, weights)


def test_a_tokens_loss_is_against_its_likeliest_cut_into_others():
    counts = {"a": 10, "b": 5, "c": 4, "ab": 20, "bc": 1, "abc": 10}
    trie, strings, values = trie_of(alphabet_of({b"abc": 1}, "unigram"), counts)
    computed = estimation.losses(
        trie, values, np.array([strings.index("ab"), strings.index("abc")])
    )
    assert computed.tolist() == pytest.approx(
        [20 * math.log(20 / 50 / (30 / 70 * 25 / 70)), 10 * math.log(10 / 50 / (30 / 60 * 14 / 60))]
    )


@given(st.floats(1e-30, 1e30))
def test_the_portable_logarithm(value):
    assert estimation.log(np.array([value]))[0] == pytest.approx(math.log(value), abs=1e-12)


@settings(max_examples=40)
@given(tables, st.integers(0, 60), st.integers(1, 3), st.sampled_from([None, 1, 4, 10**6]))
def test_the_size_is_met_unless_candidates_run_out(table, wanted, min_frequency, longest):
    model = unigram(table, wanted, min_frequency=min_frequency, max_token_length=longest)
    alphabet = alphabet_of(encoded(table), "unigram").tokens
    options = TrainOptions(
        vocab_size=1000, model="unigram", min_frequency=min_frequency, max_token_length=longest
    )
    criteria = TrainerSpec(options, PreTokenizer()).criteria(alphabet, UNLIMITED)
    candidates = reference.seed(table, Seeder(criteria, UNLIMITED, UNLIMITED))
    assert model.tokens[: len(alphabet)] == alphabet
    assert len(model.tokens) == len(alphabet) + min(wanted, len(candidates))
    assert set(learned_tokens(model)) <= candidates.keys() - {"<unk>"}
    total = sum(math.exp(score / SCORE_UNIT) for score in model.scores)
    assert total == pytest.approx(1, abs=1e-3)


class Forgetful:
    """Builds its slices anew for each request, and another number of them."""

    def __init__(self, table, build):
        self.block, self.build, self.asked = WordBatch.of(encoded(table)), build, 0

    def ask(self, request, pairs):
        self.asked += 1
        return InProcessExchange.of(self.block, self.build, 1 + self.asked % 4).ask(request, pairs)


def test_resuming_after_every_round_on_new_slices_changes_no_bit(prose):
    spec = TrainerSpec(TrainOptions(vocab_size=1200, model="unigram"), PreTokenizer())
    alphabet = alphabet_of(encoded(prose), "unigram", coverage=0.99)
    straight = UnigramLearner(spec, alphabet)
    exchange, checkpoint = Forgetful(prose, straight.build_slice), None
    for progress in straight.rounds(exchange_of(prose, alphabet), None):
        resumed = UnigramLearner(spec, alphabet)
        assert next(resumed.rounds(exchange, checkpoint)) == progress
        checkpoint = json.loads(json.dumps(resumed.checkpoint()))
        assert checkpoint == straight.checkpoint()
    assert progress[0] == progress[1] > 10
    finished = UnigramLearner(spec, alphabet)
    assert not list(finished.rounds(exchange, checkpoint))
    assert finished.model(1200) == straight.model(1200)
    assert finished.totals() == WordBatch.of(encoded(prose)).totals


def test_a_count_may_be_split_over_slices(prose):
    whole = {word: count * (2**40 + 12345) for word, count in prose.items()}
    first = {word: count // 3 for word, count in whole.items()}
    second = {word: count - first[word] for word, count in whole.items()}
    spec = TrainerSpec(TrainOptions(vocab_size=900, model="unigram"), PreTokenizer())
    checkpoints = []
    for parts in [whole], [first, second]:
        learner = UnigramLearner(spec, alphabet_of(encoded(prose), "unigram"))
        slices = [learner.build_slice(WordBatch.of(encoded(part)), in_memory) for part in parts]
        checkpoints.append(
            [learner.checkpoint() for _ in learner.rounds(InProcessExchange(slices), None)]
        )
    assert checkpoints[0] == checkpoints[1]


def test_the_unit_of_weighted_counts_changes_nothing(prose):
    scaled = {word: 1024 * count for word, count in prose.items()}
    assert unigram(scaled, 300, temperature=1) == unigram(prose, 300)


def test_a_million_of_one_letter():
    model = unigram({"a" * 10**6: 1}, 3)
    assert len(encode_piece(model, "a" * 320)) <= 40


def test_words_are_learned_whole_however_many_parts_they_have():
    generator = random.Random(0)
    letters = [chr(0x4E00 + index) for index in range(200)]
    table = {"".join(generator.choices(letters, k=10)): 5 for _ in range(600)}
    assert set(learned_tokens(unigram(table, 600))) == table.keys()


def test_words_are_found_in_unspaced_text():
    generator = random.Random(0)
    letters = [chr(0x4E00 + index) for index in range(300)]
    lexicon = ["".join(generator.sample(letters, generator.randint(2, 5))) for _ in range(200)]
    table = {"".join(generator.choices(lexicon, k=2000)): 1 for _ in range(15)}
    assert set(learned_tokens(unigram(table, 200, slices=2))) == set(lexicon)


def test_a_character_that_never_occurs_stays_with_the_lowest_score():
    options = {"model": "unigram", "vocab_size": NOT_LEARNED + 5, "initial_alphabet": "z"}
    model = learn({b"ab": 50, b"a": 9, b"b": 7}, **options)
    assert model.tokens == (b" ", b"a", b"b", b"z", b"ab")
    space, a, b, z, ab = model.scores
    assert space == z < b < a < ab


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(BpeSparkError, match="need at least 262"):
        learn({b"abc": 2}, model="unigram", vocab_size=260)
    with pytest.raises(BpeSparkError, match=r"2\*\*63"):
        unigram({"abcd": 2**61}, 1)
