"""Send a tokenizer to the tasks, and load it once in each Python worker."""

import gc
from typing import Any, NamedTuple

from bpe_spark.arrays import release_free_memory
from bpe_spark.tokenizer.tokenizer import Tokenizer

# A Python worker outlives its task, and so does the word cache of the tokenizer kept here.
_tokenizers: dict[str, Tokenizer] = {}


class SharedTokenizer(NamedTuple):
    sha256: str
    serialized: Any  # as the runner shares it

    def get(self) -> Tokenizer:
        if self.sha256 not in _tokenizers:
            _tokenizers.clear()
            gc.collect()  # and let go of what the stage before left in this worker
            release_free_memory()
            _tokenizers[self.sha256] = Tokenizer.deserialize(self.serialized.value)
        return _tokenizers[self.sha256]
