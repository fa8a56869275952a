"""Whatever happens to a file, reading it ends in documents or in a message, never in a crash."""

import gzip
import json
import random
from contextlib import suppress

import pytest

from bpe_spark.errors import BpeSparkError
from tests.corpus.reading import jsonl, read
from tests.corpus.test_delimited import TEXTS, table
from tests.corpus.test_tables import stored

COLUMNS = {"id": list("abcdef"), "text": TEXTS}
SAMPLES = {
    "a.jsonl": jsonl(TEXTS),
    "a.jsonl.gz": gzip.compress(jsonl(TEXTS), mtime=0),
    "a.json": json.dumps([{"text": text} for text in TEXTS], indent=1).encode(),
    "a.csv": table(TEXTS).encode(),
    "a.dat": table(TEXTS, delimiter="\t").encode("utf-16"),
    "a.parquet": stored("parquet", COLUMNS),
    "a.feather": stored("file", COLUMNS),
    "a.arrow": stored("stream", COLUMNS),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_random_damage(write, name):
    rng, outcomes = random.Random(8), 0
    for _ in range(300):
        content = bytearray(SAMPLES[name])
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 1, 1, 1, 5])] = rng.choices(
            b'"\\,[]{}\r\n\0\1\xff', k=1
        )
        with suppress(BpeSparkError):
            tally = read(write(name, content), on_error="skip", split_bytes=200).tally
            assert tally.records > 0
            outcomes += 1
    assert outcomes > 0
