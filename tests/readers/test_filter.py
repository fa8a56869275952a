"""A condition's verdict depends on the record alone, and is the one that plain Python gives."""

import operator
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pytest

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.readers.filter.condition import MATCHES, Condition
from bpe_spark.readers.filter.syntax import FUNCTIONS, Database, name_of, nodes
from bpe_spark.readers.sink import RecordSink
from tests.readers.reading import read, refusal
from tests.readers.storing import in_each, write_csv, write_json_columns, write_jsonl, write_parquet

NAN, LONG, NOON = float("nan"), 1750000000000000001, datetime(2024, 1, 1, 12, tzinfo=UTC)
SMALL = {
    "score": [2.6, 3, 3.0, 9.5, 10, -0.5, NAN],
    "narrow": [0.1, 2.6, 3.0, NAN],
    "price": [2.6, 3, 10.25],
    "count": [0, 3, 9, 10, -7],
}
NUMBERS = SMALL | {"post": [LONG, LONG + 1, 3], "digest": [2**64 - 1, 2**64 - 2, 10]}
TIMES = [NOON, NOON + timedelta(hours=11), NOON + timedelta(hours=13), NOON - timedelta(hours=12)]
WORDS = ["en", "de", "é", "Zoo", "it's"]
VALUES = NUMBERS | {"made": TIMES, "seen": TIMES, "lang": WORDS, "name": WORDS, "ok": [True, False]}
# A long number and a fraction are kept apart, since SQL would make floats of both.
FIELDS = {"small": [*SMALL], "long": ["post", "digest", "count"]}
FIELDS |= {"time": ["made", "seen"], "text": ["lang", "name"]}
COMPARISONS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge}


def in_some_zone(time, chance):
    zone = timezone(timedelta(hours=chance.choice([0, 2, -5])))
    text = time.astimezone(zone).isoformat(chance.choice("T "))
    return text.replace("+00:00", chance.choice(["", "Z"]))


def null_propagating(function, *parts):
    """Return a function of a record that is null if any argument is."""

    def evaluate(row):
        values = [part(row) for part in parts]
        return None if None in values else function(*values)

    return evaluate


def and_or(decisive, *parts):
    """Return SQL's OR of the parts if `decisive` is true, and else their AND."""

    def evaluate(row):
        values = [part(row) for part in parts]
        return decisive if decisive in values else None if None in values else not decisive

    return evaluate


class Conditions:
    """Each method gives random SQL, and a function of a record that means the same."""

    def __init__(self, seed):
        self.chance = random.Random(seed)

    def field(self, *names):
        name = self.chance.choice(names)
        return name, lambda row: row[name] if row[name] == row[name] else None

    def constant(self, kind):
        if kind in ("small", "long"):
            value = self.chance.choice([3, 2.6, 10, 9.5, LONG, 2**64 - 1, 0.1])
            sql = "3::int" if value == 3 and self.chance.random() < 0.5 else str(value)
        elif kind == "time":
            value = self.chance.choice(TIMES)
            sql = self.chance.choice(["", "timestamptz "]) + repr(in_some_zone(value, self.chance))
        else:
            value = self.chance.choice(WORDS)
            sql = "'{}'".format(value.replace("'", "''"))
        return sql, lambda _: value

    def term(self, kind):
        names = FIELDS[kind]
        (a, first), choice = self.field(*names), self.chance.random()
        if choice < 0.2:
            b, second = self.field(*names)
            return (
                f"coalesce({a}, {b})",
                lambda row: second(row) if first(row) is None else first(row),
            )
        if choice < 0.4 and kind in ("small", "long"):
            (n, whole), (t, time) = self.field("post", "digest"), self.field("made", "seen")
            return self.chance.choice(
                [
                    (f"{n} % 7", null_propagating(lambda number: number % 7, whole)),
                    (f"hour({t})", null_propagating(lambda value: value.hour, time)),
                    (f"day({t}::date) * 3", null_propagating(lambda value: value.day * 3, time)),
                    ("length(lang)", null_propagating(len, self.field("lang")[1])),
                ]
            )
        return a, first

    def test(self):
        kind, choice = self.chance.choice(["small", *FIELDS]), self.chance.random()
        a, left = self.term(kind)
        (b, right), (c, last) = (self.chance.choice([self.term, self.constant])(kind) for _ in "bc")
        if choice < 0.55:
            sign = self.chance.choice([*COMPARISONS])
            return f"{a} {sign} {b}", null_propagating(COMPARISONS[sign], left, right)
        if choice < 0.7:
            bounds = (
                null_propagating(operator.ge, left, right),
                null_propagating(operator.le, left, last),
            )
            return f"{a} between {b} and {c}", and_or(False, *bounds)
        if choice < 0.85:
            equals = (
                null_propagating(operator.eq, left, right),
                null_propagating(operator.eq, left, last),
            )
            return f"{a} in ({b}, {c})", and_or(True, *equals)
        name, value = self.field("count", "made", "lang", "ok")
        if name == "ok":
            return name, value
        return f"{name} is null", lambda row: value(row) is None

    def condition(self):
        (a, first), (b, second) = self.test(), self.test()
        return self.chance.choice(
            [
                (a, first),
                (f"not ({a})", null_propagating(operator.not_, first)),
                (f"{a} and {b}", and_or(False, first, second)),
                (f"{a} or {b}", and_or(True, first, second)),
            ]
        )


