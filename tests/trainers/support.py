"""Training without Spark."""

from functools import partial

from benchmarks.in_process import InProcessExchange
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.trainers.alphabet import choose_alphabet, count_codes, marking_of
from bpe_spark.trainers.bpe.driver import Trainer
from bpe_spark.trainers.bpe.slice import Slice
from bpe_spark.trainers.learners import learner_for
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.wordcount.batch import WordBatch


def train(counts, criteria, slices=1, max_pairs=1000, resumed=(), alphabet=None):
    build = partial(Slice.build, tokens=criteria.tokens, alphabet=alphabet)
    exchange = InProcessExchange.of(WordBatch.of(counts), build, slices)
    trainer = Trainer(exchange, criteria, max_pairs, resumed)
    for _ in trainer.rounds():
        pass
    return trainer


def alphabet_of(counts, kind, end_of_word="none", **settings):
    marking = marking_of(kind, end_of_word)
    return choose_alphabet(count_codes([WordBatch.of(counts)], marking), marking, **settings)


def learn(counts, pre_tokenizer=None, parent=None, slices=1, **options):
    """Train a model on these words as the train command would, with its flags as keywords."""
    spec = TrainerSpec(TrainOptions(**options), pre_tokenizer or PreTokenizer(), parent)
    block = WordBatch.of(counts)
    learner = learner_for(spec, partial(count_codes, [block]))
    for _ in learner.rounds(InProcessExchange.of(block, learner.build_slice, slices), None):
        pass
    return learner.model(spec.options.largest_size)
