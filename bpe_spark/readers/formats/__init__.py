"""The readers of the input formats. Each parses a file's records and hands them to a `RecordSink`.

`readers/registry.py` lists them, and `warc` is the shortest to learn from. `json_lines` reads with
the kernel in `json_kernel`, and `parquet` reads Parquet and Arrow through `table_files`. `cutting`
runs on the driver, and says where a large file may be cut among tasks.
"""
