"""`--text-template` and `--where`, on every format that has fields."""

import json
import random
import sqlite3
import tarfile

import pyarrow as pa
import pyarrow.feather as feather
import pytest

from bpe_spark import BpeSparkError
from bpe_spark.readers.options import ReadOptions
from tests.readers.reading import read, refusal
from tests.readers.storing import write_csv, write_hive, write_jsonl, write_parquet


def make_rows(count):
    chance = random.Random(0)
    return [
        {
            "id": f"d{number}",
            "path": chance.choice(["a.c", "é/猫.py", "12", "{x}"]),
            "score": chance.choice([None, 2.6, 3, 9.5, 10]),
            "stars": chance.randrange(12),
            "lang": chance.choice(["en", "de", "el"]),
            "content": f'line, "{number}"\n<file_sep>' * chance.randint(1, 3),
        }
        for number in range(count)
    ]


ROWS = make_rows(60)


def write_tar(folder, rows):
    write_jsonl(folder, rows)
    with tarfile.open(folder / "a.tar", "w") as archive:
        archive.add(folder / "a.jsonl", "a.jsonl")
    (folder / "a.jsonl").unlink()


WRITERS = {
    "jsonl": write_jsonl,
    "json": lambda folder, rows: (folder / "a.json").write_text(json.dumps(rows, indent=1)),
    "csv": write_csv,
    "parquet": write_parquet,
    "arrow": lambda folder, rows: feather.write_feather(pa.Table.from_pylist(rows), folder / "a"),
    "hive": lambda folder, rows: write_hive(folder, rows, ["lang", "stars"]),
    "tar": write_tar,
}
CONDITIONS = [
    "score >= 3 and lang in ('en', 'de')",
    "score = 3",
    "score is null or path like '1%'",
    "stars > score",
    "length(content) > 30 and not stars between 2 and 10",
    "stars % 2 = 0 -- even",
    "path <> '12'",
]


def matching_in_sqlite(condition):
    database = sqlite3.connect(":memory:")
    database.execute(f"create table rows ({', '.join(ROWS[0])})")
    database.executemany("insert into rows values (?,?,?,?,?,?)", [(*r.values(),) for r in ROWS])
    return {id_ for (id_,) in database.execute(f"select id from rows where {condition}")}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_keeps_the_rows_that_sqlite_does_and_fills_the_template(tmp_path, kind):
    WRITERS[kind](tmp_path, ROWS)
    template = r"<{{{lang}}}>{path}\t{stars}\\n\n{content}"
    for condition in CONDITIONS:
        result = read(tmp_path, text_template=template, where=condition, split_bytes=2000)
        kept = matching_in_sqlite(condition)
        assert 0 < len(kept) < len(ROWS)
        assert dict(zip(result.ids, result.texts, strict=True)) == {
            row["id"]: f"<{{{row['lang']}}}>{row['path']}\t{row['stars']}\\n\n{row['content']}"
            for row in ROWS
            if row["id"] in kept
        }
        assert (result.stats.filtered, result.stats.records) == (len(ROWS) - len(kept), len(ROWS))


@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
def test_nested_fields_and_lists(tmp_path, write):
    rows = [
        {"text": "a", "meta": {"n": 1.0, "ok": True, "tags": ["x", "y"]}},
        {"text": "b", "meta": {"n": 2.5, "ok": False, "tags": ["y"]}},
        {"text": "c", "meta": {"n": 3.0, "ok": True, "tags": []}},
    ]
    write(tmp_path, rows)
    assert read(tmp_path, text_template="{meta.n} {meta.ok}").texts == [
        "1 true",
        "2.5 false",
        "3 true",
    ]
    for condition, texts in {
        "meta.ok and len(meta.tags) > 0": ["a"],
        "'y' in meta.tags": ["a", "b"],
        "len(list_filter(meta.tags, lambda t: t = 'y')) = 0": ["c"],
    }.items():
        assert read(tmp_path, where=condition).texts == texts
    assert "meta.tags" in refusal(tmp_path, text_template="{meta.tags}")


