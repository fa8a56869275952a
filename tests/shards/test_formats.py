import csv
import gzip
import pickle
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.errors import BpeSparkError
from bpe_spark.shards.formats.registry import FORMATS
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.opened import OpenShard
from bpe_spark.shards.packing import padding_fragment
from bpe_spark.shards.provenance import provenance_writer
from bpe_spark.shards.reader import ShardReader
from bpe_spark.shards.shard import Shard
from bpe_spark.shards.verify import verify_shards
from bpe_spark.storage import Location
from bpe_spark.tokenizer.tokenizer import Tokenizer
from tests.shards.building import BOS, EOS, EVERY_FORMAT, decode_documents, make_batch, make_texts

TEXTS = make_texts(60)
KINDS = [
    *EVERY_FORMAT,
    *({"format": name, "pack": 7} for name in ("nanotron", "olmo", "mds")),
    {"format": "parquet", "pack": 7},
]


def decoded(folder):
    return [document.decode() for document in decode_documents(folder)]


def files(folder, pattern):
    return sorted(Path(folder.url).glob(pattern))


@pytest.mark.parametrize("width", ["uint16", "uint32"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_format_verifies_reads_and_decodes(build, tokenizers_by_width, kind, width):
    folder = build(TEXTS, width, shard_tokens=400, **kind)
    manifest, tokenizer = verify_shards(folder), tokenizers_by_width[width]
    eos = tokenizer.vocab_size - 1
    bare = tokenizer.encode_batch(TEXTS)
    expected = [[eos, *ids] if kind["format"] == "llmc" else [*ids, eos] for ids in bare]
    assert manifest["layout"]["dtype"] == width
    assert all(100 <= shard["tokens"] <= 400 for shard in manifest["shards"])
    assert [item["input_ids"].tolist() for item in ShardReader(folder.url)] == expected
    assert decoded(folder) == TEXTS


@pytest.mark.parametrize("kind", [{"format": "llmc"}, {"format": "npy"}, KINDS[-1]], ids=str)
@pytest.mark.parametrize(
    "framing", [{"bos": BOS}, {"no_eos": True}, {"allow_special": True}], ids=str
)
def test_decode_does_not_need_separators_to_be_unique(build, kind, framing):
    padding = {"pad": EOS} if "pack" in kind else {}
    texts = [EOS, *TEXTS, BOS + EOS]
    assert decoded(build(texts, shard_tokens=300, **kind, **framing, **padding)) == texts


@pytest.mark.parametrize(("allow_special", "separators"), [(False, 1), (True, 2)])
def test_a_spelled_special_token_is_text_unless_allowed(build, allow_special, separators):
    reader = ShardReader(build([f"see {EOS} here"], allow_special=allow_special).url)
    assert reader[0]["input_ids"].tolist().count(65_535) == separators


@pytest.mark.parametrize("kind", [{"format": "megatron"}, {"format": "olmo"}, KINDS[-1]], ids=str)
def test_a_document_longer_than_a_shard_stands_alone(build, kind):
    texts = [*TEXTS[:20], "ab " * 600_000, *TEXTS[20:], "cd " * 300_000, "e"]
    folder = build(texts, shard_tokens=400, **kind)
    shards = verify_shards(folder)["shards"]
    assert [shard["documents"] for shard in shards if shard["tokens"] > 400] == [1, 1]
    assert decoded(folder) == texts


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_shard_of_many_batches(build, kind, monkeypatch):
    monkeypatch.setattr("bpe_spark.shards.provenance._GROUP_ROWS", 5)
    texts = [f"{number} " + "ab " * 20_000 for number in range(24)]
    folder = build(texts, **kind)
    assert len(verify_shards(folder)["shards"]) == 1
    assert pq.ParquetFile(files(folder, "_provenance/*")[0]).num_row_groups > 1
    assert ShardReader(folder.url).provenance(-1).id == "c-8"
    assert decoded(folder) == texts


def test_a_text_without_tokens_counts_as_empty_and_losses_are_kept(build):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = Tokenizer.deserialize(words.to_str().encode())
    manifest = verify_shards(build(["a b", "  ", "a"], tokenizer=tokenizer, no_eos=True))
    assert manifest["records"] == {
        **dict.fromkeys(["filtered", "excluded", "duplicate", "overlong"], 0),
        "read": 3,
        "written": 2,
        "empty": 1,
        "rejected": 0,
        "without_tokens": 1,
    }
    assert manifest["tokenizer"]["engine"] == "tokenizers"
    assert manifest["tokenizer"]["losses"]["unknown_tokens"] == 1


@pytest.mark.parametrize(
    ("width", "header"), [("uint16", [20240520, 1]), ("uint32", [20240801, 7])]
)
def test_numpy_reads_npy_and_llmc(build, width, header):
    [npy] = files(build(TEXTS, width, format="npy"), "*.npy")
    [llmc] = files(build(TEXTS, width, format="llmc"), "*.bin")
    tokens = np.load(npy, mmap_mode="r")
    assert tokens.dtype == width
    assert np.fromfile(llmc, "<i4", 256).tolist() == [*header, len(tokens), *[0] * 253]
    assert np.array_equal(np.fromfile(llmc, width, offset=1024), np.roll(tokens, 1))


@settings(max_examples=15)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 6), st.integers(1, 4))
def test_packed_rows_equal_a_plain_packing(tmp_path_factory, lengths, pack, step):
    offsets, count = np.cumsum([0, *lengths]), sum(lengths)
    layout = Layout("parquet", "uint16", 999, pack=pack, pad_id=998)
    shard = Shard(Location.of(tmp_path_factory.mktemp("pack")), layout, "s", len(lengths), count)
    batch = make_batch(lengths)
    with FORMATS["parquet"]().writer(shard) as write:
        for start in range(0, len(batch), step):
            write(batch[start : start + step])
        if shard.stored > count:
            write(padding_fragment(shard.stored - count, layout))
    assert pq.read_table(shard.file(".parquet").url).to_pylist() == [
        {
            "input_ids": [at if at < count else 998 for at in range(start, start + pack)],
            "length": min(pack, count - start),
            "document_ends": [end - start for end in offsets if start < end <= start + pack],
        }
        for start in range(0, count, pack)
    ]


