"""Text files: whole, streamed, or cut into documents."""

import codecs
import gzip
import random
import re

import pytest

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from tests.readers.reading import read, refusal

FIND_SPLIT_POINT = PreTokenizer().find_split_point
TEXT = "  First\r\n\r\nsecond\u2028\x85\0 é\rthird\n\n"


@pytest.mark.parametrize("find_split_point", [None, FIND_SPLIT_POINT])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["a.txt", "a.py", "a"])
def test_a_file_is_one_document_byte_for_byte(write, name, encoding, find_split_point):
    result = read(write(name, TEXT.encode(encoding)), find_split_point=find_split_point)
    assert (result.texts, result.ids, result.stats.records) == ([TEXT], [None], 1)


@pytest.mark.parametrize(
    "text",
    [
        "[1] A note",
        "{braces}",
        '{"a": 1} is JSON',
        "text, and more\nof it, too\n",
        "BZh!",
        "PAR1 x",
    ],
)
def test_prose_is_not_taken_for_another_format(write, text):
    assert read(write("a.txt", text + ", really")).texts == [text + ", really"]


@pytest.mark.parametrize("layout", ["{0}\n{0}\n", "{0}", "[\n  {0},\n  {0}\n]"])
def test_records_in_a_txt_are_never_one_text(write, layout):
    path = write("a.txt", text := layout.format('{"body": "a"}'))
    assert "the first has 'body'. Choose one with --text-field" in refusal(path, on_error="skip")
    assert set(read(path, text_field="body").texts) == {"a"}
    assert read(path, input_format="text").texts == [text]


def test_nor_is_a_record_that_is_longer_than_the_file_s_head(write):
    assert "no field 'text'" in refusal(write("a.txt", f'{{"body": "{"a" * 99_999}"}}\n'))


def test_the_user_may_name_the_format(write):
    path = write("a.jsonl", '{"text":"a"}\n')
    assert read(path, input_format="text").texts == ['{"text":"a"}\n']


def test_split_on_line(write):
    result = read(write("a.txt", codecs.BOM_UTF8 + TEXT.encode() + b"end"), split_on="line")
    assert result.texts == ["  First", "second\u2028\x85\0 é\rthird", "end"]
    assert (result.lines, result.stats.empty) == ([1, 3, 5], 2)


def test_split_on_blank_line(write):
    path = write("a.txt", "\n\na\r\nb\r\n \r\n\r\n  c\n\n\n\nd\n")
    result = read(path, split_on="blank-line")
    assert (result.texts, result.lines) == (["a\r\nb", "  c", "d"], [3, 7, 11])
    assert result.stats.records == 3


def test_split_on_a_string(write):
    result = read(write("a.txt", "a\n<|é|>b<|é|><|é|>\nc<|é|>"), split_on="<|é|>")
    assert (result.texts, result.lines, result.stats.empty) == (["a\n", "b", "\nc"], [1, 2, 2], 1)


@pytest.mark.parametrize(
    ("split_on", "pattern"),
    [
        ("line", r"\r?\n"),
        ("blank-line", r"\A(?: *\r?\n)*(?: *\Z)?|\r?\n(?: *\r?\n)+(?: *\Z)?|\r?\n\Z"),
        ("aa", "aa"),
        ("é\n", "é\n"),
    ],
)
def test_splitting_equals_a_regex_wherever_reads_end(write, tiny_reads, split_on, pattern):
    rng = random.Random(4)
    for _ in range(150):
        text = "".join(rng.choices(["a", "a", "é", " ", "\n", "\r\n"], k=rng.randrange(120)))
        result = read(write("a.txt", text), split_on=split_on, split_bytes=rng.choice([9, 999]))
        assert result.texts == [piece for piece in re.split(pattern, text) if piece], repr(text)


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", "o200k"])
def test_a_streamed_document_keeps_its_pieces(write, tiny_reads, pattern):
    rng, splitter = random.Random(5), PreTokenizer(pattern)
    words = ["word", " ", "  ", "\n", "it's", "123456", "é", "漢。", "😀", "!", "x" * 70]
    for _ in range(30):
        text = "".join(rng.choices(words, k=200))
        path = write("a.txt", text.encode("utf-8-sig"))
        result = read(
            path, find_split_point=splitter.find_split_point, split_bytes=rng.choice([2, 50, 9999])
        )
        assert len(result.texts) > 5
        assert [piece for part in result.texts for piece in splitter.split(part)] == splitter.split(
            text
        )
        assert (result.stats.records, result.stats.documents) == (1, 1)


@pytest.mark.parametrize(
    "options",
    [{}, {"find_split_point": FIND_SPLIT_POINT}, {"split_on": "line"}, {"split_on": "blank-line"}],
)
def test_invalid_utf8_names_its_line_and_offset(write, tiny_reads, options):
    path = write("a.txt", b"good line\n\n" * 30 + b"caf\xe9\n\nend")
    message = refusal(path, split_bytes=40, **options)
    assert f"{path}, line 61: invalid UTF-8 at byte offset 333." in message
    assert "--encoding" in message
    result = read(path, split_bytes=40, on_error="skip", **options)
    assert result.rejected_lines == [61]
    assert len(result.texts) == (31 if "split_on" in options else 0)
    assert "café" in "".join(read(path, encoding="latin-1", **options).texts)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_binds_a_whole_document_but_not_a_streamed_one(write, tiny_reads, pack):
    text = "some words " * 100
    path = write("a.txt", pack(text.encode()))
    assert "--split-on" in refusal(path, max_document_bytes=len(text) - 1)
    assert read(path, max_document_bytes=len(text)).texts == [text]
    assert (
        "".join(read(path, max_document_bytes=100, find_split_point=FIND_SPLIT_POINT).texts) == text
    )
    unsplittable = write("b.txt", pack(b"x" * 1000))
    assert "limit" in refusal(
        unsplittable, max_document_bytes=100, find_split_point=FIND_SPLIT_POINT
    )


@pytest.mark.parametrize(("split_on", "separator"), [("line", "\n"), ("--\n", "--\n")])
def test_reading_goes_on_after_a_document_over_the_limit(write, tiny_reads, split_on, separator):
    path = write("a.txt", separator.join(["a", "x" * 101, "y" * 100, "z" * 999, "b"]))
    result = read(path, split_on=split_on, max_document_bytes=100, on_error="skip")
    assert result.texts == ["a", "y" * 100, "b"]
    assert (result.lines, result.rejected_lines) == ([1, 3, 5], [2, 4])
