"""Weights, rules, sizes and extension, through the train command."""

import json
import logging

import pytest

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.spec import TrainerSpec
from bpe_spark.trainers.weights import count_unit, multipliers
from tests.support import ABOUT_THE_RUN, bare_table, contents, make_texts, write_jsonl

LARGE, SMALL = make_texts(600), make_texts(60, seed=1)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    return [write_jsonl(folder / "large.jsonl", LARGE), write_jsonl(folder / "small.jsonl", SMALL)]


@pytest.fixture(scope="module")
def words(spark, inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    bpe_spark.count(spark, inputs[0], folder)
    return folder


@pytest.fixture
def trained(spark, tmp_path):
    def train(name, **arguments):
        bpe_spark.train(spark, output=tmp_path / name, **arguments)
        return contents(tmp_path / name, without=ABOUT_THE_RUN)

    return train


def test_a_weight_equals_copies_of_the_files(trained, inputs, tmp_path):
    copies = write_jsonl(tmp_path / "copies.jsonl", LARGE + 3 * SMALL)
    for least in (1, 3):
        options = {"vocab_size": 900, "min_word_count": least}
        expected = trained(f"copied-{least}", input=copies, **options)
        assert trained(f"weighted-{least}", input=inputs, weights=[1, 3], **options) == expected


def test_a_fraction_scales_the_minimum_frequency_too(trained, tmp_path):
    tables = [
        bare_table(tmp_path / "a.parquet", {"ab": 5, "cd": 3}),
        bare_table(tmp_path / "b.parquet", {"xy": 3}),
    ]
    files = trained("out", words=tables, pattern="gpt2", weights=[0.5, 1])
    assert files["merges.txt"].splitlines()[1:] == [b"x y", b"a b"]


def test_a_temperature_evens_out_the_shares(spark, words, tmp_path):
    size = json.loads((words / "_manifest.json").read_text())["totals"]["text_bytes"]
    small = bare_table(tmp_path / "small.parquet", {"q": size // 100})
    options = {"vocab_size": 300, "pattern": "o200k", "temperature": 2}
    manifest = bpe_spark.train(spark, words=[words, small], output=tmp_path / "out", **options)
    shares = [source["share"] for source in manifest["weights"]]
    assert shares == pytest.approx([10 / 11, 1 / 11], rel=1e-3)


def test_multipliers_are_whole_and_exact_where_they_can_be():
    assert (multipliers([7, 9], [0.25, 1.1], None), count_unit([0.25, 1.1], None)) == ([5, 22], 20)
    assert multipliers([1600, 100, 0], [], 2) == [1024, 4096, 1024]
    assert multipliers([1600, 100], [1, 3], 1) == [1024, 3072]
    assert multipliers([7, 9], [1 / 3, 2 / 3], None) == [1024, 2048]


@pytest.mark.parametrize(
    ("options", "eos"),
    [
        ({"special_tokens": ["<s>", "</s>"]}, "</s>"),
        ({"special_tokens": ["[PAD]", "[UNK]", "[SEP]"], "model": "wordpiece"}, "[SEP]"),
        ({"special_tokens": ["<|doc|>", "<|pad|>"], "reserved_tokens": 2}, "<|doc|>"),
        ({"special_tokens": ["<s>", "</s>"], "eos": "<s>"}, "<s>"),
        ({"special_tokens": [], "reserved_tokens": 2}, None),
    ],
)
def test_the_end_of_document_token(options, eos):
    assert TrainerSpec(TrainOptions(**options), PreTokenizer()).eos == eos


def test_a_foreign_end_of_document_token_is_never_guessed():
    parent = Tokenizer.load("openai-community/gpt2").model
    assert TrainerSpec(TrainOptions(special_tokens=["<|pad|>"]), PreTokenizer(), parent).eos is None


def test_no_output_replaces_the_tokenizer_that_it_is_made_from(spark, trained, inputs, tmp_path):
    before, folder = trained("own", input=inputs, vocab_size=300), tmp_path / "own"
    for stage in (
        lambda: trained("own", input=inputs, extend=folder, overwrite=True),
        lambda: bpe_spark.encode(spark, inputs, folder / "tokenizer.json", folder, overwrite=True),
        lambda: bpe_spark.evaluate(spark, inputs, folder, folder, overwrite=True),
    ):
        with pytest.raises(BpeSparkError, match="lies inside the output"):
            stage()
    assert contents(folder, without=ABOUT_THE_RUN) == before
    assert trained("more", input=inputs, extend=Tokenizer.load(folder), vocab_size=310) != before


def test_a_run_that_saved_nothing_does_not_block_the_mended_command(trained, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "abab"}\n{"text": \n')
    with pytest.raises(BpeSparkError, match='on_error="skip"'):
        trained("out", input=tmp_path / "in.jsonl")
    assert "tokenizer.json" in trained("out", input=tmp_path / "in.jsonl", on_error="skip")


def test_each_of_several_sizes_equals_training_that_size(trained, words):
    several = trained("several", words=words, vocab_size=[900, 400])
    small = {f"vocab-400/{n}": d for n, d in trained("small", words=words, vocab_size=400).items()}
    assert several == trained("large", words=words, vocab_size=900) | small


def test_with_no_size_training_goes_on_until_no_pair_repeats(spark, tmp_path, caplog):
    corpus = write_jsonl(tmp_path / "in.jsonl", ["ab cab cab cab c"])
    with caplog.at_level(logging.INFO, "bpe_spark"):
        bpe_spark.train(spark, input=corpus, output=tmp_path / "out", pattern="none")
    tokenizer = Tokenizer.load(tmp_path / "out")
    assert [tokenizer.token_bytes(id_) for id_ in range(256, 260)] == [
        *(b"ab", b" c", b"ab c", b"ab cab c")
    ]
    assert "16 bytes became 2 tokens and a table of 4 pairs: a net saving of 6" in caplog.text
    assert "ran out" not in caplog.text


def test_extension_inherits_the_pattern_and_refuses_another(spark, inputs, words, tmp_path):
    options = {"extend": "openai-community/gpt2", "vocab_size": 50_300, "output": tmp_path}
    with pytest.raises(BpeSparkError, match=r"pattern 'o200k', but .*gpt2 has pattern 'gpt2'"):
        bpe_spark.train(spark, words=words, **options)
    bpe_spark.train(spark, input=inputs, eos="<|endoftext|>", **options)
    tokenizer = Tokenizer.load(tmp_path)
    assert (tokenizer.vocab_size, tokenizer.token_id(tokenizer.eos)) == (50_300, 50_256)
    assert tokenizer.encode("Hello world") == [15496, 995]


def test_a_word_table_hands_its_rules_to_the_tokenizer(spark, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", ["ＦＩＮＥ 12345 fine"] * 3)
    rules = {
        "normalize": ["nfkc", "lowercase"],
        "digits": "triples",
        "special_tokens": ["<s>"],
        "reserved_tokens": 2,
        "initial_alphabet": "zy",
    }
    counted = bpe_spark.count(spark, corpus, tmp_path / "words", model="char-bpe", **rules)
    assert counted["totals"]["normalized_texts"] == 3
    train = {"words": tmp_path / "words", "output": tmp_path / "out", "model": "char-bpe"}
    others = ["nfkc"], "single", ["</s>"], 3, "x"
    for name, other in zip(rules, others, strict=True):
        with pytest.raises(BpeSparkError, match=f"counted with {name}"):
            bpe_spark.train(spark, **train, **{name: other})
    bpe_spark.train(spark, **train, initial_alphabet="yz")
    tokenizer = Tokenizer.load(tmp_path / "out")
    names = [tokenizer.token_name(id_) for id_ in tokenizer.encode("Ｆine 12345 z")]
    assert names == ["fine</w>", "123</w>", "45</w>", "z", "</w>"]
    assert list(tokenizer.special_tokens) == ["<unk>", "<s>", "<|reserved_0|>", "<|reserved_1|>"]


@pytest.mark.parametrize("model", ["char-bpe", "sentencepiece-bpe", "wordpiece"])
def test_workers_and_exchanges_change_no_byte_of_any_model(trained, inputs, model):
    options = {"input": inputs, "model": model, "vocab_size": 1200}
    assert trained("two", workers=2, **options) == trained("one", workers=1, **options)


@pytest.mark.parametrize("model", ["char-bpe", "wordpiece"])
def test_the_job_exchange_trains_models_of_characters(trained, tmp_path, model):
    table = bare_table(tmp_path / "t.parquet", {"low": 5, "lower": 2, "newest": 6, "widest": 3})
    options = {"words": table, "model": model, "vocab_size": 17, "workers": 2}
    assert trained("jobs", exchange="jobs", **options) == trained("resident", **options)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"weights": [1]}, "weights is given 1 times and input 2"),
        ({"weights": [1, 0]}, "weights cannot be 0"),
        ({"temperature": float("nan")}, "temperature cannot be nan"),
        ({"score": "ratio"}, "score is for model wordpiece, not byte-bpe"),
        ({"model": "unigram"}, "Give vocab_size once"),
        ({"vocab_size": "many", "weights": None}, "vocab_size cannot be 'many'"),
        ({"eos": "</s>"}, "no token '</s>' for eos"),
        ({"weights": [1e9, 0.0011], "temperature": 1e9}, "do not fit in 64 bits"),
        ({"model": "bpe"}, "model cannot be 'bpe'"),
        ({"model": "unigram", "vocab_size": 900, "character_coverage": 2}, "above 0, up to 1"),
        ({"normalize": ["nfd"]}, "normalize"),
    ],
)
def test_options_that_make_no_sense_are_refused(trained, inputs, options, phrase):
    with pytest.raises(BpeSparkError, match=phrase):
        trained("out", input=inputs, **options)
