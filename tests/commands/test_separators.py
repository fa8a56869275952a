"""Which IDs frame a document, when the options say and when they do not."""

import json

import pytest
from tokenizers import Tokenizer as Library
from tokenizers.processors import TemplateProcessing

import bpe_spark
from bpe_spark import BpeSparkError, ShardReader
from tests.shards.building import BOS, EOS, make_tokenizer, write_jsonl
from tests.support import SAMPLE
from tests.support import bpe_spark as command

PLAIN = make_tokenizer(300)
BOS_ID, EOS_ID = PLAIN.token_id(BOS), PLAIN.token_id(EOS)
CAT = PLAIN.encode("the cat")


@pytest.fixture
def encode(spark, tmp_path):
    """With a model whose file puts a token before each text."""
    library = Library.from_str(PLAIN.tokenizer_json().decode())
    library.post_processor = TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, BOS_ID)])
    library.save(str(tmp_path / "tokenizer.json"))
    assert library.encode("the cat").ids == [BOS_ID, *CAT]

    def encode(output="out", name="a", text="the cat", **options):
        corpus = tmp_path / f"{name}.jsonl"
        if not corpus.exists():
            write_jsonl(corpus, [text])
        bpe_spark.encode(spark, corpus, tmp_path / "tokenizer.json", tmp_path / output, **options)
        return [item["input_ids"].tolist() for item in ShardReader(tmp_path / output)]

    return encode


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({"eos": EOS}, [BOS_ID, *CAT, EOS_ID]),
        ({"eos": EOS, "no_bos": True}, [*CAT, EOS_ID]),
        ({"eos": BOS}, [*CAT, BOS_ID]),
        ({"no_eos": True}, [BOS_ID, *CAT]),
        ({"eos": "\n", "bos_id": 0}, [0, *CAT, PLAIN.token_id("\n")]),
    ],
    ids=str,
)
def test_the_first_token_is_the_models_own(encode, options, ids):
    assert encode(**options) == [ids]


def test_an_append_keeps_its_folders_separators(encode):
    encode(eos=EOS, no_bos=True)
    assert encode(name="b", append=True) == [[*CAT, EOS_ID]] * 2
    with pytest.raises(BpeSparkError, match="its bos was None"):
        encode(name="c", append=True, bos=BOS)


def test_mix_names_the_flag_that_makes_separators_alike(spark, encode, tmp_path):
    encode("bare", eos=EOS, no_bos=True), encode("framed", eos=EOS)
    folders = [tmp_path / "bare", tmp_path / "framed"]
    for order, flag in (folders, "no_bos=True"), (folders[::-1], f"bos_id {BOS_ID}"):
        with pytest.raises(BpeSparkError, match=f"Encode it again with {flag}"):
            bpe_spark.mix(spark, order, tmp_path / "mixed")


def test_a_text_that_spells_the_first_token_does_not_get_two(encode):
    options = {"text": f"{BOS}the cat", "eos": EOS, "allow_special": True}
    with pytest.raises(BpeSparkError, match=r"twice.*no_bos=True"):
        encode(**options)
    assert encode(no_bos=True, **options) == [[BOS_ID, *CAT, EOS_ID]]


@pytest.mark.parametrize(("role", "token"), [("eos", "0"), ("bos", "1"), ("pad", "the")])
def test_an_ordinary_word_is_no_separator(tmp_path, role, token):
    options = {role: token, "format": "npy", "pack": 8}
    with pytest.raises(BpeSparkError, match=f"ordinary token.*{role}_id"):
        bpe_spark.encode(None, SAMPLE, PLAIN, tmp_path, **options)


def test_run_refuses_a_digit_before_it_counts(tmp_path):
    done = command("run", "--input", SAMPLE, "--output", tmp_path, "--vocab-size", 300, "--eos", 0)
    assert done.returncode == 1 and "--eos-id" in done.stderr and not any(tmp_path.iterdir())


def test_llmc_gets_wide_ids_only_if_they_are_asked_for(spark, tmp_path):
    wide = make_tokenizer(65_537)
    with pytest.raises(BpeSparkError, match='add dtype="uint32"'):
        bpe_spark.encode(spark, SAMPLE, wide, tmp_path, format="llmc")
    bpe_spark.encode(spark, SAMPLE, wide, tmp_path, format="llmc", dtype="uint32")
    assert json.loads((tmp_path / "_manifest.json").read_text())["layout"]["dtype"] == "uint32"
