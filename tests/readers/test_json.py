"""JSON Lines and JSON arrays, in every layout and encoding."""

import codecs
import gzip
import json
import random

import pytest

from tests.readers.reading import jsonl, read, refusal

TEXTS = [
    "plain",
    "é漢😀",
    "a\u2028b\x85c\0d\x0be",
    'q"\\ ]}\r\n',
    "see <|endoftext|> here",
    "\ufeffx",
]
CLEAN = jsonl(TEXTS, ensure_ascii=False)
RECORDS = [{"text": text, "meta": {"n": [1, {}]}} for text in TEXTS]
FORMS = {
    "clean": CLEAN,
    "escaped": jsonl(TEXTS),
    "bom": codecs.BOM_UTF8 + CLEAN,
    "utf-16-le": codecs.BOM_UTF16_LE + CLEAN.decode().encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + CLEAN.decode().encode("utf-16-be"),
    "utf-32": CLEAN.decode().encode("utf-32"),
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b"\n \t\r\n\n"),
    "no final newline": CLEAN[:-1],
    "joined with marks": b"".join(codecs.BOM_UTF8 + jsonl([text]) for text in TEXTS),
    "joined without newlines": jsonl(TEXTS[:2]) + jsonl(TEXTS[2:]).replace(b"\n", b""),
    "array": json.dumps(RECORDS).encode(),
    "indented array": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode(),
    "array with indent 0": json.dumps(RECORDS, indent=0).encode(),
    "array in utf-16": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "joined arrays": (json.dumps(RECORDS[:2]) + json.dumps(RECORDS[2:], indent=1)).encode(),
    "array, then lines": json.dumps(RECORDS[:2]).encode() + b"\n" + jsonl(TEXTS[2:]),
    "lines, then indented": jsonl(TEXTS[:2]) + json.dumps(RECORDS[2:], indent=2).encode(),
    "indented objects": "".join(json.dumps(record, indent=4) for record in RECORDS).encode(),
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt", "a.csv", "a.parquet", "part-0"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_under_every_name_gives_the_same_documents(write, form, name):
    result = read(write(name, FORMS[form]))
    assert result.texts == TEXTS
    assert result.stats.records == len(TEXTS)


@pytest.mark.kernel
@pytest.mark.parametrize("form", FORMS)
def test_reads_and_splits_may_end_anywhere(write, tiny_reads, form):
    path = write("a.json", FORMS[form])
    whole = read(path)
    for split_bytes in (1, 7, 50):
        cut = read(path, split_bytes=split_bytes)
        assert (cut.texts, cut.lines, cut.stats) == (TEXTS, whole.lines, whole.stats)


def test_an_array_of_strings(write):
    assert read(write("a.json", json.dumps(TEXTS))).texts == TEXTS


def test_all_that_python_writes(write):
    record = {"text": "a", "x": [float("nan"), float("-inf"), 10**200], "\ud800": "\udc00"}
    deep = {"text": "b", "x": json.loads("[" * 200 + "]" * 200)}
    assert read(write("a.jsonl", f"{json.dumps(record)}\n{json.dumps(deep)}\n")).texts == ["a", "b"]


@pytest.mark.parametrize("layout", ["{}\n", "[{}]"])
def test_lone_surrogates_are_replaced_and_counted(write, layout):
    result = read(write("a.json", layout.format(r'{"text":"a\ud9ffb\ude00\ud83d\ud83d\ude00"}')))
    assert result.texts == ["a\ufffdb\ufffd\ufffd😀"]
    assert result.stats.replaced_surrogates == 3


def test_empty_and_null_texts_are_counted(write):
    result = read(write("a.jsonl", jsonl(["", "a", None, " "])))
    assert (result.texts, result.lines, result.stats.empty) == (["a", " "], [2, 4], 2)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.txt", "a.parquet", "a"])
@pytest.mark.parametrize("content", [b"", codecs.BOM_UTF8, gzip.compress(b"", mtime=0)])
def test_a_file_with_no_documents_is_one_empty_record(write, name, content):
    stats = read(write(name, content)).stats
    assert (stats.records, stats.empty) == (1, 1)


@pytest.mark.parametrize("extra", ["", ',"x":NaN'], ids=["kernel", "python"])
def test_ids(write, extra):
    ids = ['"é\\n"', "7", "-3", str(2**70), "null", '""']
    lines = [f'{{"id":{value},"text":"a"{extra}}}' for value in ids] + ['{"text":"a"}']
    result = read(write("a.jsonl", "\n".join(lines)))
    assert result.ids == ["é\n", "7", "-3", str(2**70), None, "", None]


def test_unusual_ids(write):
    lines = [f'{{"id":{value},"text":"a"}}\n' for value in ("1.5", "true", "[1]", '"\\ud800"')]
    assert read(write("a.jsonl", "".join(lines))).ids == ["1.5", "true", "[1]", "\ufffd"]


def test_dotted_fields(write):
    records = [
        {"text": "no", "doc": {"body": "a", "key": 1}},
        {"doc.body": "b", "doc.key": 2},
        {"doc": {"body": "c"}, "doc.key": 3},
        {"doc": None},
    ]
    path = write("a.jsonl", "\n".join(map(json.dumps, records)))
    result = read(path, text_field="doc.body", id_field="doc.key")
    assert (result.texts, result.ids, result.stats.empty) == (["a", "b", "c"], ["1", "2", "3"], 1)


