"""The one writer, by every route: the same bytes, within the rules of sizes, each token once."""

import gzip
import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark import ShardReader
from bpe_spark.commands.arguments import EncodeArguments, MixArguments
from bpe_spark.commands.encode import encode_command
from bpe_spark.commands.mix import mix_command
from bpe_spark.readers.discovery import plan
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source
from bpe_spark.shards.batches import lengths_of
from bpe_spark.shards.encoding import SplitEncoder
from bpe_spark.shards.estimate import Sampler
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.shared_tokenizer import SharedTokenizer
from bpe_spark.shards.verify import verify_shards
from bpe_spark.shards.writing.writer import ShardWriter
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Enclosed
from bpe_spark.storage import Location
from tests.shards.building import make_batch, make_texts, make_tokenizer, write_jsonl
from tests.support import contents

TOKENIZER = make_tokenizer(300)
LAYOUTS = [
    {"format": "megatron"},
    {"format": "parquet"},
    {"format": "llmc", "validation_fraction": 0.1},
    {"format": "mds"},
    {"format": "parquet", "pack": 50},
    {"format": "olmo", "pack": 50, "packing": "best-fit"},
]


class Recorder(InlineRunner):
    def __init__(self, slots=1):
        self.slots, self.jobs = slots, {}

    def map(self, label, task, items, nbytes=0):
        self.jobs[label] = len(items)
        return super().map(label, task, items)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """One file that tasks share, and two that they do not."""
    monkeypatch.setattr(plan, "_MIN_SPLIT_BYTES", 4096)
    monkeypatch.setattr("bpe_spark.shards.writing.plan._LEAST_GROUP_TOKENS", 1)
    for name, count in ("a", 30), ("b", 1500), ("c", 40):
        write_jsonl(tmp_path / f"in/{name}.jsonl", make_texts(count, count))
    return tmp_path / "in"


def encode(runner, corpus, output, **options):
    arguments = EncodeArguments(input=corpus, tokenizer=TOKENIZER, output=output, **options)
    return encode_command(runner, arguments)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_few_slots_write_once_and_many_all_work_to_the_same_bytes(corpus, tmp_path, layout):
    few, many = Recorder(2), Recorder(100)
    for name, runner in ("few", few), ("many", many):
        manifest = encode(runner, corpus, tmp_path / name, shard_tokens=12_000, **layout)
    assert contents(tmp_path / "few") == contents(tmp_path / "many")
    assert verify_shards(Location.of(tmp_path / "few")) == manifest
    assert "Writing shards" in many.jobs.keys() - few.jobs.keys()
    assert many.jobs["Encoding"] > 3 * few.jobs["Encoding"] > 6
    assert few.jobs.get("Joining small shards", 0) == ("validation_fraction" in layout)
    reader = ShardReader(tmp_path / "few")
    traces = [reader.provenance(index) for index in range(0, len(reader), 37)]
    assert all(trace.id == f"{trace.file[-7]}-{trace.line}" for trace in traces)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("error", [0.2, 5])
def test_a_wrong_estimate_breaks_no_rule(corpus, tmp_path, monkeypatch, layout, error):
    whole = encode(InlineRunner(), corpus, tmp_path / "whole", **layout)
    estimate = Sampler.tokens_per_byte
    monkeypatch.setattr(Sampler, "tokens_per_byte", lambda *given: error * estimate(*given))
    manifest = encode(InlineRunner(), corpus, tmp_path / "cut", shard_tokens=12_000, **layout)
    sizes = [shard["tokens"] for shard in manifest["shards"] if shard["split"] == "train"]
    assert min(sizes) >= 2500 if "packing" in layout else min(sizes) >= 3000
    assert max(sizes) <= 12_000 and verify_shards(Location.of(tmp_path / "cut"))
    cut, uncut = (
        [item["input_ids"].tolist() for item in ShardReader(tmp_path / name)]
        for name in ("cut", "whole")
    )
    assert cut == uncut
    if "pack" not in layout:
        tokens = whole["splits"]["train"]["tokens"]
        fitted = encode(InlineRunner(), corpus, tmp_path / "one", shard_tokens=tokens, **layout)
        assert [shard["split"] for shard in fitted["shards"]].count("train") == 1


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=40),
    st.sampled_from(LAYOUTS),
    st.integers(1, 5),
)
def test_the_bytes_do_not_depend_on_the_batches(tmp_path_factory, lengths, layout, step):
    given = {name: layout[name] for name in layout.keys() - {"validation_fraction"}}
    layout, batch, outputs = (
        Layout(dtype="uint16", vocab_size=9, pad_id=0, **given),
        make_batch(lengths),
        [],
    )
    for size in step, len(batch):
        folder = tmp_path_factory.mktemp("staged")
        with ShardWriter(Location.of(folder), "staged", layout, 200, is_synced=False) as writer:
            writer.expect(sum(lengths))
            for start in range(0, len(batch), size):
                writer.write(batch[start : start + size])
            outputs.append((writer.finish(), contents(folder)))
    assert outputs[0] == outputs[1]
    assert sum(staged_shard.documents for staged_shard in outputs[0][0]) == len(lengths)


