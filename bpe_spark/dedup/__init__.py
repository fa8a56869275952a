"""Drop duplicate and blocklisted documents: `--deduplicate` and `--exclude-ids`.

Start at `driver`, which runs these steps:

1. `keys` says what is compared: the hashes of a document's ID, its text and its loss mask.
2. `key_files` reads the input once more, and writes each input split's keys to a file.
3. `hash_join` brings equal keys together, and writes the numbers of the documents to drop.
   `jobs` runs it from the driver, and resumes it.
4. `dropping` leaves those documents out while the command's main job reads the input.

`shards/keys.py` gives the keys of stored shards, to `shards/append.py` and `mixing/dedup.py`. The
validation split has a hash of its own, in `shards/encoding.py`.
"""
