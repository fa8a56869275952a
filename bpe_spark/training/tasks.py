"""What executors do before training's rounds."""

from collections import Counter

from bpe_spark.training.slicing import SliceRows


def text_bytes_in(rows: SliceRows) -> int:
    return sum(batch.text_bytes for batch in rows.kept_batches(Counter()))


def codes_in(marking: int, rows: SliceRows) -> Counter[int]:
    from bpe_spark.training.alphabet import count_codes

    return Counter(count_codes(rows.kept_batches(Counter()), marking))
