"""The JSON and UTF-8 kernels agree with Python's `json` and `bytes.decode`."""

import itertools
import json
import random

import numpy as np
import pytest

from bpe_spark.arrays import Texts
from bpe_spark.readers.filter.columns import Absent, python_values
from bpe_spark.readers.formats import json_lines
from bpe_spark.readers.formats.json_kernel import BLANK, FOR_PYTHON, PARSED, Keys
from bpe_spark.readers.lines import BUFFER_PADDING, LineBuffer
from bpe_spark.readers.utf8 import next_invalid_text
from tests.readers.reading import read

pytestmark = pytest.mark.kernel

PIECES = [
    "a",
    "word ",
    "x" * 61,
    '"',
    "\\",
    "/",
    "\n",
    "\t",
    "\0",
    "\x7f",
    "é",
    "漢字",
    "😀",
    "\u2028",
]
KEYS = ["text", "id", "meta", "tex", "texts", "", "é", "meta.id"]
DAMAGE = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\r0-1.eE+utn\0\x80\xc3\xed\xff'),
    *(b"", b"\\u", b"\\ud83d", b"\\uDE00", b"\\u00e9", b"\\/", b"null", b"NaN", b"-0", b"00"),
    *(b'"text":"again",', b'"id":7,', b'"meta":{},', b'"\\u0074ext":"x",'),
]


def parse(lines, *names):
    """Return for each line its kind and, if the kernel parsed it, the values of these fields."""
    content = b"".join(line + b"\n" for line in lines)
    data = np.frombuffer(bytearray(content + b'\\"' * (BUFFER_PADDING // 2)), np.uint8)
    paths = list(dict.fromkeys(path for name in names for path in json_lines._paths_down_to(name)))
    keys = Keys.of(paths, tuple(names[0].split(".")))
    buffer = LineBuffer(data, len(content), 0)
    parsed = json_lines._ParsedLines(buffer, 0, paths, keys, len(content))
    assert len(parsed.line_kinds) == len(lines)
    rows = np.flatnonzero(parsed.line_kinds == PARSED)
    columns = [python_values(parsed.column(name, rows, as_text=False)) for name in names]
    records = zip(*columns, strict=True)
    return [
        (kind, [Absent if type(value) is Absent else value for value in next(records)])
        if kind == PARSED
        else (kind, None)
        for kind in parsed.line_kinds
    ]


def expected(line, *names):
    """Return the values of these fields, as Python's `json` finds them."""
    values = []
    for name in names:
        value = json.loads(line.decode())
        for key in name.split("."):
            if value is not None:
                value = value.get(key, Absent) if isinstance(value, dict) else Absent
        values.append(value)
    return values


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 5, 40])))


def random_value(rng, depth):
    kind = rng.randrange(5 if depth else 3)
    if kind == 3:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return random_text(rng) if kind else rng.choice([None, True, False, 0, -12, 1.5e-30, 2**40])


def random_line(rng):
    def record(**more):
        identifier = rng.choice([None, rng.randrange(-5, 2**70), random_text(rng)])
        fields = {"text": random_text(rng), "id": identifier, "é": random_value(rng, 3), **more}
        return dict(rng.sample(list(fields.items()), len(fields)))

    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    ascii_only = rng.random() < 0.5
    return json.dumps(
        record(meta=record()), ensure_ascii=ascii_only, separators=separators
    ).encode()


FIELDS = pytest.mark.parametrize(
    "fields",
    [("text", "id"), ("meta.text", "meta.id"), ("text",) * 2, ("id", "é", "é.meta.id", "meta.é.")],
)


@FIELDS
def test_what_json_writes_stays_in_the_kernel(fields):
    rng = random.Random(1)
    lines = [random_line(rng) for _ in range(2000)]
    for line, (kind, values) in zip(lines, parse(lines, *fields), strict=True):
        assert kind != FOR_PYTHON, line
        assert repr(values) == repr(expected(line, *fields))