def write_typed(folder, rows):
    rows = [row | {"price": row["price"] and Decimal(str(row["price"]))} for row in rows]
    types = {"narrow": pa.float32(), "price": pa.decimal128(9, 2), "digest": pa.uint64()}
    write_parquet(folder, rows, seen=pa.timestamp("ns", "Asia/Tokyo"), **types)


def write_cells(folder, rows):
    """Write a CSV without NaNs, as pandas does: `nan` is text unless it is read as a number."""
    write_csv(folder, [{n: v if v == v else None for n, v in row.items()} for row in rows])


def with_times_as_text(write, folder, rows):
    spelled = partial(in_some_zone, chance=random.Random(0))
    write(folder, [r | {n: r[n] and spelled(r[n]) for n in ("made", "seen")} for r in rows])


@pytest.mark.parametrize("seed", range(2))
def test_random_conditions_keep_what_python_keeps_in_any_format_and_batch(
    tmp_path, monkeypatch, seed
):
    chance, conditions = random.Random(seed), Conditions(seed)
    rows = [
        {"text": f"d{number}"} | {n: chance.choice([*vs, None]) for n, vs in VALUES.items()}
        for number in range(21)
    ]
    writers = {"parquet": write_typed} | {
        write.__name__: partial(with_times_as_text, write)
        for write in (write_jsonl, write_cells, write_json_columns)
    }
    folders = in_each(tmp_path, writers, rows)
    for _ in range(35):
        sql, holds = conditions.condition()
        for name, folder in folders.items():
            monkeypatch.setattr(RecordSink, "batch_rows", chance.choice([1, 5, 99, 99]))
            kept = read(folder, where=sql).texts
            assert kept == [row["text"] for row in rows if holds(row)], (sql, name)


def kept(folder, where, **options):
    return "".join(read(folder, where=where, **options).texts)


def lettered(**columns):
    """Return records with these columns, whose texts are the letters from `a` on."""
    rows = zip("abcdefg", *columns.values(), strict=False)
    return [dict(zip(["text", *columns], row, strict=True)) for row in rows]


