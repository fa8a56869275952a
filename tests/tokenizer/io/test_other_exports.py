"""The files of SentencePiece, subword-nmt, BERT and tiktoken, read by those libraries."""

import csv
import io
from collections import Counter
from dataclasses import replace

import pytest
import sentencepiece
import tiktoken
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from subword_nmt.apply_bpe import BPE

from bpe_spark.errors import as_flag
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.encoder.reference import merge_word
from bpe_spark.tokenizer.io.registry import left_out, tokenizer_files
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.models.subword import SCORE_UNIT
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.pretokenize.patterns import ALL_PATTERNS, SIMPLE_PATTERNS
from tests.tokenizer.export_support import DOCUMENTS, awkward_texts, model_of, words_of
from tests.tokenizer.support import EOS, library_ids, write_folder
from tests.trainers.support import learn

LIKE_SENTENCEPIECE = ["sentencepiece-bpe", "unigram"]
GPT2_FILES = {"vocab.json", "merges.txt"}
BARE_FILES = GPT2_FILES | {"tokenizer.tiktoken"}
text_lists = st.lists(awkward_texts, min_size=10, max_size=20)


def processor_of(model):
    proto = tokenizer_files(model)["tokenizer.model"]
    return sentencepiece.SentencePieceProcessor(model_proto=proto)


def tiktoken_of(model):
    regex = model.pre_tokenizer.regex
    return tiktoken.Encoding("ours", pat_str=regex, mergeable_ranks=model.ids, special_tokens={})


@pytest.mark.parametrize("kind", LIKE_SENTENCEPIECE)
@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        *((pattern, {}) for pattern in SIMPLE_PATTERNS),
        ("sentencepiece", {"digits": "single"}),
        ("none", {"byte_fallback": False}),
    ],
)
@settings(max_examples=3)
@given(text_lists)
def test_sentencepiece_gives_our_ids(kind, pattern, options, texts):
    model, texts = model_of(kind, pattern, **options), texts + DOCUMENTS
    tokenizer, library = Tokenizer.from_model(model), processor_of(model)
    rows = tokenizer.encode_batch(texts)
    assert [library.encode(text) for text in texts] == rows
    assert list(map(library.decode, rows)) == list(map(tokenizer.decode, rows))


def test_a_trained_unigram_is_exact_as_far_as_floats_are():
    rules = PreTokenizer("sentencepiece")
    model = learn(words_of(DOCUMENTS, rules), rules, model="unigram", vocab_size=600)
    tokenizer, text = Tokenizer.from_model(model), "".join(DOCUMENTS)
    library = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
    assert library_ids(library, [text], False) == [tokenizer.encode(text)]
    worst = -min(model.scores) / SCORE_UNIT + 10  # what SentencePiece charges for an unknown
    start = tokenizer.decode(tokenizer.encode(text)[: int(16384 / worst)])
    assert processor_of(model).encode(start) == tokenizer.encode(start)


def test_the_model_is_a_proto_with_our_special_ids():
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = model_of("unigram", "sentencepiece")
    proto = ModelProto.FromString(tokenizer_files(model)["tokenizer.model"])
    assert [piece.piece for piece in proto.pieces] == model.names
    assert (proto.trainer_spec.bos_id, proto.trainer_spec.vocab_size) == (-1, model.vocab_size)
    library = processor_of(model)
    assert (library.unk_id(), library.eos_id()) == (model.unknown_id, model.special_tokens[EOS])


@pytest.mark.parametrize("end_of_word", ["separate", "attached", "none"])
@pytest.mark.parametrize("pattern", ["whitespace", "none"])
@settings(max_examples=3)
@given(text_lists)
def test_subword_nmt_segments_as_we_do(pattern, end_of_word, texts):
    model = model_of("char-bpe", pattern, end_of_word=end_of_word)
    library = BPE(io.StringIO(tokenizer_files(model)["codes.txt"].decode()), separator="")
    tokenizer = Tokenizer.from_model(model)
    for word in words_of(texts + DOCUMENTS, PreTokenizer("whitespace")):
        if ids := tokenizer.encode(word.decode()):
            segments = library.segment_tokens([word.decode()])
            lengths = [1 if n == tokenizer.unknown_id else len(tokenizer.decode([n])) for n in ids]
            assert list(map(len, segments)) == [length for length in lengths if length]


