"""The one job that every test runs: its corpus, its flags, and moments at which to strike."""

import gzip
import json
import random

from tests.cluster.store import BUCKET

INPUT = f"s3://{BUCKET}/corpus"
BASELINE = f"s3://{BUCKET}/baseline"
SPLITS = 4
TRAINING = ("--vocab-size", 320)
ENCODING = ("--shard-tokens", "500k")
COUNT = ("count", "--input", INPUT)
TRAIN = ("train", "--words", f"{BASELINE}/words", *TRAINING)
ENCODE = ("encode", "--input", INPUT, "--tokenizer", f"{BASELINE}/tokenizer", *ENCODING)
RUN = ("run", "--input", INPUT, *TRAINING, *ENCODING)
EVERY_ROUND = ("--checkpoint-seconds", 0)

READING_INPUT = rf"GET /{BUCKET}/corpus/part-"
CHECKPOINTING = r"PUT .*/checkpoint\.json"
MID_SHARD = r"PUT .*/groups/.*\.bin\.pending\?.*partNumber"  # its upload is begun and not complete


def corpus():
    """Files that are each a split, because the planner expects gzip to hold much more."""
    rng = random.Random(0)
    letters = "etaoinshrdlucmfwypéжд水"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    files = {}
    for part in range(SPLITS):
        lines = bytearray()
        while len(lines) < 800_000:
            text = " ".join(rng.choices(words, weights, k=rng.randint(100, 500)))
            record = {"id": f"{part}-{len(lines)}", "text": text}
            lines += json.dumps(record, ensure_ascii=False).encode() + b"\n"
        files[f"part-{part}.jsonl.gz"] = gzip.compress(lines, compresslevel=0, mtime=0)
    return files


def below(folder, files):
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): files[name] for name in files if name.startswith(prefix)}


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
