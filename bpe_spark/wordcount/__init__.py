"""Count the words of a corpus into a word table, and read such tables back.

Start with `driver.py`, which runs the jobs, and then `tasks.py`, which runs on the executors.

    counter       counts words in memory, with the kernels in `hash_table`
    summing       adds up one partition's counts in bounded memory
    batch         words and their counts as flat arrays
    table         a word table's manifest, and opening a table
    parquet       writes and reads a table's files
    rules         the settings that a table and its tokenizer must share
    options       the flags for those settings, and for tuning the count
"""
