"""Unigram on real prose: against SentencePiece, and through Spark."""

import io
from collections import Counter
from pydoc_data.topics import topics

import sentencepiece

import bpe_spark
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.reference import encode_piece
from bpe_spark.tokenizer.io.registry import tokenizer_files
from tests.support import ABOUT_THE_RUN, contents, write_jsonl
from tests.trainers.support import learn

RULES = PreTokenizer("sentencepiece")
LINES = list(dict.fromkeys(line for text in topics.values() for line in text.split("\n") if line))
HELD_OUT, TRAINING = LINES[::10], [line for number, line in enumerate(LINES) if number % 10]
SIZE = 2000


def pieces_of(lines):
    return Counter(piece for line in lines for piece in RULES.split(line))


def trained_without_spark():
    counts = {piece.encode(): count for piece, count in pieces_of(TRAINING).items()}
    return learn(counts, RULES, model="unigram", vocab_size=SIZE)


def test_held_out_text_is_as_short_as_with_sentencepiece():
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING),
        model_writer=file,
        vocab_size=SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    peer = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    model = trained_without_spark()
    our_tokens = sum(
        n * len(encode_piece(model, piece)) for piece, n in pieces_of(HELD_OUT).items()
    )
    assert model.vocab_size == peer.vocab_size() == SIZE
    assert our_tokens <= 1.02 * sum(map(len, peer.encode(HELD_OUT)))


def test_workers_and_exchange_change_no_file(spark, tmp_path):
    corpus = write_jsonl(tmp_path / "all.jsonl", TRAINING)
    bpe_spark.count(spark, corpus, tmp_path / "words", pattern="sentencepiece")
    expected = tokenizer_files(trained_without_spark())
    for workers, exchange in (1, "resident"), (2, "resident"), (2, "jobs"):
        output = tmp_path / f"{workers}-{exchange}"
        manifest = bpe_spark.train(
            spark,
            words=tmp_path / "words",
            output=output,
            model="unigram",
            vocab_size=SIZE,
            workers=workers,
            exchange=exchange,
            checkpoint_seconds=0,
        )
        assert contents(output, without=ABOUT_THE_RUN) == expected
        assert manifest["totals"]["text_bytes"] == len("".join(TRAINING).encode())
