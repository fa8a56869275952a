"""Refuses a conversation that its trainer would take for several documents.

OLMo-core and nanotron end a document at every end token. So the separator cannot be a token that
also ends a turn, as ChatML's `<|im_end|>` does.
"""

import numpy as np

from bpe_spark.arrays import offsets_of
from bpe_spark.errors import dead_end
from bpe_spark.readers.batch import Batch
from bpe_spark.shards.batches import lengths_of, tokens_of
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.loss_mask import has_prompt

_TRAINERS = {"olmo": "OLMo-core", "nanotron": "nanotron"}


def require_one_end(batch: Batch, layout: Layout) -> None:
    if layout.format not in _TRAINERS or layout.eos_id is None or not layout.revision:
        return
    if not (is_conversation := has_prompt(batch)).any():
        return
    places = np.flatnonzero(tokens_of(batch) == layout.eos_id)
    offsets = offsets_of(lengths_of(batch))
    rows = offsets.searchsorted(places, "right") - 1
    is_inside = (offsets[rows] < places) & (places < offsets[rows + 1] - 1)
    for row in rows[is_inside & is_conversation[rows]][:1].tolist():
        raise dead_end(
            "The separator (ID {}) also stands inside a conversation of {}, and {} would end a "
            "document there. Encode with an {eos} that ends no turn, such as the model's "
            "end-of-text token.",
            *(layout.eos_id, batch["file"][row].as_py(), _TRAINERS[layout.format]),
        )
