"""What a reader yields."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bpe_spark.arrays import I64, Texts

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_BYTES = 2 << 20
BATCH_ROWS = 1 << 16
AFTER_SOURCE = "\0"  # a DataFrame that names its rows' sources is read with those before its IDs


@dataclass(frozen=True, eq=False)
class DocumentBatch:
    """Consecutive documents of one file: valid UTF-8, none empty. The caller may keep a batch.

    `file` indexes `Corpus.files`. `lines` holds each document's line or row, counted from 1 at the
    start of its segment.
    """

    texts: Texts
    file: int
    lines: I64
    ids: "pa.StringArray | None" = None

    def __len__(self) -> int:
        return len(self.texts)

    @staticmethod
    def joined(batches: "list[DocumentBatch]") -> "DocumentBatch":
        import pyarrow as pa

        if len(batches) == 1:
            return batches[0]
        texts = Texts.of(text for batch in batches for text in batch.texts.to_list())
        ids = None if batches[0].ids is None else pa.concat_arrays([each.ids for each in batches])
        return DocumentBatch(
            texts, batches[0].file, np.concatenate([b.lines for b in batches]), ids
        )