@pytest.mark.parametrize("normalize", [(), ("lowercase",)])
def test_bert_tokenizers_give_our_ids(normalize, tmp_path):
    from transformers import BertTokenizer

    model = model_of("wordpiece", "bert", normalize)
    (tmp_path / "vocab.txt").write_bytes(tokenizer_files(model)["vocab.txt"])
    tokenizer = Tokenizer.from_model(model)
    bare = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(tmp_path / "vocab.txt")))
    bare.normalizer = tokenizers.normalizers.BertNormalizer(False, False, False, bool(normalize))
    bare.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    assert library_ids(bare, DOCUMENTS, False) == tokenizer.encode_batch(DOCUMENTS)

    bert = BertTokenizer.from_pretrained(
        tmp_path, do_lower_case=bool(normalize), strip_accents=False, tokenize_chinese_chars=False
    )
    # It always removes control characters and U+FFFD.
    texts = ["".join(c for c in text if c.isprintable() and c != "\ufffd") for text in DOCUMENTS]
    rows = bert(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    assert rows == tokenizer.encode_batch(texts)


@pytest.mark.parametrize("pattern", ALL_PATTERNS)
def test_tiktoken_gives_our_ids_with_every_pattern(pattern):
    model = model_of("byte-bpe", pattern)
    assert not left_out(model)
    expected = Tokenizer.from_model(model).encode_batch(DOCUMENTS)
    assert tiktoken_of(model).encode_ordinary_batch(DOCUMENTS) == expected


def test_an_extended_model_keeps_its_ids_in_every_file(tmp_path):
    parent = model_of("byte-bpe", "gpt2", vocab_size=400)
    words = words_of(DOCUMENTS, parent.pre_tokenizer)
    model = learn(words, parent.pre_tokenizer, parent, vocab_size=600, special_tokens=("<new>",))
    assert b"" in model.tokens
    folder, texts = write_folder(model, tmp_path), [*DOCUMENTS, "a<new>b"]
    tokenizer = Tokenizer.from_model(model)
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert library_ids(library, texts, True) == tokenizer.encode_batch(texts, allow_special=True)
    assert tiktoken_of(model).encode_ordinary_batch(texts) == tokenizer.encode_batch(texts)
    for name in (*BARE_FILES, "tokenizer.json"):
        assert Tokenizer.load(folder / name).encode_batch(texts) == tokenizer.encode_batch(texts)


@settings(max_examples=300)
@given(st.randoms(use_true_random=False), st.lists(st.text("ab", min_size=1), min_size=5))
def test_inherited_merges_go_to_tiktoken_only_if_it_follows_them(rng, texts):
    tokens, merges = {64: b"a", 65: b"b"}, []
    for _ in range(rng.randint(1, 6)):
        left, right = rng.choice([*tokens]), rng.choice([*tokens])
        if tokens[left] + tokens[right] not in tokens.values():
            tokens[256 + len(merges)] = tokens[left] + tokens[right]
            merges.append((left, right))
    model = BpeModel.from_merges(merges, (), PreTokenizer("none"), (), None)
    reachable = all(merge_word(model, token) == [id_] for id_, token in tokens.items())
    assert ("tokenizer.tiktoken" in left_out(model)) != reachable
    if reachable:
        expected = [merge_word(model, text.encode()) for text in texts]
        assert list(map(tiktoken_of(model).encode_ordinary, texts)) == expected


def changed(kind, pattern, normalize=(), digits=None, **fields):
    model = model_of(kind, "none", **({"end_of_word": "attached"} if kind == "char-bpe" else {}))
    return replace(model, pre_tokenizer=PreTokenizer(pattern, normalize, digits), **fields)


@pytest.mark.parametrize(
    ("make", "files", "phrase"),
    [
        (lambda: changed("byte-bpe", "gpt2", ["nfc"]), BARE_FILES, "--normalize"),
        (lambda: changed("byte-bpe", "gpt2", digits="triples"), BARE_FILES, "--digits"),
        (lambda: changed("byte-bpe", "gpt2", add_prefix_space=True), BARE_FILES, "a space"),
        (
            lambda: changed(
                "byte-bpe", "gpt2", eos=None, added_tokens=(AddedToken(800, "   ", special=False),)
            ),
            BARE_FILES,
            "not special",
        ),
        (lambda: learn(Counter({b"#version": 9, b"#versions": 2})), GPT2_FILES, "#version"),
        (lambda: BpeModel((b"a", b"b"), (), PreTokenizer()), {"tokenizer.tiktoken"}, "every byte"),
        (lambda: changed("char-bpe", "bert"), {"codes.txt"}, "whitespace"),
        (lambda: changed("char-bpe", "whitespace", ["lowercase"]), {"codes.txt"}, "--normalize"),
        (lambda: changed("wordpiece", "gpt2"), {"vocab.txt"}, "--pattern bert"),
        (lambda: changed("wordpiece", "bert", ["nfkc"]), {"vocab.txt"}, "--normalize"),
        (lambda: changed("wordpiece", "bert", digits="single"), {"vocab.txt"}, "--digits"),
        (lambda: changed("wordpiece", "bert", specials=(EOS, "a\nb")), {"vocab.txt"}, "line"),
        (lambda: changed("unigram", "gpt2"), {"tokenizer.model"}, "pattern"),
        (lambda: changed("unigram", "none", ["nfkc"]), {"tokenizer.model"}, "normalizes"),
        (lambda: changed("unigram", "none", digits="triples"), {"tokenizer.model"}, "triples"),
        (lambda: changed("unigram", "bert", byte_fallback=False), {"tokenizer.model"}, "unknown"),
        (lambda: changed("unigram", "none", specials=(EOS, "☃")), {"tokenizer.model"}, "special"),
        (lambda: changed("unigram", "sentencepiece"), {"tokenizer.model"}, "cuts in two"),
    ],
)
def test_what_a_format_cannot_express_is_left_out(make, files, phrase):
    model = make()
    reasons = left_out(model)
    assert reasons.keys() == files
    assert all(phrase in reason.render(as_flag) for reason in reasons.values())
    assert files.isdisjoint(tokenizer_files(model))


@pytest.mark.parametrize("kind", ["char-bpe", "sentencepiece-bpe", "wordpiece"])
def test_merge_counts_read_back_whatever_the_tokens_hold(kind):
    model = model_of(kind, "none")
    text = tokenizer_files(model)["merge_counts.tsv"].decode()
    rows = list(csv.reader(io.StringIO(text, newline=""), delimiter="\t"))[1:]
    assert rows == [
        [str(id_), model.names[left], model.names[right], str(count)]
        for id_, (left, right), count in zip(
            model.merged_ids, model.merges, model.counts, strict=True
        )
    ]
