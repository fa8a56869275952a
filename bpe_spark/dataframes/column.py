"""`token_ids`, a column function that turns text into token IDs in any DataFrame.

The tokenizer is part of the function, which Spark sends to each executor once. A task takes Arrow
batches from the JVM, and returns the IDs in smaller batches that stay far below Arrow's limits.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bpe_spark.arrays import Array, Texts, offsets_of
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.progress import log
from bpe_spark.readers.batch import BATCH_BYTES, to_arrow
from bpe_spark.readers.options import ErrorOptions
from bpe_spark.shards.batches import runs
from bpe_spark.storage import PathLike, StorageOptions
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.options import SpecialOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer

if TYPE_CHECKING:
    from pyspark.sql import Column

# An Arrow buffer in the JVM and a Spark row both end at 2 GiB, and an ID takes 4 bytes.
_MOST_TOKENS = 500_000_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.null())
COLUMNAR_INPUT = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"
# A Python worker outlives its tasks, so it keeps its tokenizers and their word caches.
_load = lru_cache(maxsize=4)(Tokenizer.deserialize)


class ColumnOptions(SpecialOptions, ErrorOptions):
    pass


def token_ids(
    column: "Column | str",
    tokenizer: Tokenizer | PathLike,
    *,
    allow_special: bool = False,
    on_error: str = "stop",
    pattern: str | None = None,
    storage_options: StorageOptions | None = None,
) -> "Column":
    """Encode a string or binary column as `array<int>`, with no separator added.

    Args:
        column: The column, or its name. A null gives null.
        tokenizer: A Tokenizer, or a path or Hub name, which the driver loads now.
        allow_special: Encode a special token's text as that token.
        on_error: Invalid UTF-8 fails the query, or with "skip" gives null.
        pattern: As for `Tokenizer.load`.
        storage_options: As for `Tokenizer.load`.
    """
    from pyspark.sql import functions

    options = ColumnOptions(allow_special=allow_special, on_error=on_error)
    if not isinstance(tokenizer, Tokenizer):
        tokenizer = Tokenizer.load(tokenizer, pattern=pattern, storage_options=storage_options)
    encoder = ColumnEncoder(tokenizer.serialize(), options)

    if not hasattr(functions, "arrow_udf"):
        return _through_pandas(
            functions.col(column) if isinstance(column, str) else column, encoder
        )

    # Spark reads the kind of function from the annotations, and shows its name in query plans.
    def token_ids(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return encoder.encode(batches)

    _avoid_columnar_results()
    ids: Column = functions.arrow_udf(token_ids, "array<int>")(column)
    return ids


def _avoid_columnar_results() -> None:
    """Have Spark take a UDF's results row by row, unless the user has chosen.

    After a Parquet scan it would else copy the IDs of thousands of documents at once to its heap,
    which is slower, and more than the default heap holds.
    """
    from pyspark.sql import SparkSession

    session = SparkSession.getActiveSession()
    with suppress(Exception):  # a managed Spark may forbid the setting
        if session and session.conf.get(COLUMNAR_INPUT, None) is None:
            session.conf.set(COLUMNAR_INPUT, "false")


def _through_pandas(column: "Column", encoder: "ColumnEncoder") -> "Column":
    """Encode through a pandas UDF, since Spark before 4.1 has no Arrow UDF.

    The text is passed as bytes, which pandas accepts even if they are not UTF-8.
    """
    try:
        import pandas as pd
    except ImportError:
        raise BpeSparkError("Before Spark 4.1, token_ids needs pandas. Install it.") from None
    from pyspark.sql import functions

    def texts(batches: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pa.Array]:
        for kinds, data in batches:
            if len(kinds) and not kinds.iloc[0].startswith(("string", "binary", "void")):
                raise _not_text(kinds.iloc[0])
            yield pa.array(data, pa.large_binary())

    def token_ids(batches: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pd.Series]:
        return (rows.to_pandas() for rows in encoder.encode(texts(batches)))

    function: Any = functions.pandas_udf(token_ids, "array<int>")  # type: ignore[attr-defined]
    ids: Column = function(functions.typeof(column), column.cast("binary"))
    return ids


def _not_text(kind: object) -> BpeSparkError:
    return BpeSparkError(
        f"token_ids takes a string or binary column, and this one holds {kind}. "
        "Cast it, or name another."
    )


@dataclass(frozen=True)
class ColumnEncoder:
    """Encodes a column's Arrow batches, inside a task."""

    serialized: bytes
    options: ColumnOptions

    def encode(self, batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
        tokenizer = _load(self.serialized)
        losses: Counter[str] = Counter()
        for rows in _small_batches(batches):
            texts, is_null = self._valid_texts(rows)
            encoded = tokenizer.encode_texts(texts, allow_special=self.options.allow_special)
            losses.update(encoded.losses)
            yield id_lists(encoded, is_null)
        for name, count in sorted((+losses).items()):
            log.warning(f"token_ids: {name.replace('_', ' ')} in this task: {count:,}.")

    def _valid_texts(self, rows: pa.Array) -> tuple[Texts, Array]:
        """Return the texts, and a mask of the rows that give null. Those rows' texts are empty."""
        from bpe_spark.readers.utf8 import invalid_texts

        texts, is_invalid = Texts.from_arrow(rows), np.zeros(len(rows), bool)
        for row, error in invalid_texts(texts):
            if self.options.on_error == "stop":
                around = error.object[max(error.start - 20, 0) : error.start + 20]
                raise refusal(
                    "{}. Fix the column with make_valid_utf8, or pass {on_error:skip} for nulls.",
                    f"A text has invalid UTF-8 at byte offset {error.start:,}, in {around!r}",
                )
            is_invalid[row] = True
        if is_invalid.any():
            texts = Texts.from_arrow(pc.if_else(is_invalid, b"", texts.to_arrow()))
        return texts, is_invalid | rows.is_null().to_numpy(zero_copy_only=False)


def id_lists(encoded: Encoded, is_null: Array) -> pa.Array:
    if len(encoded.ids) > _MOST_TOKENS:
        raise BpeSparkError(
            f"One text has {len(encoded.ids):,} tokens, and a Spark array holds about "
            f"{_MOST_TOKENS:,}. Split the text into several rows."
        )
    offsets, ids = encoded.offsets.astype(np.int32), encoded.ids.view(np.int32)
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(ids), mask=pa.array(is_null))


def _small_batches(batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Cut batches into smaller ones, since IDs may take four times the room of their text."""
    for batch in batches:
        if batch.type not in _TEXT_TYPES:
            raise _not_text(batch.type)
        rows = batch.cast(pa.large_binary())
        lengths = pc.binary_length(rows).fill_null(0).to_numpy()
        for start, stop in runs(offsets_of(lengths), BATCH_BYTES):
            yield rows[start:stop]
