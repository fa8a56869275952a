"""The train command on Spark: its merges, its limits and the tables that it refuses."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Regex, models, pre_tokenizers, trainers
from tokenizers import Tokenizer as PeerTokenizer

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.storage import Location
from tests.pretokenize.patterns import NAMED_PATTERNS
from tests.shards.building import decode_documents
from tests.support import ABOUT_THE_RUN, bare_table, contents, make_texts, write_jsonl

TEXTS = make_texts(1500)


def test_long_tokens_bring_a_warning_and_too_many_a_refusal(spark, tmp_path, caplog):
    def train(length, **options):
        word = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz", k=length))
        words = bare_table(tmp_path / "words.parquet", {word: 2})
        options |= {"ties": "lexical", "pattern": "o200k", "overwrite": True, "vocab_size": 100_000}
        return bpe_spark.train(spark, words=words, output=tmp_path / "out", **options)

    train(1500)
    assert "Tokens over 1 KiB" in caplog.text
    with pytest.raises(BpeSparkError, match=r"over 64 MiB.*max_token_length"):
        train(100_000)


def merges_in(folder):
    return json.loads((folder / "tokenizer.json").read_text())["model"]["merges"]


def peer_merges(pattern, vocab_size, **settings):
    peer = PeerTokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(NAMED_PATTERNS[pattern]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
        **settings,
    )
    peer.train_from_iterator(TEXTS, trainer)
    return json.loads(peer.to_str())["model"]["merges"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("corpus") / "all.jsonl", TEXTS)


@pytest.fixture(scope="module")
def words(spark, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    bpe_spark.count(spark, corpus, folder)
    return folder


@pytest.mark.parametrize("pattern", NAMED_PATTERNS)
def test_merges_equal_those_of_tokenizers(spark, corpus, tmp_path, pattern):
    bpe_spark.train(
        spark, input=corpus, output=tmp_path, vocab_size=2500, pattern=pattern, workers=2
    )
    assert merges_in(tmp_path) == peer_merges(pattern, 2500)
    assert Tokenizer.load(tmp_path).token_id("<|endoftext|>") == 2499


def test_our_length_limit_is_one_below_theirs(spark, words, tmp_path):
    bpe_spark.train(spark, words=words, output=tmp_path, vocab_size=1500, max_token_length=4)
    assert merges_in(tmp_path) == peer_merges("o200k", 1500, max_token_length=5)
    assert max(len(left + right) for left, right in merges_in(tmp_path)) == 4


def test_workers_file_order_and_several_tables_change_no_byte(spark, words, tmp_path):
    def trained(name, **arguments):
        bpe_spark.train(spark, output=tmp_path / name, vocab_size=2000, **arguments)
        return contents(tmp_path / name, without=ABOUT_THE_RUN)

    shuffled = random.Random(1).sample(TEXTS, len(TEXTS))
    files = [write_jsonl(tmp_path / f"in/{i}.jsonl", shuffled[i::3]) for i in (2, 0, 1)]
    bpe_spark.count(spark, files[0], tmp_path / "first")
    bpe_spark.count(spark, files[1:], tmp_path / "rest")

    expected = trained("one", words=words, workers=1)
    assert trained("two", words=words, workers=2) == expected
    assert trained("shuffled", input=files) == expected
    assert trained("added", words=[tmp_path / "first", tmp_path / "rest"]) == expected


def test_a_bare_table_with_64_bit_weights(spark, tmp_path, caplog):
    table = bare_table(tmp_path / "counts.parquet", {"pq": 9, "xy": 2**32 + 1, "": 4, "zz": 0})
    with pytest.raises(BpeSparkError, match="Name the pattern with pattern"):
        bpe_spark.train(spark, words=table, output=tmp_path / "out", vocab_size=300)
    manifest = bpe_spark.train(
        spark, words=table, output=tmp_path / "out", vocab_size=300, pattern="gpt2"
    )
    assert merges_in(tmp_path / "out") == [["x", "y"], ["p", "q"]]
    assert (manifest["vocab_size"], manifest["pairs_ran_out"]) == (259, True)
    assert "Pairs ran out at 259 of 300 tokens" in caplog.text


def test_pruning_judges_a_word_by_its_sum(spark, tmp_path, caplog):
    caplog.set_level("INFO", "bpe_spark")
    tables = [
        bare_table(tmp_path / "a.parquet", {"ab": 2, "cd": 2}),
        bare_table(tmp_path / "b.parquet", {b"ab": 1, b"ef": 5}),
    ]
    bpe_spark.train(
        spark,
        words=tables,
        output=tmp_path / "out",
        vocab_size=300,
        pattern="gpt2",
        min_word_count=3,
    )
    assert merges_in(tmp_path / "out") == [["e", "f"], ["a", "b"]]
    assert "left out 20.000% of the text" in caplog.text


def test_no_token_spells_a_special_one(spark, tmp_path):
    table = bare_table(tmp_path / "counts.parquet", {"END": 50, "<0x41>": 40})
    options = {"vocab_size": 300, "pattern": "gpt2", "special_tokens": ["END"]}
    bpe_spark.train(spark, words=table, output=tmp_path / "out", **options)
    learned = {left + right for left, right in merges_in(tmp_path / "out")}
    assert len(learned) == 5
    assert not learned & {"END", "<0x41>"}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"word": ["a", "b"], "count": [1, -1]}, "row 2: .* negative"),
        ({"word": ["a", None], "count": [1, 1]}, "row 2: a word is null"),
        ({"token": ["a"], "count": [1.5]}, r"has the columns token \(string\), count \(double\)"),
        ({"word": ["ab"], "count": [0]}, "no words to train on"),
    ],
)
def test_a_bad_table_is_refused(spark, tmp_path, columns, cause):
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    with pytest.raises(BpeSparkError, match=cause):
        bpe_spark.train(
            spark,
            words=tmp_path / "t.parquet",
            output=tmp_path / "o",
            vocab_size=300,
            pattern="gpt2",
        )


def test_a_table_of_another_pattern_is_refused(spark, words, tmp_path):
    with pytest.raises(BpeSparkError, match="with pattern 'o200k', but the command has"):
        bpe_spark.train(spark, words=words, output=tmp_path, vocab_size=300, pattern="gpt2")


def test_a_million_of_one_character_trains_encodes_and_round_trips(spark, tmp_path):
    texts = [character * 10**6 for character in "a ~"]
    corpus = write_jsonl(tmp_path / "runs.jsonl", texts)
    bpe_spark.train(spark, input=corpus, output=tmp_path / "tokenizer", vocab_size=400)
    manifest = bpe_spark.encode(spark, corpus, tmp_path / "tokenizer", tmp_path / "shards")
    assert manifest["tokens"] == 3 * ((10**6).bit_count() + 1)
    assert list(decode_documents(Location.of(tmp_path / "shards"))) == [t.encode() for t in texts]