@pytest.mark.parametrize("write", [write_jsonl, write_csv, write_parquet, write_json_columns])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"score": [4.5, 1.0, NAN, None, 2.6]},
            {"score >= 3": "a", "score is null or score > 4": "acd", "score = 3::int": ""},
        ),
        (
            {"post_id": [*range(LONG, LONG + 6), 12]},
            {f"post_id <> {LONG}": "bcdefg", "post_id = '12'": "g", "post_id = 1.75e18": ""},
        ),
        (
            {"a": [9, 100], "b": [10, 20], "c": [11, 30]},
            {"a < coalesce(b, c)": "a", "greatest(a, b) > c": "b", "a in [9, 11]": "a"},
        ),
        (
            {"good": [0, 3, 1.5], "all_": [0, 2, 0]},
            {"good / all_ >= 1": "b", "good // 2 = 1": "b", "good::text = '3'": "b"},
        ),
        (
            {"x": ["007", "2.0", "4", "nan"], "y": ["7", "2", "four", "nan"]},
            {
                "x = y": "bd",
                "x::text = y": "d",
                "x = 'nan'": "d",
                "x > 3": "ac",
                "y collate nocase = 'FOUR'": "c",
            },
        ),
        (
            {"start": ["2024-01-01", "2024/1/5", None], "stop": ["2024-01-03T00:00Z"] * 3},
            {"stop - start > interval 1 day": "a", "start + interval 1 day > stop": "b"},
        ),
    ],
    ids=["nan", "long-id", "two-columns", "division", "text", "times"],
)
def test_numbers_and_times_are_what_a_person_takes_them_for(tmp_path, write, columns, expected):
    write(tmp_path, lettered(**columns))
    assert {where: kept(tmp_path, where) for where in expected} == expected


def test_a_sample_by_hash_is_the_same_in_every_format(tmp_path):
    writers = {"json": write_jsonl, "csv": write_csv, "integers": write_parquet}
    writers["floats"] = partial(write_parquet, n=pa.float64())
    folders = in_each(tmp_path, writers, lettered(n=range(7)))
    (sample,) = {kept(folder, "hash(n) % 100 < 50") for folder in folders.values()}
    assert 0 < len(sample) < 7


@pytest.mark.parametrize("write", [write_jsonl, write_parquet, write_json_columns])
@pytest.mark.parametrize("batch_rows", [1, 99])
def test_lists_and_objects_are_judged_alike(tmp_path, monkeypatch, write, batch_rows):
    monkeypatch.setattr(RecordSink, "batch_rows", batch_rows)
    turns = [[{"role": "user", "n": 4}, {"role": "tool"}], [{"role": "tool"}], [], None]
    scores = [[4, 0.5], [NAN, 1.0], [], None]
    meta = [{"k": "x"}, {"j": 2}, None, {"k": "y", "j": 1}]
    write(tmp_path, lettered(turns=turns, scores=scores, meta=meta))
    expected = {
        "len(turns) >= 1": "ab",
        "turns[1].n > 3": "a",
        "turns[-1].role = 'tool'": "ab",
        "len([t for t in turns if t.role = 'user']) = 0": "bc",
        "scores[1] > 3": "a",
        "list_max(scores) >= 3": "a",
        "scores = []": "c",
        "meta is not null": "abd",
        "meta is not null and meta.k is null": "b",
        "meta['j'] = 2": "b",
        "(meta ->> '$.k') = 'y'": "d",
        "len(json_keys(meta)) = 2": "d",
        "turns::text like '%user%'": "a",
    }
    assert {where: kept(tmp_path, where) for where in expected} == expected


def test_a_tables_types_are_checked_before_any_record(tmp_path):
    write_parquet(tmp_path, lettered(turns=[[{"role": "user"}]], n=[1]))
    for where in "turns[1].rol = 'user'", "turns > 3", "lower(text) = 3", "n > date '2024-01-01'":
        assert "does not fit its fields" in refusal(tmp_path, where=where, on_error="skip")


def test_a_key_of_a_map_is_a_field(tmp_path):
    rows = lettered(odds=[{"en": 0.9}, {"en": NAN}, {"de": 0.9}, None])
    write_parquet(tmp_path, rows, odds=pa.map_(pa.string(), pa.float64()))
    assert kept(tmp_path, "odds.en > 0.5") == "a"
    assert kept(tmp_path, "odds['en'] > 0.5") == "a"


