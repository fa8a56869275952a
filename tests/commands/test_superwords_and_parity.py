"""Superwords and parity, through the train command."""

import json
from collections import Counter
from itertools import count

import pytest
from tokenizers import Regex, models, pre_tokenizers, trainers
from tokenizers import Tokenizer as Peer
from transformers import AutoTokenizer

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.pretokenize.patterns import PATTERNS
from bpe_spark.trainers import loop
from bpe_spark.trainers.bpe.reference import best_merge, merge_pair
from bpe_spark.trainers.criteria import BYTES, Criteria
from tests.support import ABOUT_THE_RUN, contents, make_texts, write_jsonl
from tests.support import bpe_spark as command

TEXTS = [text + "we say: a b c d e f" * (n % 3) for n, text in enumerate(make_texts(500))]
SUPER = {"vocab_size": 900, "superwords_from": 600}
LANGUAGES = [TEXTS[:300], [text.upper() for text in TEXTS[300:400]], [t[::-1] for t in TEXTS[400:]]]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("corpus") / "in.jsonl", TEXTS)


@pytest.fixture(scope="module")
def plain(spark, corpus):
    bpe_spark.train(spark, input=corpus, output=corpus.parent / "plain", vocab_size=600)
    return corpus.parent / "plain"


@pytest.fixture(scope="module")
def superwords(spark, corpus):
    bpe_spark.train(spark, input=corpus, output=corpus.parent / "super", workers=1, **SUPER)
    return corpus.parent / "super"


def phrases_in_tokens(plain):
    """By the library alone."""
    split = pre_tokenizers.Split(Regex(PATTERNS["superword"].regex), "isolated")
    peer = Peer.from_file(str(plain / "tokenizer.json"))
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return [peer.encode(piece).ids for text in TEXTS for piece, _ in split.pre_tokenize_str(text)]


def test_superword_merges_equal_the_oracle_s(spark, corpus, plain, tmp_path):
    bpe_spark.train(spark, input=corpus, output=tmp_path, max_words_per_token=0, **SUPER)
    oracle = Peer(models.BPE())
    alphabet = [chr(0x20000 + id_) for id_ in range(599)]
    trainer = trainers.BpeTrainer(
        vocab_size=899, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    phrases = ("".join(alphabet[id_] for id_ in ids) for ids in phrases_in_tokens(plain))
    oracle.train_from_iterator(phrases, trainer)
    oracle_model = json.loads(oracle.to_str())["model"]
    later = tuple(
        (oracle_model["vocab"][a], oracle_model["vocab"][b]) for a, b in oracle_model["merges"]
    )
    trained = Tokenizer.load(tmp_path)
    assert trained.model.merges == Tokenizer.load(plain).model.merges + later
    assert trained.special_tokens == {"<|endoftext|>": 899} and trained.eos == "<|endoftext|>"
    assert any(b": " in token for token in trained.tokens)
    assert max(len(token.split()) for token in trained.tokens) > 4


def test_the_limits_pass_over_pairs_as_the_reference_does(plain, superwords):
    tokens = Tokenizer.load(plain).tokens[:-1]
    words = [(list(w), n) for w, n in Counter(map(tuple, phrases_in_tokens(plain))).items()]

    def admits(token):
        return len([word for word in token.split(b" ") if word]) <= 4 and b": " not in token

    for _ in range(60):
        merge = best_merge(words, tokens, Criteria(60, base=BYTES, admits=admits))
        words = [(merge_pair(word, merge[:2], len(tokens)), n) for word, n in words]
        tokens = [*tokens, tokens[merge.left] + tokens[merge.right]]
    trained = Tokenizer.load(superwords).tokens
    assert trained[: len(tokens)] == tokens and all(map(admits, trained))


def test_the_export_gives_our_ids(superwords):
    trained, texts = Tokenizer.load(superwords), make_texts(200, 5)
    peer = Peer.from_file(str(superwords / "tokenizer.json"))
    assert trained.encode_batch(texts) == [row.ids for row in peer.encode_batch(texts)]
    assert (
        trained.encode_batch(texts) == AutoTokenizer.from_pretrained(superwords)(texts)["input_ids"]
    )


@pytest.mark.parametrize("superwords_from", [1, 650])
def test_superwords_extend_a_tokenizer(spark, corpus, plain, tmp_path, superwords_from):
    options = {"input": corpus, "vocab_size": 900, "special_tokens": ["<new>"]}
    bpe_spark.train(
        spark, output=tmp_path / "a", extend=plain, superwords_from=superwords_from, **options
    )
    old, new = Tokenizer.load(plain), Tokenizer.load(tmp_path / "a")
    assert new.tokens[:600] == old.tokens and new.eos == old.eos
    assert new.special_tokens == {"<|endoftext|>": 599, "<new>": 899}
    spanning = [id_ for id_, token in enumerate(new.tokens) if len(token.split()) > 1]
    assert max(superwords_from - 1, 600) <= spanning[0] < max(superwords_from, 600) + 9
    parent_ids = json.loads((tmp_path / "a/parent_ids.json").read_text())
    assert all(old.decode_bytes(parent_ids[str(id_)]) == new.tokens[id_] for id_ in spanning)


def stop_after(monkeypatch, checkpoints):
    calls, save = count(1), loop.save_checkpoint

    def stopping(*arguments):
        save(*arguments)
        if next(calls) == checkpoints:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "save_checkpoint", stopping)
    return pytest.raises(KeyboardInterrupt)