def test_each_json_record_is_judged_by_its_own_values(tmp_path):
    scores = [4, "5", "high", None, [1], 2.5, 10**30, {"a": 1}]
    write_jsonl(tmp_path, [*({"text": f"{s}", "score": s} for s in scores), {"other": 1}])
    result = read(tmp_path, where="score >= 3", on_error="skip")
    assert result.texts == ["4", "5", f"{10**30}"]
    assert (result.rejected_lines, result.stats.filtered) == ([3, 5, 8], 3)
    assert "line 3: --where cannot be evaluated for score = 'high'" in refusal(
        tmp_path, where="score >= 3"
    )
    assert read(tmp_path, where="try_cast(score as double) < 3").texts == ["2.5"]


def test_a_cell_is_a_time_if_the_condition_needs_one(tmp_path):
    write_csv(tmp_path, [{"text": "a", "day": "2023-12-31"}, {"text": "b", "day": "2024-01-02"}])
    for condition in "year(day) = 2024", "day > date '2024-01-01'", "day >= '2024'":
        assert read(tmp_path, where=condition).texts == ["b"]


@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
def test_a_record_that_lacks_a_templates_field_is_bad_and_one_of_empty_fields_is_empty(
    tmp_path, write
):
    write(tmp_path, [{"a": "x", "b": "y"}, {"b": "y"}, {"a": "", "b": ""}, {"a": "x", "b": None}])
    result = read(tmp_path, text_template="<{a}>{b}", on_error="skip")
    assert (result.texts, result.rejected_lines, result.stats.empty) == (["<x>y"], [2, 4], 1)
    assert "'a'" in refusal(tmp_path, text_template="<{a}>{b}")
    assert read(tmp_path, text_template="{a}{b}", where="a || b <> ''").texts == ["xy"]


def test_bytes_that_are_no_utf8_make_a_bad_record(tmp_path):
    write_parquet(
        tmp_path, [{"a": b"x", "b": b"\xff"}, {"a": b"\xff", "b": b"y"}, {"a": b"x", "b": b"y"}]
    )
    result = read(tmp_path, text_template="{b}!", where="a = 'x'", on_error="skip")
    assert (result.texts, sorted(result.rejected_lines)) == (["y!"], [1, 2])


def test_a_text_file_has_its_text_and_its_folders_fields(tmp_path):
    for language in "en", "el":
        (tmp_path / f"lang={language}").mkdir()
        (tmp_path / f"lang={language}/a.txt").write_text("short\nmuch longer\n")
    options = {"split_on": "line", "where": "lang = 'el' and length(text) > 5"}
    assert read(tmp_path, text_template="{text} ({lang})", **options).texts == ["much longer (el)"]


def test_a_schema_that_does_not_fit_stops_even_a_run_that_skips(tmp_path):
    write_parquet(tmp_path, ROWS)
    options = {"text_field": "content", "on_error": "skip"}
    assert "no field 'scor'" in refusal(tmp_path, where="scor > 3", **options)
    assert "single quotes" in refusal(tmp_path, where='lang = "en"', **options)
    assert "stars is int64" in refusal(tmp_path, where="year(stars) > 3", **options)
    assert "leave out the quotes" in refusal(tmp_path, where="stars > '10'", **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"text_template": text} for text in ("text", "{}", "{a!r}", "{a:>9}", "{a", "a}{b}")),
        {"text_template": "{a}", "text_field": "b"},
        *({"where": sql} for sql in ("a >", "a, b", "a) or (b", "1 = 1", "a > random()")),
        *({"where": sql} for sql in ("a < now()", "a in (select 1)", "lenght(a) > 1")),
    ],
)
def test_what_is_no_template_or_no_condition_is_refused(options):
    with pytest.raises(BpeSparkError, match=next(iter(options))):
        ReadOptions(**options)


def test_a_template_reaches_no_attribute(tmp_path):
    write_jsonl(tmp_path, [{"a": "x"}])
    assert "no field 'a.__class__'" in refusal(tmp_path, text_template="{a.__class__}")