def test_a_folder_fills_in_for_each_record_that_has_no_value(tmp_path):
    for write in write_jsonl, write_csv, write_parquet:
        (folder := tmp_path / write.__name__ / "lang=el").mkdir(parents=True)
        write(folder, lettered(lang=["en", None]))
        assert kept(folder, "lang = 'el'") == "b"


@pytest.mark.parametrize(
    ("where", "value"),
    [
        ("m is not null", lambda n: {f"k{n}": n}),
        ("len(m) = 2", lambda n: [{f"k{n}": n}, {"at": [n, "noon"]}]),
        ("'a' in m", lambda n: [n, "a"]),
        ("m % 2 = 1", lambda n: 2 ** (60 + n % 68) + 1),
    ],
)
def test_unusual_values_need_few_queries(where, value):
    condition, queries = Condition(where), []
    evaluate = condition._evaluate
    condition._evaluate = lambda batch, casts: queries.append(batch) or evaluate(batch, casts)
    assert set(condition.verdicts({"m": list(map(value, range(2000)))})) == {MATCHES}
    assert len(queries) <= 3 and sum(batch.nbytes for batch in queries) < 200_000


def test_what_does_not_fit_is_never_compared_in_silence(tmp_path):
    write_jsonl(tmp_path, lettered(n=[9], word=["high"], m=[{"score": "2.6"}], huge=[2**130]))
    for where in "n > word", "n >= '10'", "n = '9.0'", "m['score'] = 3", "huge = 1":
        assert "line 1: --where cannot be evaluated" in refusal(tmp_path, where=where)
    assert "'high' (it reads word as a number" in refusal(tmp_path, where="word > 3")
    assert "missing )" in refusal(tmp_path, where="regexp_matches(word, '(')")
    assert "VARCHAR and INTEGER" in refusal(tmp_path, where="lower(word) = 3")


@pytest.mark.parametrize(
    "where",
    ["a > ago(interval 1 day)", "age(a) > interval 1 day", "a = version()", "a.lower() = 'x'"],
)
def test_a_function_that_is_not_listed_is_refused(where):
    with pytest.raises(ValueError, match="same result in a rerun"):
        Condition(where)


def test_each_listed_function_is_consistent_to_duckdb_and_so_is_all_that_a_macro_calls():
    database, marks, calls = Database(), {}, {}
    listing = "SELECT function_name, stability, macro_definition FROM duckdb_functions()"
    for name, stability, macro in database.connection.sql(listing).fetchall():
        marks.setdefault(name, set()).add(stability)
        if macro and name in FUNCTIONS:
            functions = (
                node for node in nodes(database.parse(macro)) if node["class"] == "FUNCTION"
            )
            calls.setdefault(name, set()).update(map(name_of, functions))
    for name in (FUNCTIONS - calls.keys()).union(*calls.values()) - calls.keys():
        assert "CONSISTENT" in marks[name] and "VOLATILE" not in marks[name], name


def test_duckdb_starts_no_threads():
    query = "SELECT current_setting('threads'), current_setting('async_threads')"
    assert Database().connection.sql(query).fetchall() == [(1, 0)]


@pytest.mark.parametrize(
    "options",
    [
        {"where": "scor > 3"},
        {"text_template": "{text} {scor}", "on_error": "skip"},
        {"text_field": "scor", "on_error": "skip"},
        {"source_field": "scor"},
    ],
)
def test_a_dry_run_refuses_a_field_that_no_sampled_record_has(tmp_path, options):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "score": 1}\n')
    dry_run = partial(bpe_spark.count, None, tmp_path, "unused", dry_run=True, **options)
    with pytest.raises(BpeSparkError, match="No record has the field 'scor', in a sample of 1"):
        dry_run()
    (tmp_path / "b.jsonl").write_text('{"text": "b"}\n{"text": "c", "scor": "4"}\n')
    assert len(dry_run()["files"]) == 2
