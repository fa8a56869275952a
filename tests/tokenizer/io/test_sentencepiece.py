"""SentencePiece's files, and the tokenizer.json of the models that were made with it."""

import functools
import json
import random
import shutil
import sys

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download
from sentencepiece import sentencepiece_model_pb2

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.arrays import Texts
from bpe_spark.evaluation.vocabulary import Vocabulary
from bpe_spark.tokenizer.explain import Explainer
from bpe_spark.tokenizer.io.registry import left_out
from tests.tokenizer.shipped import DOCUMENTS, shipped, write_json
from tests.tokenizer.support import library_ids

ON_THE_HUB = {
    "t5": ("google-t5/t5-small", "spiece.model"),
    "xlm": ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
}
SIGN = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


@functools.cache
def mistral():
    return Tokenizer.load(shipped("mistral"))


@pytest.mark.parametrize("name", ["mistral", "mistral-v7", "t5", "xlm"])
def test_a_model_gives_the_librarys_ids_and_text(name, tmp_path):
    file = hf_hub_download(*ON_THE_HUB[name]) if name in ON_THE_HUB else shipped(name)
    file = shutil.copy(file, tmp_path)
    tokenizer = Tokenizer.deserialize(Tokenizer.load(file).serialize())
    library = sentencepiece.SentencePieceProcessor(file)
    assert tokenizer.engine == ("sentencepiece" if name in ON_THE_HUB else "kernel")
    assert (tokenizer.vocab_size, tokenizer.token_id(tokenizer.eos)) == (
        len(library),
        library.eos_id(),
    )
    rows = tokenizer.encode_batch(DOCUMENTS)
    assert rows == library.encode(DOCUMENTS)
    known = [ids for ids in rows if tokenizer.unknown_id not in ids]
    assert list(map(tokenizer.decode, known)) == list(map(library.decode, known))
    parts = [*library.encode("a"), library.eos_id(), *library.encode("b")]
    assert tokenizer.encode("a</s>b", allow_special=True) == parts
    assert len(Vocabulary.of(tokenizer).texts) == len(library)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(12))
def test_any_pieces_and_equal_scores_give_the_librarys_ids(seed):
    rng, proto = random.Random(seed), sentencepiece_model_pb2.ModelProto()
    proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback = 2, True
    proto.normalizer_spec.remove_extra_whitespaces = False
    proto.normalizer_spec.add_dummy_prefix = seed % 2
    proto.pieces.add(piece="<unk>", type=2)
    for byte in range(256):
        proto.pieces.add(piece=f"<0x{byte:02X}>", type=6)
    words = {"".join(rng.choices("aaé▁1.", k=rng.randint(2, 4))) for _ in range(10 * seed + 10)}
    for word in sorted({*words, *"aé▁1."}):
        is_users = len(word) > 2 and rng.random() < 0.05
        proto.pieces.add(piece=word, score=-rng.randrange(4), type=4 if is_users else 1)
    tokenizer = Tokenizer.deserialize(proto.SerializeToString())
    library = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    documents = ["".join(rng.choices("aaé  1.中", k=n)) for n in range(150)] + ["aé1a" * 50]
    assert tokenizer.engine == "kernel" and tokenizer.encode_batch(documents) == library.encode(
        documents
    )
    assert "tokenizer.json" in left_out(tokenizer.model) or seed == 0


def test_mistrals_export_gives_its_ids():
    library = tokenizers.Tokenizer.from_str(mistral().tokenizer_json().decode())
    for allow_special in (False, True):
        rows = mistral().encode_batch(DOCUMENTS, allow_special=allow_special)
        assert rows == library_ids(library, DOCUMENTS, allow_special)


def metaspace(scheme, split):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
    return {"normalizer": None, "pre_tokenizer": step}


GEMMAS_SPLIT = {
    "type": "Split",
    "pattern": {"String": " "},
    "behavior": "MergedWithPrevious",
    "invert": False,
}


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        {},
        metaspace("first", False),
        metaspace("always", True),
        metaspace("never", False),
        {"normalizer": SIGN, "pre_tokenizer": GEMMAS_SPLIT},
    ],
    ids=["llama 2", "mistral", "split", "never", "gemma"],
)
def test_each_style_of_tokenizer_json_runs_on_the_kernel(change, normalized):
    document = json.loads(mistral().tokenizer_json()) | change
    for token in document["added_tokens"]:
        token["normalized"] = normalized
    library = tokenizers.Tokenizer.from_str(json.dumps(document))
    library.add_tokens([tokenizers.AddedToken(t, normalized=False) for t in ("\n", "▁▁", "[PAD]")])
    tokenizer = Tokenizer.deserialize(library.to_str().encode())
    assert tokenizer.engine == "kernel"
    for allow_special in (False, True):
        rows = tokenizer.encode_batch(DOCUMENTS, allow_special=allow_special)
        assert rows == library_ids(library, DOCUMENTS, allow_special)
        for text, ids in zip(DOCUMENTS, rows, strict=True):
            losses = tokenizer.encode_texts(
                Texts.of([text.encode()]), allow_special=allow_special
            ).losses
            assert losses or tokenizer.decode(ids) == text


def test_only_a_literal_sign_is_lost():
    encoded = mistral().encode_texts(Texts.of(map(str.encode, ["a", " a", "", "a▁b", "𓀀"])))
    assert encoded.losses == {"normalized_documents": 1}


def test_explanations_and_other_modes_agree_with_the_encoding():
    tokenizer, text = mistral(), "The      river 𓀀 rises."
    explain = Explainer(tokenizer.model).explain
    assert [
        tree.id for p in tokenizer.pieces(text) for tree in explain(p).tokens
    ] == tokenizer.encode(text)
    for mode in {"dropout": 0.5}, {"segmentation": "shortest"}:
        assert tokenizer.decode(tokenizer.encode(text, **mode)) == text


def test_a_config_adds_tokens_past_the_models(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(shipped("mistral").read_bytes())
    listed = {"2": {"content": "</s>"}, "32000": {"content": "<|end|>", "special": True}}
    write_json(tmp_path / "tokenizer_config.json", {"added_tokens_decoder": listed})
    tokenizer = Tokenizer.deserialize(Tokenizer.load(tmp_path).serialize())
    assert tokenizer.encode("<|end|>", allow_special=True) == [32000]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer_config.json", {"added_tokens_decoder": {"0": {"content": "<s>"}}}),
        ("tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer"}),
        ("config.json", {"model_type": "xlm-roberta"}),
        ("tokenizer.json", {"added_tokens": [{"id": 0, "content": "<s>"}]}),
    ],
)
def test_a_model_that_transformers_numbers_otherwise_is_refused(tmp_path, name, content):
    write_json(tmp_path / name, content)
    with pytest.raises(BpeSparkError, match=r"number its tokens otherwise.*tokenizer.json"):
        Tokenizer.load(shutil.copy(shipped("mistral"), tmp_path))


def test_a_cut_file_and_a_missing_library_are_named(tmp_path, monkeypatch):
    (tmp_path / "x.model").write_bytes(shipped("mistral").read_bytes()[:200_000])
    with pytest.raises(BpeSparkError, match=r"x.model is damaged: it is cut short"):
        Tokenizer.load(tmp_path)
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    assert Tokenizer.load(shipped("mistral")).engine == "kernel"
    with pytest.raises(BpeSparkError, match=r"bpe-spark\[sentencepiece\]"):
        Tokenizer.load(hf_hub_download(*ON_THE_HUB["t5"]))
