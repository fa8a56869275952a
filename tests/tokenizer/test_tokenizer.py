"""The public `Tokenizer`: round trips, look-ups, loading, and what it refuses."""

import copy
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.tokenizer.io.registry import tokenizer_files
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.tokenizer.support import EOS, sample_documents, small_model, texts, write_folder


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_model(small_model("o200k"))


@pytest.fixture
def folder(tmp_path):
    return write_folder(small_model("o200k"), tmp_path)


@given(st.lists(texts | st.text(), max_size=5), st.booleans())
def test_decoding_restores_every_text(tokenizer, documents, allow_special):
    batch = Texts.of(map(str.encode, documents))
    encoded = tokenizer.encode_texts(batch, allow_special=allow_special)
    assert tokenizer.decode_texts(encoded.ids, encoded.offsets).to_list() == batch.to_list()
    assert encoded.losses == {}


def test_a_large_slice_of_narrow_ids_decodes(tokenizer):
    batch = Texts.of(map(str.encode, sample_documents(600)))
    encoded = tokenizer.encode_texts(batch)
    decoded = tokenizer.decode_texts(encoded.ids.astype(np.uint16), encoded.offsets[5:-5])
    assert decoded.to_list() == batch.to_list()[5:-5]


def test_special_tokens_are_text_unless_allowed(tokenizer):
    text, eos = f"see {EOS} here", tokenizer.token_id(tokenizer.eos)
    assert eos not in tokenizer.encode(text)
    assert tokenizer.encode(text, allow_special=True).count(eos) == 1
    pieces = tokenizer.pieces(text, allow_special=True)
    assert [piece for piece, _ in pieces] == [b"see", b" ", EOS.encode(), b" here"]
    assert (tokenizer.pieces(""), tokenizer.encode(""), tokenizer.decode([])) == ([], [], "")


def test_look_ups(tokenizer):
    assert tokenizer.token_id("Ċ") == 198
    assert (tokenizer.token_id("\n"), tokenizer.token_bytes(198)) == (198, b"\n")
    assert tokenizer.token_id("<|no|>") is tokenizer.token_id("") is None
    assert tokenizer.decode([tokenizer.token_id("Ã")]) == "\ufffd"


@pytest.mark.parametrize("ids", [[-1], [10**6], [10**30], [1.5], ["a"], [[1]]])
def test_ids_that_are_not_tokens_are_refused(tokenizer, ids):
    with pytest.raises(BpeSparkError, match="ID"):
        tokenizer.decode(ids)


def test_a_lone_surrogate_is_refused(tokenizer):
    with pytest.raises(BpeSparkError, match="surrogate at character 1"):
        tokenizer.encode("a\ud9ffb")


def test_threads_and_copies_agree(tokenizer):
    documents = sample_documents(400, seed=3)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(copy.deepcopy(tokenizer).encode, documents)) == (
            tokenizer.encode_batch(documents)
        )


def test_loading_imports_no_numba(folder):
    script = (
        "import sys; from bpe_spark.tokenizer.tokenizer import Tokenizer;"
        "t = Tokenizer.load(sys.argv[1]);"
        "t.sha256, t.token_id('a'), t.tokenizer_json(), t.decode([1]);"
        "print({'numba', 'pyspark', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True) == "set()\n"


def test_loading_from_another_file_system(tokenizer):
    place = Location.of("memory://tokenizer-test")
    (place / "bpe-spark.json").write_bytes(b"\xef\xbb\xbf" + tokenizer.serialize())
    assert Tokenizer.load(place).sha256 == Tokenizer.load(place.url).sha256 == tokenizer.sha256


def test_what_is_no_tokenizer_is_explained(folder):
    (folder / "empty").mkdir()
    (folder / "notes").write_text("hello")
    for name, message in [
        ("absent", "does not exist"),
        ("empty", "holds none of"),
        ("notes", "not a tokenizer"),
        ("tokenizer_config.json", "not a tokenizer"),
    ]:
        with pytest.raises(BpeSparkError, match=message):
            Tokenizer.load(folder / name)
    with pytest.raises(BpeSparkError, match="another pattern"):
        Tokenizer.load(folder, pattern="gpt2")


@pytest.mark.parametrize("change", [{"version": 4}, {"model": "morfessor"}])
def test_a_newer_model_file_is_refused(tokenizer, change):
    with pytest.raises(BpeSparkError, match="Upgrade"):
        Tokenizer.deserialize(json.dumps(json.loads(tokenizer.serialize()) | change).encode())


@pytest.mark.parametrize(
    "name", ["bpe-spark.json", "tokenizer.json", "vocab.json", "merges.txt", "tokenizer.tiktoken"]
)
def test_a_file_cut_short_is_refused(folder, name):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(
        content[: content.rindex(b" ", 0, 2000) if b" " in content[:2000] else 2000]
    )
    with pytest.raises(BpeSparkError, match=str(folder)):
        Tokenizer.load(folder / name)


@pytest.mark.parametrize("name", ["bpe-spark.json", "tokenizer.json"])
def test_a_wrong_value_anywhere_is_refused_or_harmless(name):
    rng, content, refused = random.Random(0), tokenizer_files(small_model())[name], 0
    for _ in range(300):
        node = document = json.loads(content)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list) and rng.random() < 0.8):
                break
            node = node[key]
        node[key] = rng.choice([None, -1, 2**40, 1.0, True, "", "x y", [], {}, [[]]])
        refused += 1
        with suppress(BpeSparkError):
            damaged = Tokenizer.deserialize(json.dumps(document).encode())
            damaged.decode(damaged.encode(f"the fox 12{EOS}", allow_special=True))
            damaged.tokenizer_json()
            refused -= 1
    assert refused > 50


def test_merges_that_lack_their_last_line_are_refused(folder):
    lines = (folder / "merges.txt").read_bytes().splitlines(keepends=True)
    (folder / "merges.txt").write_bytes(b"".join(lines[:-1]))
    with pytest.raises(BpeSparkError, match="cut short"):
        Tokenizer.load(folder / "vocab.json")