def test_both_stages_resume(spark, corpus, superwords, tmp_path, monkeypatch, caplog):
    def train():
        bpe_spark.train(
            spark, input=corpus, output=tmp_path, workers=2, checkpoint_seconds=0, **SUPER
        )

    while not list(tmp_path.glob("*/superwords/checkpoint.json")):
        with monkeypatch.context() as patch, stop_after(patch, 25):
            train()
    caplog.clear()
    caplog.set_level("INFO", "bpe_spark")
    train()
    assert caplog.text.count("from the checkpoint") == 1 and "Counted" not in caplog.text
    assert contents(tmp_path, without=ABOUT_THE_RUN) == contents(superwords, without=ABOUT_THE_RUN)


def test_run_takes_superwords(corpus, superwords, tmp_path):
    flags = ("--vocab-size", 900, "--superwords-from", 600)
    done = command("run", "--input", corpus, "--output", tmp_path, *flags)
    assert done.returncode == 0, done.stderr
    expected = Tokenizer.load(superwords).encode_batch(TEXTS)
    assert [
        row["input_ids"][:-1].tolist() for row in bpe_spark.ShardReader(tmp_path / "shards")
    ] == expected


@pytest.fixture
def languages(tmp_path):
    """The keywords, and the library's merges. The parallel texts are saved in three ways."""
    inputs = [write_jsonl(tmp_path / f"{n}.jsonl", texts) for n, texts in enumerate(LANGUAGES)]
    lines = [[" ".join(text.split()) for text in texts[:30] if text.strip()] for texts in LANGUAGES]
    files = [tmp_path / name for name in ("en.txt", "sw.dev", "hi.txt")]
    savings = [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
    for file, texts, (ending, encoding) in zip(files, lines, savings, strict=True):
        file.write_bytes((ending.join(texts) + ending).encode(encoding))
    peer = Peer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.ParityBpeTrainer(250, min_frequency=2, global_merges=20, show_progress=False)
    trainer.train_from_iterator(peer, LANGUAGES, dev_iterators=lines)
    options = {"parity_texts": files, "vocab_size": 507, "global_merges": 20, "pattern": "gpt2"}
    return options | {"input": inputs}, json.loads(peer.to_str())["model"]["merges"]


def merges_in(folder):
    return json.loads((folder / "tokenizer.json").read_text())["model"]["merges"]


def test_parity_from_documents_and_from_tables(spark, languages, tmp_path, monkeypatch):
    options, expected = languages
    manifest = bpe_spark.train(spark, output=tmp_path / "a", workers=2, **options)
    assert merges_in(tmp_path / "a") == expected
    assert sum(manifest["totals"]["merges_by_language"]) == 230

    options["words"] = [file.with_suffix("") for file in options["input"]]
    for file, table in zip(options.pop("input"), options["words"], strict=True):
        bpe_spark.count(spark, file, table, pattern="gpt2", partitions=2)
    with monkeypatch.context() as patch, stop_after(patch, 243):
        bpe_spark.train(spark, output=tmp_path / "b", checkpoint_seconds=0, **options)
    bpe_spark.train(spark, output=tmp_path / "b", exchange="jobs", workers=2, **options)
    assert merges_in(tmp_path / "b") == expected

    english = options["parity_texts"][0]
    english.write_text("another " + english.read_text())
    with pytest.raises(BpeSparkError, match="the parity texts changed"):
        bpe_spark.train(spark, output=tmp_path / "b", **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--parity-text a.txt --parity-text gone.txt", "gone.txt does not exist"),
        ("--parity-text a.txt --parity-text empty.txt", "empty.txt is empty"),
        ("--parity-text a.txt --parity-text blank.txt", "blank.txt is empty"),
        ("--parity-text a.txt", "two or more, each with its --parity-text"),
        ("--parity-ratio 1 " * 3, "--parity-ratio is given 3 times and --input 2"),
        ("--parity-text a.txt --parity-ratio 1 " * 2, "do not go together"),
        ("--global-merges 5", "no use without --parity-text"),
        ("--superwords-from 900", "--vocab-size that is larger"),
        ("--superwords-from 100", "cannot be below 257"),
        ("--superwords-from 500 --model unigram", "is for --model byte-bpe"),
        ("--max-words-per-token 0", "no use without --superwords-from"),
    ],
)
def test_refusals_come_before_spark(tmp_path, flags, message):
    for name, text in {"a.txt": "a", "b.txt": "b", "empty.txt": "", "blank.txt": "\n \n"}.items():
        (tmp_path / name).write_text(text)
    arguments = (
        f"--input a.txt --input b.txt --output out --vocab-size 900 --master nowhere {flags}"
    )
    done = command("train", *arguments.split(), cwd=tmp_path)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()
