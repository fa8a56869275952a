"""Tables that Spark wrote with Delta's and Iceberg's libraries give the rows that it reads."""

import json
import os
import sys

import pytest

from bpe_spark.storage import Location
from tests.readers.reading import read, refusal
from tests.support import QUICK_JVM, ROOT, run

HOME = ROOT / "build/tables"
SPARK = "pyspark==4.1.1"  # this Delta calls a constructor that 4.1.4 no longer has
ARTIFACTS = [
    "io.delta:delta-spark_4.1_2.13:4.1.0",
    "io.delta:delta-storage:4.1.0",
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
]
CHANGED = ["delta/names", "delta/ids", "delta/upgraded"]
CHANGED += ["iceberg/positions", "iceberg/vectors", "iceberg/imported"]
TABLES = [*CHANGED, "delta/vectors", "delta/clone", "delta/inline", "delta/restored"]
TABLES += ["iceberg/shared", "iceberg/upgraded", "iceberg/compacted", "iceberg/mended"]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    python, jars, folder = HOME / "bin/python", HOME / "jars", tmp_path_factory.mktemp("lake")
    run(sys.executable, "-m", "venv", HOME)
    run(python, "-m", "pip", "install", SPARK)
    jar_files = [jars / "{}-{}.jar".format(*artifact.split(":")[1:]) for artifact in ARTIFACTS]
    for artifact, jar in zip(ARTIFACTS, jar_files, strict=True):
        if not jar.exists():
            run(
                "mvn",
                "-q",
                "dependency:copy",
                f"-Dartifact={artifact}",
                f"-DoutputDirectory={jars}",
            )
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    environment |= {"PYSPARK_PYTHON": str(python), "JAVA_TOOL_OPTIONS": QUICK_JVM}
    run(python, ROOT / "platforms/write_tables.py", folder, *jar_files, env=environment, cwd=folder)
    return folder


def spark_rows(table):
    """Load the rows that Spark read, with dotted names for a struct's fields and no nulls."""
    rows = json.loads(table.with_suffix(".json").read_text())
    return [row | {f"doc.{key}": value for key, value in row.pop("doc").items()} for row in rows]


def by_number(table, **options):
    result = read(table, id_field="n", **options)
    return sorted(zip(map(int, result.ids), result.texts, strict=True))


@pytest.mark.parametrize("name", TABLES)
def test_every_column_has_the_values_that_spark_reads(lake, name):
    rows = spark_rows(lake / name)
    for column in {key for row in rows for key in row} - {"n", "day", "turns"}:
        expected = sorted((row["n"], row[column]) for row in rows if column in row)
        assert by_number(lake / name, text_field=column) == expected, column


@pytest.mark.parametrize("name", TABLES)
def test_files_may_be_cut_among_tasks(lake, name):
    whole, cut = read(lake / name), read(lake / name, split_bytes=4000)
    assert cut.corpus.has_cut_files
    assert (cut.texts, cut.lines) == (whole.texts, whole.lines)
    assert cut.stats.records == whole.stats.records == len(spark_rows(lake / name))


@pytest.mark.parametrize("name", CHANGED)
def test_conditions_and_templates_use_the_present_columns(lake, name):
    where = "language = 'el' AND day > DATE '2020-02-28' AND doc.url IS NULL OR language IS NULL"
    expected = sorted(
        (row["n"], f"{row['day']} {row['doc.main']}")
        for row in spark_rows(lake / name)
        if "language" not in row
        or (row["language"] == "el" and row["day"] > "2020-02-28" and "doc.url" not in row)
    )
    assert by_number(lake / name, where=where, text_template="{day} {doc.main}") == expected
    for options in ({"where": "lang = 'el'"}, {"text_template": "{text} {doc.body}"}):
        assert "has no column" in refusal(lake / name, **options)


@pytest.mark.parametrize("name", CHANGED)
def test_fields_inside_lists_are_matched_too(lake, name):
    where = "turns[1].said LIKE '%5' OR turns[1].tone = 't'"
    rows = [row | row["turns"][0] for row in spark_rows(lake / name)]
    expected = [row["n"] for row in rows if row["said"].endswith("5") or "tone" in row]
    assert [n for n, _ in by_number(lake / name, where=where)] == sorted(expected)


@pytest.mark.parametrize("name", ["delta/names", "iceberg/positions", "iceberg/vectors"])
def test_a_copy_on_another_store_gives_the_same(lake, name):
    remote = Location.of(f"memory://lake/{name}")
    for file in Location.of(lake / name).files():
        (remote / file).write_bytes((lake / name / file).read_bytes())
    assert by_number(remote) == by_number(lake / name)


def test_equality_deletes_are_refused_with_the_remedy_that_mended_the_other_table(lake):
    assert "has equality deletes" in refusal(lake / "iceberg/equality")
    assert spark_rows(lake / "iceberg/equality") == spark_rows(lake / "iceberg/mended")
    assert len(spark_rows(lake / "iceberg/mended")) == 2999
