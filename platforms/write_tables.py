"""Have Spark write Delta and Iceberg tables, and note beside each the rows that it reads back.

Run by `test_tables.py`, with a Python that has only Spark: `write_tables.py FOLDER JAR…`.
"""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession

FOLDER, *JARS = map(Path, sys.argv[1:])
SETTINGS = {
    "spark.jars": ",".join(map(str, JARS)),
    "spark.ui.enabled": "false",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.warehouse.dir": FOLDER / "warehouse",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.ice.type": "hadoop",
    "spark.sql.catalog.ice.warehouse": FOLDER,
    "spark.databricks.delta.snapshotPartitions": 1,
    "spark.hadoop.parquet.block.size": 2048,  # many row groups, so that files can be cut
}
spark = SparkSession.builder.master("local[1]").config(map=SETTINGS).getOrCreate()

ROWS = """SELECT id AS n, concat('text ', id) AS text, concat('note ', id) AS note,
    named_struct('body', concat('body ', id), 'url', concat('url ', id)) AS doc,
    array(named_struct('role', 'user', 'content', concat('turn ', id))) AS turns,
    element_at(array('el', 'a b%/=é', NULL), int(id % 3) + 1) AS lang,
    date_add(DATE '2020-02-28', int(id % 2)) AS day FROM range({}, {})"""
DELETES = [
    "DELETE FROM {table} WHERE n % 7 = 0 OR n BETWEEN 500 AND 1300",
    "UPDATE {table} SET text = 'redacted' WHERE n % 11 = 0",
    "INSERT INTO {table} " + ROWS.format(3000, 3050),
    "MERGE INTO {table} t USING (SELECT id * 5 AS n FROM range(700)) s ON t.n = s.n "
    "WHEN MATCHED AND t.n % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET note = 'merged'",
]
CHANGES = [
    "ALTER TABLE {table} RENAME COLUMN text TO former",
    "ALTER TABLE {table} RENAME COLUMN note TO text",
    "ALTER TABLE {table} RENAME COLUMN doc.body TO main",
    "ALTER TABLE {table} RENAME COLUMN turns.element.content TO said",
    "ALTER TABLE {table} RENAME COLUMN lang TO language",
    "ALTER TABLE {table} DROP COLUMN doc.url",
    "ALTER TABLE {table} ADD COLUMNS (doc.url string, note string, turns.element.tone string)",
    "INSERT INTO {table} (n, text, doc, turns, language, day, former, note) VALUES (9000, 'new', "
    "named_struct('main', 'm', 'url', 'u'), array(named_struct('role', 'r', 'said', 's', "
    "'tone', 't')), 'el', DATE '2021-01-01', 'f', 'again')",
]
PARTITIONS = "PARTITIONED BY (lang, day)"


def note_rows(table, folder):
    rows = [json.loads(row) for row in spark.table(table).toJSON().collect()]
    folder.with_suffix(".json").write_text(json.dumps(rows))


def write(kind, name, settings, steps, layout=""):
    folder = FOLDER / kind / name
    table = f"delta.`{folder}`" if kind == "delta" else f"ice.iceberg.{name}"
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in settings.items())
    rows = ROWS.format(0, 3000)
    spark.sql(f"CREATE TABLE {table} USING {kind} {layout} TBLPROPERTIES ({listed}) AS {rows}")
    for step in steps:
        step(table, folder) if callable(step) else spark.sql(step.replace("{table}", table))
    note_rows(table, folder)


