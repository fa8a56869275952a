"""Turn a model's IDs back into bytes: in Python for a few, and in a kernel for many."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, Texts
from bpe_spark.tokenizer.models.kinds import NEVER
from bpe_spark.tokenizer.models.subword import ENDS_WORD, STARTS_WORD, Model

_FEW_IDS = 64  # Python joins these sooner than a kernel can be called
_IDS_BEFORE_KERNEL = 1 << 21  # and this many, in all, sooner than Numba can be imported


class Decoder:
    """Decodes one model's IDs. Each method returns None if it meets an ID that has no token."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._edges = None if model.word_edges is None else model.word_edges.tolist()
        self._drops_first_space = model.prefix != NEVER and not model.traits.of_bytes
        tokens = model.decoded_tokens
        self._tokens: list[Any] = tokens if self._edges else [token or None for token in tokens]
        self._ids_so_far = 0

    def join(self, ids: Sequence[int]) -> bytes | None:
        """Decode one text in plain Python. A space goes between words if the tokens hold none."""
        tokens, edges = self._tokens, self._edges
        try:
            parts = [tokens[id_] for id_ in ids if id_ >= 0]
            if len(parts) < len(ids):
                return None
            if edges:
                for index, (before, after) in enumerate(pairwise(ids)):
                    if edges[before] & ENDS_WORD or edges[after] & STARTS_WORD:
                        parts[index] += b" "
            text = b"".join(parts)
        except (IndexError, TypeError, ValueError):
            return None
        return text.removeprefix(b" ") if self._drops_first_space else text

    def decode(self, ids: Sequence[int] | Array) -> bytes | memoryview | None:
        """Decode one text. Also return None unless the IDs are a list or an array of integers."""
        if type(ids) is list:
            if len(ids) < _FEW_IDS or not self._is_worth_kernel(len(ids)):
                return self.join(ids)
            ids = self._kernels.list_as_array(ids)
        if not isinstance(ids, np.ndarray) or ids.ndim != 1 or ids.dtype.kind not in "iu":
            return None
        if len(ids) < _FEW_IDS:
            return self.join(ids.tolist())
        texts = self.decode_texts(ids, np.array([0, len(ids)]))
        return None if texts is None else texts.data.data[: texts.nbytes]

    def decode_texts(self, ids: Array, offsets: I64) -> Texts | None:
        """Decode text i from `ids[offsets[i] : offsets[i + 1]]`."""
        if self._is_worth_kernel(len(ids)):
            ids = np.ascontiguousarray(ids, ids.dtype.newbyteorder("="))
            texts: Texts | None = self._kernels.join_texts(self._spellings, ids, offsets)
            return texts
        rows = [self.join(ids[start:end].tolist()) for start, end in pairwise(offsets.tolist())]
        return None if None in rows else Texts.of(row or b"" for row in rows)

    def _is_worth_kernel(self, count: int) -> bool:
        self._ids_so_far += count
        return self._ids_so_far > _IDS_BEFORE_KERNEL

    @cached_property
    def _kernels(self) -> ModuleType:
        from bpe_spark.tokenizer import decoder_kernels

        return decoder_kernels

    @cached_property
    def _spellings(self) -> Any:
        tokens, edges = self._model.decoded_tokens, self._model.word_edges
        return self._kernels.spellings_of(tokens, edges, self._drops_first_space)