def test_a_missing_field_lists_those_present(write):
    message = refusal(write("a.jsonl", '{"content":"a","meta":{"url":1},"\\u001b[2J":0}'))
    assert "a.jsonl, line 1: there is no field 'text'" in message
    assert "'content', 'meta.url'" in message
    assert "--text-field" in message
    assert "\x1b" not in message


BAD_LINES = {
    b'{"text": "open': "invalid JSON",
    b'{"text": "a"} trailing': "invalid JSON",
    b"{'text': 'a'}": "invalid JSON",
    b'{"text": "a\tb"}': "invalid JSON",
    b'{"text": 5}': "is a number",
    b'{"text": ["a"]}': "is a list",
    b"[1, 2]": "not an object",
    b"null": "not an object",
    b'{"text": "caf\xe9"}': "invalid UTF-8",
    b'{"text": "\xed\xa0\x80"}': "invalid UTF-8",
    b'{"text": "a", "x": ' + b"[" * 500_000: "nested too deeply",
}


@pytest.mark.parametrize("split_bytes", [None, 100])
@pytest.mark.parametrize("before", [0, 40])
@pytest.mark.parametrize("bad", BAD_LINES, ids=range(len(BAD_LINES)))
def test_a_bad_line_stops_the_job_or_is_listed(write, bad, before, split_bytes):
    path = write("a.jsonl", jsonl(["ok"] * before) + bad + b"\n" + jsonl(["ok"] * 9))
    message = refusal(path, split_bytes=split_bytes)
    assert f"{path}, line {before + 1}: " in message
    assert BAD_LINES[bad] in message
    result = read(path, split_bytes=split_bytes, on_error="skip")
    assert (result.stats.records, result.stats.documents) == (before + 10, before + 9)
    [reject] = result.rejects
    assert (reject["file"], reject["line"]) == (str(path), before + 1)
    assert BAD_LINES[bad] in reject["cause"]


@pytest.mark.parametrize("form", ["bom", "indented array"])
def test_invalid_utf8_names_its_offset(write, form):
    content = FORMS[form].replace(b"see", b"s\xe9e")
    message = refusal(write("a.json", content), split_bytes=40)
    assert f"byte offset {content.index(b's' + bytes([0xE9])) + 1}." in message
    assert "--encoding" in message


def test_other_encodings(write):
    content = jsonl(["café", "naïve"], ensure_ascii=False).decode()
    assert read(write("a.jsonl", content.encode("cp1252")), encoding="cp1252").texts[0] == "café"
    assert read(write("b.jsonl", content.encode("utf-16")), encoding="cp1252").texts[0] == "café"
    unmarked = write("c.jsonl", content.encode("utf-16-le"))
    assert "--encoding utf-16-le" in refusal(unmarked)
    assert read(unmarked, encoding="utf-16-le").texts == ["café", "naïve"]
    undefined = write("d.jsonl", content.encode("cp1252").replace(b"\xe9", b"\x81"))
    result = read(undefined, encoding="cp1252", on_error="skip")
    assert result.texts == ["naïve"]
    assert "invalid CP1252" in result.rejects[0]["cause"]


def test_bad_records_in_an_array(write):
    path = write("a.json", '[\n{"text":"a"},\n{"text":oops},\n5,\n{"text":"b"}\n]')
    assert "line 3: invalid JSON" in refusal(path)
    result = read(path, on_error="skip")
    assert (result.texts, result.lines, result.rejected_lines) == (["a", "b"], [2, 5], [3, 4])


def test_an_array_cut_short_is_never_a_shorter_corpus(write):
    content = FORMS["indented array"]
    for size in range(1, len(content), 3):
        assert "a.json, line" in refusal(write("a.json", content[:size]), on_error="skip")


def test_random_arrays_are_read_as_json_reads_them(write, tiny_reads):
    rng = random.Random(3)
    for _ in range(200):
        texts = ["".join(rng.choices('a"\\[]{},\né ', k=rng.randint(1, 30))) for _ in range(5)]
        records = [{text: [[text], {}], "text": text} for text in texts]
        content = json.dumps(records, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        assert read(write("a.json", content)).texts == texts


@pytest.mark.parametrize("layout", ["{}\n", "[{}]"])
def test_a_25_mb_record_is_read_whole(write, layout):
    text = "twenty-five bytes of it.\n" * 1_000_000
    path = write("a.json", layout.format(json.dumps({"text": text})) + '{"text":"z"}\n')
    assert read(path).texts == [text, "z"]


@pytest.mark.parametrize("length", [120, 5000])
def test_a_record_over_the_limit(write, tiny_reads, length):
    path = write("a.jsonl", jsonl(["a", "x" * length, "b"]) + b'{"text":"\xff"}\n')
    message = refusal(path, max_document_bytes=100)
    assert "line 2: " in message
    assert "--max-document-bytes" in message
    result = read(path, max_document_bytes=100, on_error="skip")
    assert (result.texts, result.lines, result.rejected_lines) == (["a", "b"], [1, 3], [2, 4])
    assert f"offset {path.stat().st_size - 4}." in result.rejects[1]["cause"]
