"""Read documents from input files, tables and DataFrames.

On the driver, `discovery/` finds the files and plans *splits*, one for each task. A split is a list
of *segments*, each a file or a part of one. In a task, `read.read_split`, which is the place to
start, turns a split into batches of documents:

    fetching   keeps the requests for a remote file few
    content    opens a file, decompresses it and detects its format
    formats/   parse its records; `registry` lists them
    sink       counts each record, and gathers the documents into a `batch`

With `--where` (`filter/`) or `--text-template` (`template`), the sink is a `field_sink`, and for
conversations a `conversation_sink`. `options` has the options, and `stats` the counts.
"""
