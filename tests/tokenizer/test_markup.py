"""Special tokens count in the text that a template wrote, and nowhere else."""

import json

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark import ShardReader, Tokenizer
from bpe_spark.arrays import Texts, offsets_of
from bpe_spark.pretokenize.ranges import Ranges
from tests.shards.building import BOS, EOS, encode, make_tokenizer, write_records

pytestmark = pytest.mark.kernel
TOKENIZER = make_tokenizer(600)
PARTS = st.lists(st.sampled_from([BOS, EOS, "<", "s>", "the", " ", "é"]), max_size=3).map("".join)


@pytest.fixture(scope="module", params=["kernel", "tokenizers"])
def pair(request, tmp_path_factory):
    """Our tokenizer, and the library's with special tokens renamed so that no field has them."""
    document = json.loads(TOKENIZER.tokenizer_json())
    if request.param == "tokenizers":
        document["normalizer"] = {"type": "Replace", "pattern": {"String": "q"}, "content": "k"}
    (path := tmp_path_factory.mktemp("markup") / "tokenizer.json").write_text(json.dumps(document))
    tokenizer = Tokenizer.load(path)
    assert tokenizer.engine == request.param
    renamed = json.dumps(document).replace(BOS, "[B]").replace(EOS, "[E]")
    return tokenizer, tokenizers.Tokenizer.from_str(renamed)


@given(st.lists(st.lists(PARTS, min_size=1, max_size=5), max_size=4))
def test_ids_are_those_of_a_tokenizer_whose_special_tokens_only_markup_spells(pair, documents):
    """Every other part is markup."""
    tokenizer, library = pair
    edges = [offsets_of([len(part.encode()) for part in parts]).tolist() for parts in documents]
    markup = Ranges.of([bounds[: len(bounds) // 2 * 2] for bounds in edges])
    encoded = tokenizer.encode_texts(
        Texts.of("".join(d).encode() for d in documents), markup=markup
    )
    strays = 0
    for number, parts in enumerate(documents):
        renamed = "".join(
            part if at % 2 else part.replace(BOS, "[B]").replace(EOS, "[E]")
            for at, part in enumerate(parts)
        )
        ids = encoded.ids[encoded.offsets[number] : encoded.offsets[number + 1]]
        assert ids.tolist() == library.encode(renamed).ids
        strays += BOS in renamed or EOS in renamed
    assert encoded.spelling_special == strays


def test_encode_keeps_a_fields_spelling_as_text_and_writes_no_separator_twice(tmp_path):
    corpus = write_records(
        tmp_path / "a.jsonl", [{"a": "x", "b": f"the{BOS}"}, {"a": "y", "b": "z"}]
    )
    bos, eos = TOKENIZER.token_id(BOS), TOKENIZER.token_id(EOS)
    options = {"text_template": f"{BOS}{{a}}{BOS}{{b}}{EOS}", "bos": BOS}
    manifest = encode(corpus, tmp_path / "out", TOKENIZER, **options)
    assert [item["input_ids"].tolist() for item in ShardReader(tmp_path / "out")] == [
        [bos, *TOKENIZER.encode(a), bos, *TOKENIZER.encode(b), eos]
        for a, b in [("x", f"the{BOS}"), "yz"]
    ]
    assert manifest["documents_spelling_special_tokens"] == 1
    encode(corpus, tmp_path / "all", TOKENIZER, allow_special=True, **options)
    assert ShardReader(tmp_path / "all")[0]["input_ids"].tolist().count(bos) == 3