def test_a_failed_task_leaves_no_file(tmp_path):
    layout = Layout("megatron", "uint16", 9)
    with pytest.raises(KeyError), ShardWriter(Location.of(tmp_path), "a", layout, 10**6) as writer:
        writer.write(make_batch([2] * 20_000))
        raise KeyError
    assert contents(tmp_path) == {}


def test_ids_that_wait_for_a_row_group_do_not_keep_their_input(tmp_path):
    """A column of an Arrow file shares one buffer with the texts beside it."""
    layout, before = Layout("megatron", "uint16", 9), pa.total_allocated_bytes()
    offsets = pa.py_buffer(bytes([0, 0, 0, 0, 1, 0, 0, 0]))
    with ShardWriter(Location.of(tmp_path), "a", layout, 10**6, is_synced=False) as writer:
        for _ in range(20):
            stored = pa.repeat("x" * 2**20, 1).buffers()[2]
            ids = pa.Array.from_buffers(pa.string(), 1, [None, offsets, stored[:1]])
            writer.write(make_batch([2], id=ids))
        assert pa.total_allocated_bytes() - before < 4 << 20
        writer.finish()


def test_spans_travel_through_shuffling_packing_and_mixing(corpus, tmp_path, monkeypatch):
    """No code between the encoder and the provenance table has heard of this column."""
    read = SplitEncoder.read

    def with_spans(*given):
        for split, batch in read(*given):
            spans = [[[1, length - 1]] for length in lengths_of(batch).tolist()]
            yield split, batch.append_column("spans", pa.array(spans))

    encode(InlineRunner(), corpus / "a.jsonl", tmp_path / "plain")
    monkeypatch.setattr(SplitEncoder, "read", with_spans)
    packed = {"format": "npy", "pack": 16, "packing": "best-fit", "shard_tokens": 9000}
    encode(InlineRunner(), corpus / "b.jsonl", tmp_path / "spanned", shuffle=True, **packed)
    sources = [tmp_path / "plain", tmp_path / "spanned"]
    mix_command(InlineRunner(), MixArguments(shards=sources, output=tmp_path / "mixed", **packed))
    rows = pq.read_table(tmp_path / "mixed/_provenance", ignore_prefixes=[]).to_pylist()
    assert len(rows) == 1530
    for row in rows:
        assert row["spans"] == ([[1, row["tokens"] - 1]] if row["id"][0] == "b" else None)


@pytest.mark.parametrize("form", ["jsonl", "jsonl.gz", "parquet", "arrow", "tar"])
def test_a_sample_tells_the_tokens_of_a_whole_file(tmp_path, form):
    chance = random.Random(0)
    texts = [chance.randbytes(500).hex() for _ in range(12_000)]
    table = pa.table({"text": texts, "unread": [chance.randbytes(900) for _ in texts]})
    path, lines = tmp_path / f"a.{form}", "".join(json.dumps({"text": t}) + "\n" for t in texts)
    if form == "parquet":
        pq.write_table(table, path)
    elif form == "arrow":
        with pa.ipc.new_stream(path, table.schema) as stream:
            stream.write_table(table, 1000)
    elif form == "tar":
        write_jsonl(tmp_path / "loose/a.jsonl", texts)
        shutil.make_archive(tmp_path / "a", "tar", tmp_path / "loose")
    else:
        path.write_bytes(gzip.compress(lines.encode(), 1) if "gz" in form else lines.encode())
    split = Source([Location.of(path)], ReadOptions()).plan().splits[0]
    shared = SharedTokenizer(TOKENIZER.sha256, Enclosed(TOKENIZER.serialize()))
    layout = Layout("megatron", "uint16", TOKENIZER.vocab_size)
    encoder = SplitEncoder(
        Location.of(tmp_path), ReadOptions(), EncodeOptions(), layout, False, shared
    )
    tokens = len(TOKENIZER.encode(texts[0])) * len(texts)
    rate = Sampler(encoder, read_bytes=1 << 20, stride=8).tokens_per_byte(split)
    assert rate == pytest.approx(tokens / path.stat().st_size, rel=0.25)
