"""The steps that `Explainer` shows lead to the IDs that the kernels give."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.explain import Explainer, Match, Tree
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.tokenizer.models.subword import SCORE_UNIT, WORD_START, SubwordModel
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.tokenizer.export_support import awkward_texts, model_of


def explain(model, text):
    (piece,) = Tokenizer.from_model(model).pieces(text)
    return Explainer(model).explain(piece)


def merges_in(model, tree):
    if not tree.parts:
        return 0
    assert model.merges[tree.rank] == tuple(part.id for part in tree.parts)
    assert model.merged_ids[tree.rank] == tree.id
    return 1 + sum(merges_in(model, part) for part in tree.parts)


@pytest.mark.parametrize("one_piece", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in KINDS),
        ("char-bpe", {"end_of_word": "attached"}),
        ("char-bpe", {"end_of_word": "none"}),
        ("sentencepiece-bpe", {"byte_fallback": False}),
        ("unigram", {"byte_fallback": False}),
    ],
)
def test_the_steps_lead_to_the_kernels_ids(kind, options, one_piece):
    model = model_of(kind, "none" if one_piece else KINDS[kind].pattern, **options)
    tokenizer, explainer = Tokenizer.from_model(model), Explainer(model)

    @settings(max_examples=25)
    @given(awkward_texts)
    def check(text):
        for allow_special in (False, True):
            pieces = tokenizer.pieces(text, allow_special=allow_special)
            explained = list(map(explainer.explain, pieces))
            ids = [tree.id for explanation in explained for tree in explanation.tokens]
            assert ids == tokenizer.encode(text, allow_special=allow_special)
            for explanation in explained:
                merges = sum(isinstance(step, Tree) for step in explanation.steps)
                assert merges == sum(merges_in(model, tree) for tree in explanation.tokens)

    check()


def test_a_piece_that_ignores_the_merges_is_told_apart():
    a, b, c = 64, 65, 66
    model = BpeModel.from_merges([(a, b), (b, c), (a, 257)], (), PreTokenizer(), (), None)
    assert [tree.id for tree in explain(model, "abc").tokens] == [256, c]
    whole = explain(replace(model, ignore_merges=True), "abc")
    assert (whole.method, whole.tokens) == ("whole piece", [Tree(258)])


def test_wordpiece_shows_where_a_word_gets_stuck():
    tokens = (WORD_START + b"a", b"b", WORD_START + b"ab")
    explained = explain(SubwordModel("wordpiece", tokens, PreTokenizer("bert")), "abc")
    assert explained.steps == [Match("abc", (2, 0)), Match("c", ())]
    assert explained.tokens == [Tree(3)]


def test_unigram_shows_the_runner_up():
    scores = tuple(-n * SCORE_UNIT for n in (2, 2, 2, 3, 1))
    tokens = (b"a", b"b", b"c", b"ab", b"bc")
    best, next_ = explain(
        SubwordModel("unigram", tokens, PreTokenizer(), scores=scores), "abc"
    ).steps
    assert (best.ids, best.scores, next_.ids, next_.scores) == ((0, 4), (-2, -1), (3, 2), (-3, -2))
