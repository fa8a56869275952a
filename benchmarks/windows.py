"""How quickly `ShardReader` gives random windows, and how many requests one takes from S3."""

import os
import random
import time
from contextlib import closing
from pathlib import Path

from benchmarks.chats import conversations
from benchmarks.harness import Bench
from benchmarks.report import Table
from bpe_spark import ShardReader
from tests.cluster.store import BUCKET, KEY, SECRET, Store
from tests.tokenizer.shipped import SMOL3

_LENGTH, _WINDOWS, _REMOTE_WINDOWS = 2048, 5000, 20


def windows(bench: Bench) -> Table:
    end, chats = "<|end_of_text|>", ("--input", conversations(bench), "--chat-field", "messages")
    texts = ("--input", bench.corpora.copies("text", 1), "--eos", end)
    megatron = _encode(bench, "megatron", *texts)
    masked = _encode(bench, "olmo", *chats, "--eos", end, "--format", "olmo")
    packing = ("--no-eos", "--pad", end, "--pack", _LENGTH, "--overlong", "drop")
    packed = _encode(bench, "packed", *chats, *packing)
    readers = {
        "`megatron`": _reader(megatron),
        "`megatron`, with `boundaries`": _reader(megatron, boundaries=True),
        "`olmo`, with a mask": _reader(masked),
        "`parquet`": _reader(_encode(bench, "parquet", *texts, "--format", "parquet")),
        "`parquet`, packed conversations": _reader(packed),
    }
    seconds = dict.fromkeys(readers, float("inf"))
    for seed in range(bench.repeats):
        for name, reader in readers.items():
            seconds[name] = min(seconds[name], seconds_for_one(reader, _WINDOWS, seed))
    table = Table(["Shards", "A window", "÷ `megatron`"])
    for name, taken in seconds.items():
        table.add(name, f"{taken * 1e6:.0f} µs", f"{taken / seconds['`megatron`']:.1f}")
    table.add("`megatron` on S3", f"{_requests_for_one(megatron):.2f} requests", "")
    return table


def _encode(bench: Bench, name: str, *flags: object) -> Path:
    output = bench.output(f"windows-{name}")
    bench.ours("encode", "--tokenizer", SMOL3, *flags, "--output", output)
    return output


def _reader(folder: Path, boundaries: bool = False) -> ShardReader:
    return ShardReader(folder, sequence_length=_LENGTH, boundaries=boundaries)


def seconds_for_one(reader: ShardReader, count: int, seed: int) -> float:
    indices, started = random.Random(seed).choices(range(len(reader)), k=count), time.perf_counter()
    for index in indices:
        reader[index]
    return (time.perf_counter() - started) / count


def _requests_for_one(folder: Path) -> float:
    """Count what the tests' S3 server sees, once the reader has opened the shard."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    files = (file for file in folder.rglob("*") if file.is_file())
    with closing(Store()) as store:
        url = f"s3://{BUCKET}/shards"
        store.write(url, {str(file.relative_to(folder)): file.read_bytes() for file in files})
        options = {"endpoint_url": store.endpoint, "key": KEY, "secret": SECRET}
        reader = ShardReader(url, sequence_length=_LENGTH, storage_options=options)
        reader[0]
        store.reset()
        seconds_for_one(reader, _REMOTE_WINDOWS, 0)
        return len(store.requests) / _REMOTE_WINDOWS
