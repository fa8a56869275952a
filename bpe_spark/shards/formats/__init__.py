"""The shard formats, one module each. All numbers in their files are little-endian.

To add a format:

1. Derive a class from `base.FlatFormat` if the tokens lie end to end after a header (see `llmc`,
   or `megatron` for one with an index). Otherwise derive it from `base.Format` (see `mds`).
2. Name it in `registry.FORMATS`, which makes it a choice of `--format`.
3. If its loader heeds a loss mask, write the mask and add it to `layout.MASKED_FORMATS`.
4. Add the line that its trainer needs to `cli/next_steps.py`, and a row to `docs/shards.md`.
"""
