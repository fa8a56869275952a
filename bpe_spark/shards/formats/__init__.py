"""The shard formats, one module each. All numbers in their files are little-endian.

To add a format:

1. Derive a class from `base.FlatFormat` if the tokens lie end to end after a header (see `llmc`).
   For an index beside them, list it in `suffixes`, and write `write_index` and `index_agrees` (see
   `nanotron`). Otherwise derive it from `base.Format` (see `mds`). Open files with `shard.create`.
2. Name it in `registry.FORMATS`, which makes it a choice of `--format`.
3. If its loader heeds a loss mask, write the mask and add it to `layout.MASKED_FORMATS`.
4. Refuse what its loader cannot read: options in `shards/options.py`, and IDs in
   `checks.require_readable`. `separators.py` has the trainers that cut documents at the end token.
5. Add the line that its trainer needs to `cli/next_steps.py`, and a row to `docs/shards.md`.
6. Add it to `EVERY_FORMAT` in `tests/shards/building.py`, and its own reader to `interop/`.
"""
