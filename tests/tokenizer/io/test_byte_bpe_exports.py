"""A byte-level BPE's exports give our IDs in their libraries, and load back."""

import csv
import json

import pytest
import tiktoken
import tokenizers
from tiktoken.load import load_tiktoken_bpe

from bpe_spark.tokenizer.io.registry import tokenizer_files
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.tokenizer.support import EOS, library_ids, sample_documents, small_model, write_folder

CUSTOM = r" ?\p{L}+|\p{N}{1,2}+|\s+|[^\s\p{L}\p{N}]+"
DOCUMENTS = [*sample_documents(seed=1), "a<|päd 1|>b"]


@pytest.fixture(scope="module", params=["gpt2", "cl100k", "o200k", CUSTOM])
def model(request):
    return small_model(request.param)


@pytest.fixture
def folder(model, tmp_path):
    return write_folder(model, tmp_path)


@pytest.mark.parametrize("allow_special", [False, True])
def test_tokenizers_gives_our_ids(folder, allow_special):
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    rows = Tokenizer.load(folder).encode_batch(DOCUMENTS, allow_special=allow_special)
    assert rows == library_ids(library, DOCUMENTS, allow_special)
    assert library.decode_batch(rows, skip_special_tokens=False) == DOCUMENTS


def test_transformers_gives_our_ids(folder):
    from transformers import AutoTokenizer

    auto, tokenizer = AutoTokenizer.from_pretrained(folder), Tokenizer.load(folder)
    assert auto(DOCUMENTS)["input_ids"] == tokenizer.encode_batch(DOCUMENTS, allow_special=True)
    assert (auto.eos_token_id, len(auto)) == (tokenizer.token_id(EOS), tokenizer.vocab_size)


def test_tiktoken_gives_our_ids(model, folder, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    tokenizer = Tokenizer.load(folder)
    encoding = tiktoken.Encoding(
        "ours",
        pat_str=model.pre_tokenizer.regex,
        mergeable_ranks=load_tiktoken_bpe(str(folder / "tokenizer.tiktoken")),
        special_tokens=tokenizer.special_tokens,
    )
    assert encoding.encode_ordinary_batch(DOCUMENTS) == tokenizer.encode_batch(DOCUMENTS)
    assert encoding.encode_batch(DOCUMENTS, allowed_special="all") == tokenizer.encode_batch(
        DOCUMENTS, allow_special=True
    )


def test_tokenizers_reads_the_vocabulary_and_merges(folder):
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.model = tokenizers.models.BPE.from_file(
        str(folder / "vocab.json"), str(folder / "merges.txt")
    )
    assert library_ids(library, DOCUMENTS, False) == Tokenizer.load(folder).encode_batch(DOCUMENTS)


@pytest.mark.parametrize(
    "name", ["bpe-spark.json", "tokenizer.json", "vocab.json", "merges.txt", "tokenizer.tiktoken"]
)
def test_each_export_loads_back(model, folder, name):
    expected = Tokenizer.from_model(model).encode_batch(DOCUMENTS)
    assert Tokenizer.load(folder / name).encode_batch(DOCUMENTS) == expected


def test_counts_are_kept_in_64_bits(model, folder):
    with (folder / "merge_counts.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    vocabulary = json.loads((folder / "vocab.json").read_bytes())
    assert tuple(int(row["count"]) for row in rows) == model.counts
    assert all(vocabulary[row["left"] + row["right"]] == int(row["id"]) for row in rows)


def test_the_model_file_is_the_serialized_tokenizer(model, folder):
    content = tokenizer_files(model)["bpe-spark.json"]
    assert Tokenizer.load(folder).serialize() == content
    header = json.loads(content)
    assert (header["version"], header["model"]) == (
        1 if model.pre_tokenizer.is_named else 2,
        "byte-bpe",
    )
    assert header["unicode_version"] == model.pre_tokenizer.unicode_version
