"""Compressed files: several streams, misleading names, damage and memory."""

import bz2
import gzip
import lzma
import tracemalloc

import pytest

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.readers.discovery.files import list_files
from bpe_spark.readers.discovery.plan import plan_corpus
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.read import read_split
from bpe_spark.readers.stats import ReadStats
from bpe_spark.readers.streams import zstd
from bpe_spark.storage import Location
from tests.readers.reading import jsonl, read, refusal

COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}
TEXTS = [f"document {number}" for number in range(20)]
each_suffix = pytest.mark.parametrize("suffix", COMPRESSORS)


@each_suffix
@pytest.mark.parametrize("name", ["a.jsonl.{}", "a.jsonl", "a.json.gz", "a"])
def test_every_stream_is_read_whatever_the_name(write, suffix, name):
    parts = [jsonl(TEXTS[:5]), b"", jsonl(TEXTS[5:])]
    content = b"".join(map(COMPRESSORS[suffix], parts)) + bytes(8)
    assert read(write(name.format(suffix), content), split_bytes=20).texts == TEXTS


@each_suffix
def test_more_than_one_read_of_output(write, suffix):
    texts = [f"{number} " * 200 for number in range(3000)]
    assert read(write("a", COMPRESSORS[suffix](jsonl(texts)))).texts == texts


@each_suffix
def test_a_compressed_file_with_nothing_in_it(write, suffix):
    assert read(write(f"a.jsonl.{suffix}", COMPRESSORS[suffix](b""))).stats.empty == 1


def test_a_name_may_claim_too_much_or_too_little(write):
    assert read(write("a.jsonl.gz", jsonl(TEXTS))).texts == TEXTS
    assert read(write("b.jsonl.gz", gzip.compress(gzip.compress(jsonl(TEXTS))))).texts == TEXTS


@each_suffix
def test_a_file_cut_anywhere_is_an_error_even_when_skipping(write, suffix):
    first, second = (COMPRESSORS[suffix](jsonl(texts)) for texts in (TEXTS[:5], TEXTS[5:]))
    for size in set(range(len(first + second))) - {len(first)}:
        path = write(f"a.jsonl.{suffix}", (first + second)[:size])
        assert "cut short" in refusal(path, on_error="skip"), size


@each_suffix
def test_a_damaged_second_stream_is_an_error(write, suffix):
    stream = COMPRESSORS[suffix](jsonl(TEXTS))
    assert "damaged" in refusal(write("a", stream + b"??" + stream[2:]), on_error="skip")


def test_zstd_with_a_long_window_and_a_skippable_frame(write):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    frame = compressor.compress(jsonl(TEXTS)) + compressor.flush()
    assert frame[5] >> 3 == 31 - 10  # the window that the header asks for
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0note"
    assert read(write("a.zst", skippable + frame)).texts == TEXTS


LONG = b"some words " * 400
LAYOUTS = {
    "a.jsonl": (b"", b'{"text":"%s"}\n' % LONG, b"", None),
    "a.json": (b"[", b'{"text":"%s"},' % LONG, b'{"text":"z"}]', None),
    "a.csv": (b"id,text\n", b"1,%s\n" % LONG, b"", None),
    "one.txt": (b"", LONG, b"", None),
    "lines.txt": (b"", LONG + b"\n", b"", "line"),
    "blocks.txt": (b"", LONG + b"\n\n", b"", "blank-line"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_memory_stays_flat_as_a_file_grows(write, name):
    start, record, end, split_on = LAYOUTS[name]
    options, block = ReadOptions(split_on=split_on), zstd.compress(record * 1000)

    def peak(blocks):
        path = write(name, zstd.compress(start) + block * blocks + zstd.compress(end))
        [split] = plan_corpus(list_files([Location.of(path)], options, {}), options).splits
        stats = ReadStats()
        tracemalloc.start()
        try:
            for _ in read_split(
                split, options, stats, find_split_point=PreTokenizer().find_split_point
            ):
                pass
            assert stats.text_bytes >= blocks * 1000 * len(LONG)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    read(write("warm-up/" + name, start + record + end))
    assert peak(12) < 1.5 * peak(2)
