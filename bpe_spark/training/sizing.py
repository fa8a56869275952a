"""How many slices a word table is cut into."""

import math
from typing import NamedTuple

from bpe_spark.errors import refusal
from bpe_spark.progress import size_text
from bpe_spark.training.spec import TrainerSpec

# The driver sums every slice's answer, so a table is not spread thin, nor very wide.
_LEAST_SLICE_BYTES, _MOST_USEFUL_SLICES = 8 << 20, 64
# A slice's memory for each byte of its row groups: at least, and to plan with.
_LEAST_MEMORY, _USUAL_MEMORY = 4, 8
# Where Spark does not say. Databricks serverless allows 1 GB, and Python itself takes some of it.
_ASSUMED_SLOT_BYTES = 700 << 20


class SliceCount(NamedTuple):
    wanted: int
    least: int  # fewer cannot fit in memory


def useful_slices(table_bytes: int) -> int:
    return min(table_bytes // _LEAST_SLICE_BYTES + 1, _MOST_USEFUL_SLICES)


def count_slices(
    table_bytes: int,
    spec: TrainerSpec,
    slots: int,
    most_slots: int | None,
    slot_bytes: int | None,
    is_elastic: bool,
) -> SliceCount:
    options, share = spec.options, 0.85 if spec.traits.learner == "pruning" else 1
    if spec.parent and spec.pre_tokenizer.traits.spans_words:
        share = 0.7  # a slice starts from tokens, and not from bytes
    # Pruned or encoded words are fewer than the table says, and the other exchange maps files.
    is_known = options.min_word_count == 1 and not spec.parent and options.exchange == "resident"
    need = table_bytes * share * _LEAST_MEMORY
    least = max(math.ceil(need / slot_bytes), 1) if slot_bytes and is_known else 1
    if most_slots and slot_bytes and least > most_slots:
        raise refusal(
            "The word table of {} needs over {} of memory, and Spark can give {:,} tasks of {} "
            "each. Give it more executors or more memory, raise {min_word_count}, or use "
            "{exchange:jobs}.",
            *(size_text(table_bytes), size_text(need), most_slots, size_text(slot_bytes)),
        )
    if options.workers:
        return SliceCount(options.workers, min(least, options.workers))
    useful = useful_slices(table_bytes)
    fitting = math.ceil(table_bytes * share * _USUAL_MEMORY / (slot_bytes or _ASSUMED_SLOT_BYTES))
    wanted = max(useful, fitting) if is_elastic else max(min(useful, slots), fitting)
    return SliceCount(max(min(wanted, most_slots or (wanted if is_elastic else slots)), 1), least)
