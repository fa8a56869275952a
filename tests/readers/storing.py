"""Write the same records into a folder, in each format and kind of table."""

import csv
import json

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq


def table_of(rows, **types):
    """Make a table of rows. `types` are for the columns that Arrow would infer wrongly."""
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({n: pa.array([row.get(n) for row in rows], types.get(n)) for n in names})


def as_json_type(values):
    texts = [None if value is None else json.dumps(value) for value in values]
    return pa.array(texts, pa.string()).cast(pa.json_())


def write_jsonl(folder, rows):
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_csv(folder, rows):
    with (folder / "a.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_parquet(folder, rows, **types):
    pq.write_table(table_of(rows, **types), folder / "a.parquet", row_group_size=7)


def write_json_columns(folder, rows):
    """Write each column as JSON, as `datasets` stores values of mixed types."""
    columns = {name: as_json_type([row.get(name) for row in rows]) for name in rows[0]}
    pq.write_table(pa.table(columns), folder / "a.parquet")


def write_arrow(folder, rows, **types):
    table = table_of(rows, **types)
    with pa.ipc.new_file(folder / "a.arrow", table.schema) as file:
        file.write_table(table)


def write_hive(folder, rows, names):
    layout = {"partitioning": names, "partitioning_flavor": "hive"}
    ds.write_dataset(table_of(rows), folder, format="parquet", **layout)


def write_delta(folder, rows, **layout):
    from deltalake import write_deltalake

    write_deltalake(folder, table_of(rows), **layout)


def write_iceberg(folder, rows):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
    catalog.create_namespace("lake")
    table = table_of(rows)
    catalog.create_table("lake.table", table.schema, f"file://{folder}/table").append(table)


def in_each(root, writers, rows):
    """Have each writer fill a folder with the rows, and return the folders by name."""
    for name, write in writers.items():
        (root / name).mkdir()
        write(root / name, rows)
    return {name: root / name for name in writers}