def inline_vector(table, folder):
    """No SQL makes Delta put a vector in the log, so its own encoder moves one there."""
    log = sorted(folder.glob("_delta_log/*.json"))
    actions = map(json.loads, log[-1].read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    vector = added["deletionVector"]
    (stored,) = folder.glob("deletion_vector_*.bin")
    data = stored.read_bytes()[vector["offset"] + 4 :][: vector["sizeInBytes"]]
    descriptors = spark._jvm.org.apache.spark.sql.delta.actions.DeletionVectorDescriptor
    text = descriptors.inlineInLog(data, vector["cardinality"]).pathOrInlineDv()
    inline = {key: vector[key] for key in ("sizeInBytes", "cardinality")}
    inline |= {"storageType": "i", "pathOrInlineDv": text}
    removed = {"path": added["path"], "dataChange": True, "deletionVector": vector}
    commit = [{"remove": removed}, {"add": added | {"deletionVector": inline}}]
    log[-1].with_stem(f"{len(log):020}").write_text("\n".join(map(json.dumps, commit)))
    stored.unlink()


def clone(table, folder):
    """A shallow clone names its files and their vectors by absolute paths."""
    copy = f"delta.`{folder.with_name('clone')}`"
    spark.sql(f"CREATE TABLE {copy} SHALLOW CLONE {table}")
    note_rows(copy, folder.with_name("clone"))


def write_delta():
    vectors = {"delta.enableDeletionVectors": "true"}
    checkpoints = vectors | {"delta.checkpointInterval": 3}
    mode = "delta.columnMapping.mode"
    write("delta", "vectors", vectors, [*DELETES, clone])
    write("delta", "inline", vectors, [DELETES[0], inline_vector])
    write("delta", "restored", vectors, [*DELETES[:2], "RESTORE {table} TO VERSION AS OF 1"])
    write("delta", "names", checkpoints | {mode: "name"}, DELETES + CHANGES, PARTITIONS)
    second = checkpoints | {mode: "id", "delta.checkpointPolicy": "v2"}
    write("delta", "ids", second, DELETES + CHANGES)
    upgrade = f"ALTER TABLE {{table}} SET TBLPROPERTIES ('{mode}' = 'name')"
    write("delta", "upgraded", vectors, [DELETES[0], upgrade, *CHANGES], PARTITIONS)


def write_imported():
    """Hive's files have no numbers for their columns, nor the columns that partition them."""
    files, table = FOLDER / "hive", "ice.iceberg.imported"
    spark.sql(ROWS.format(0, 3000)).write.partitionBy("lang").parquet(str(files))
    spark.sql(f"CREATE TABLE {table} USING iceberg PARTITIONED BY (lang) AS {ROWS.format(0, 0)}")
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    spark.sql(f"CALL ice.system.add_files('iceberg.imported', '`parquet`.`{files}`')")
    for step in [DELETES[0], *CHANGES]:
        spark.sql(step.replace("{table}", table))
    note_rows(table, FOLDER / "iceberg/imported")


def equality_delete(table, folder):
    """Spark writes none, so Iceberg's Java classes do, as they would for Flink."""
    iceberg, gateway = spark._jvm.org.apache.iceberg, spark.sparkContext._gateway
    loaded = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table)
    numbers = gateway.new_array(gateway.jvm.int, 1)
    numbers[0] = loaded.schema().findField("n").fieldId()
    keys = spark.sql("SELECT 5L AS n").withMetadata("n", {"parquet.field.id": numbers[0]})
    keys.write.parquet(str(folder / "data/keys"))
    (file,) = folder.glob("data/keys/*.parquet")
    deletes = iceberg.FileMetadata.deleteFileBuilder(loaded.spec()).ofEqualityDeletes(numbers)
    deletes.withPath(str(file)).withFileSizeInBytes(file.stat().st_size).withRecordCount(1)
    loaded.newRowDelta().addDeletes(deletes.build()).commit()
    spark.catalog.refreshTable(table)


def write_iceberg():
    on_read = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}
    on_read["write.parquet.row-group-size-bytes"] = 2048
    second, third = on_read | {"format-version": 2}, on_read | {"format-version": 3}
    write("iceberg", "positions", second, DELETES + CHANGES, PARTITIONS)
    write("iceberg", "shared", second | {"write.delete.granularity": "partition"}, DELETES[::-1])
    write("iceberg", "vectors", third, DELETES + CHANGES, PARTITIONS)
    upgrade = "ALTER TABLE {table} SET TBLPROPERTIES ('format-version' = '3')"
    write("iceberg", "upgraded", second, [DELETES[0], upgrade, *DELETES[1:]])
    rewrite = "CALL ice.system.rewrite_data_files(table => 'iceberg.{}', options => map({}))"
    everything = "'rewrite-all', 'true'"
    write("iceberg", "compacted", second, [*DELETES[:2], rewrite.format("compacted", everything)])
    write("iceberg", "equality", second, [equality_delete])
    write("iceberg", "mended", second, [equality_delete, rewrite.format("mended", everything)])
    write_imported()


write_iceberg()
write_delta()