def test_padding_is_counted_and_stays_within_the_shard_size(build):
    folder = build(TEXTS, format="parquet", pack=64, shard_tokens=300)
    manifest = verify_shards(folder)
    rows = [pq.read_metadata(file).num_rows for file in files(folder, "*.parquet")]
    assert max(rows) * 64 <= 300
    assert sum(rows) * 64 == manifest["tokens"] + manifest["padding_tokens"]


def test_an_id_cannot_break_olmos_csv_or_become_a_formula(tmp_path):
    ids = ['a,"b"\r\nc', "=1+1", "-2+3", "-7", None]
    shard = Shard(Location.of(tmp_path), Layout("olmo", "uint16", 9), "s", 5, 5)
    with provenance_writer(shard) as write:
        write(make_batch([1] * 5, id=ids, tokens=[1] * 5).drop_columns("input_ids"))
    FORMATS["olmo"]().write_index(shard, lambda: OpenShard(shard).fragments(0, 5))
    lines = gzip.decompress(shard.file(".csv.gz").read_bytes()).decode().splitlines()
    cells = ['a,"b"\ufffd\ufffdc', "'=1+1", "'-2+3", "-7", ""]
    assert [row[2] for row in csv.reader(lines)] == cells


@pytest.mark.parametrize("kind", [{"format": "llmc"}, KINDS[1], KINDS[-1]], ids=str)
@pytest.mark.parametrize("remote", [False, True])
def test_windows_cover_the_tokens_once(build, tmp_path, kind, remote):
    output = Location.of(f"memory://{tmp_path}") if remote else None
    folder = build(TEXTS, output=output, shard_tokens=200, **kind)
    tokens = list(chain.from_iterable(item["input_ids"] for item in ShardReader(folder.url)))
    windows = list(ShardReader(folder.url, sequence_length=333))
    ids, mask = (np.stack([w[key] for w in windows]) for key in ("input_ids", "attention_mask"))
    assert ids.shape == (-(-len(tokens) // 333), 333)
    assert ids[mask == 1].tolist() == tokens
    assert set(ids[mask == 0]) == {65_535}


def test_a_reader_traces_documents_and_pickles_without_its_data(build):
    reader = ShardReader(build(TEXTS, shard_tokens=400).url)
    unused = pickle.dumps(reader)
    traces = [reader.provenance(index) for index in range(len(reader))]
    source = traces[0].source
    assert source.endswith("/in")
    assert traces == [
        (source, f"{source}/{f}.jsonl", n, f"{f}-{n}") for f in "abc" for n in range(1, 21)
    ]
    last = reader[-1]["input_ids"].tolist()
    assert len(pickle.dumps(reader)) == len(unused)
    assert pickle.loads(unused)[np.int64(59)]["input_ids"].tolist() == last
    with pytest.raises(IndexError):
        reader[60]


def test_validation_has_a_folder_of_its_own_and_no_shared_text(build, tokenizers_by_width):
    folder = build(TEXTS * 2, validation_fraction=0.3)
    train, held = (
        [tokenizers_by_width["uint16"].decode(item["input_ids"][:-1]) for item in reader]
        for reader in (ShardReader(folder.url, split=side) for side in ("train", "validation"))
    )
    assert [file.parent.name for file in files(folder, "*/*.bin")] == ["train", "validation"]
    assert sorted(train + held) == sorted(TEXTS * 2)
    assert not set(train) & set(held)
    with pytest.raises(BpeSparkError, match="Choose from train, validation"):
        ShardReader(folder.url, split="test")
