"""Damage to a file ends in a message, or costs only the records that it touches."""

import gzip
import json
import random

import pytest

from bpe_spark.errors import BpeSparkError
from tests.readers.reading import jsonl, read
from tests.readers.test_csv import TEXTS, table
from tests.readers.test_parquet import stored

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


_NEIGHBOURS = 2  # records that one damaged spot can touch: both sides of a line end or an offset


def damaged(content, chance):
    """Put one byte in place of up to five."""
    at, byte = chance.randrange(len(content)), chance.choices(b'"\\,[]{}\r\n\0\1\xff', k=1)
    return content[:at] + bytes(byte) + content[at + chance.choice([0, 1, 1, 1, 1, 5]) :]


def outcomes(write, name):
    """Yield each damaged file that is not refused, and what was read from it."""
    chance = random.Random(8)
    for _ in range(300):
        content = damaged(SAMPLES[name], chance)
        try:
            yield content, read(write(name, content), on_error="skip", split_bytes=200)
        except BpeSparkError:
            continue


@pytest.mark.parametrize("name", SAMPLES)
def test_untouched_records_come_through_in_order_or_their_loss_is_counted(write, name):
    results = list(outcomes(write, name))
    assert len(results) > 10
    for content, result in results:
        intact = [text for text in result.texts if text in TEXTS]
        assert intact == [text for text in TEXTS if text in intact]
        if name == "a.dat" and result.texts == [content.decode("utf-16", "replace")]:
            continue  # it no longer looks like a table, and its name does not say that it is one
        if len(intact) < len(TEXTS) - _NEIGHBOURS:  # a header broke, or UTF-16 lost its step
            assert result.rejects and name in ("a.csv", "a.dat", "a.jsonl.gz"), content


def test_each_whole_line_of_json_lines_comes_through_and_each_other_is_listed(write):
    for content, result in outcomes(write, "a.jsonl"):
        if b"\r" in content:
            continue  # it may be a line end or a space
        texts, is_any_broken = [], False
        for line in filter(bytes.strip, content.splitlines()):
            try:
                texts.append(json.loads(line.decode())["text"])
            except (ValueError, KeyError, TypeError):
                is_any_broken = True
        assert (result.texts, bool(result.rejects)) == (texts, is_any_broken)


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrow"])
def test_every_row_of_a_table_is_accounted_for(write, name):
    assert {result.stats.records for _, result in outcomes(write, name)} == {len(TEXTS)}