@FIELDS
def test_a_damaged_line_is_read_as_json_reads_it_or_left_to_python(fields):
    rng = random.Random(2)
    lines = []
    for _ in range(1000):
        line = random_line(rng)
        for at in rng.choices(range(len(line) + 1), k=12):
            lines.append(
                line[:at] + rng.choice(DAMAGE) + line[at + rng.choice([0, 1, 1, 3, 999]) :]
            )
    taken = 0
    for line, (kind, values) in zip(lines, parse(lines, *fields), strict=True):
        if kind == BLANK:
            assert not line.strip()
        elif kind != FOR_PYTHON:
            assert values == expected(line, *fields), line
            taken += 1
    assert 1000 < taken < len(lines) - 1000


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"text_field": "meta.text", "id_field": "meta.id"},
        {"text_field": "é", "id_field": "é.id"},
        {"text_template": "{id} {text}", "where": "meta.id is null or len(é::text) > 3"},
        {"text_template": "{meta.é}{text}", "where": "é.tex is null and text <> ''"},
        {"where": "id > 3", "id_field": "é", "max_document_bytes": 900},
    ],
)
@pytest.mark.parametrize("damaged_share", [0, 0.3])
def test_the_reader_gives_what_python_alone_gives(write, monkeypatch, options, damaged_share):
    rng, lines = random.Random(3), []
    for _ in range(400):
        line = random_line(rng)
        at = rng.randrange(len(line))
        is_damaged = rng.random() < damaged_share
        lines.append(line[:at] + rng.choice(DAMAGE) + line[at + 1 :] if is_damaged else line)
    if damaged_share:
        lines += [b'{"text":"a","id":%b}' % value for value in (b"1e999", b"-0", b"2.0", b"{}")]
        lines += [b"", b"{}", b'{"meta.text":"b","meta.id":1}', b'{"text":"c","meta":null}']
    path = write("a.jsonl", b"\n".join(lines) + b"\n")
    options = options | {"input_format": "jsonl", "on_error": "skip"}
    with_kernel = read(path, **options)
    monkeypatch.setattr(json_lines, "_needs_python", lambda parsed, _: parsed.line_kinds >= 0)
    in_python = read(path, **options)
    assert with_kernel.texts
    for name in ("texts", "ids", "lines", "rejects", "stats"):
        assert getattr(with_kernel, name) == getattr(in_python, name)


def test_every_short_run_of_tokens_is_judged_as_json_judges_it():
    tokens = [*"{}[],:01-.e ", '"a"', "null"]
    values = ["".join(run) for n in range(5) for run in itertools.product(tokens, repeat=n)]
    lines = [f'{{"text":"t","other":{value}}}'.encode() for value in values]
    for line, (kind, _) in zip(lines, parse(lines, "text", "other"), strict=True):
        try:
            json.loads(line)
        except ValueError:
            assert kind == FOR_PYTHON, line
        else:
            assert kind != FOR_PYTHON, line


def test_every_code_point_is_unescaped():
    text = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF)
    lines = [json.dumps({"text": text}, ensure_ascii=flag).encode() for flag in (True, False)]
    assert [values[0] for _, values in parse(lines, "text")] == [text, text]


def test_escapes_at_every_place_in_a_window():
    tails = ["\\", '\\\\"', "😀\n", "é" * 30 + '"']
    texts = ["x" * length + tail for length in range(140) for tail in tails]
    lines = [json.dumps({"text": text}).encode() for text in texts]
    assert [values[0] for _, values in parse(lines, "text")] == texts


@pytest.mark.parametrize("before", [0, 61, 62, 63, 64])
def test_utf8_is_judged_as_python_judges_it(before):
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5"
    runs = [run for n in (1, 2, 3) for run in itertools.product(edges, repeat=n)]
    runs += [(*run, 0x80) for run in runs]
    cases = [b"x" * before + bytes(run) for run in runs]
    texts, invalid, index = Texts.of(cases), [], -1
    while (index := next_invalid_text(texts.data, texts.offsets, index + 1)) >= 0:
        invalid.append(index)
    assert invalid == [
        i for i, case in enumerate(cases) if case.decode(errors="ignore").encode() != case
    ]
