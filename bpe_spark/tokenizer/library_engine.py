"""Any other tokenizer.json, through the `tokenizers` library, 0.23 or 1.0."""

from itertools import chain, pairwise
from typing import Any

import numpy as np

from bpe_spark.arrays import I64, Array, Texts, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.io.common import without_randomness
from bpe_spark.tokenizer.options import Mode

_MAX_ID = 1 << 24


class LibraryEngine:
    name = "tokenizers"
    eos: str | None = None
    model = None

    def __init__(self, document: dict[str, Any], unsupported_reason: str) -> None:
        """`unsupported_reason` is what keeps the file off our kernel."""
        try:
            import tokenizers
        except ImportError:
            raise BpeSparkError(
                f"It has {unsupported_reason}, so it runs on the tokenizers library. "
                "Install that, on executors too: pip install 'bpe-spark[tokenizers]'."
            ) from None
        model = document["model"]
        self.kind = _kind_of(model)
        self._json = without_randomness(document)
        try:
            library: Any = tokenizers.Tokenizer.from_str(self._json.decode())
            self._is_compiled = hasattr(library, "compile")  # 1.0 and later
            self._library = library.compile() if self._is_compiled else library
        except Exception as error:  # the library raises nothing more specific
            raise ValueError(error) from error
        self._ids: dict[str, int] = self._library.get_vocab()
        highest = max(self._ids.values())
        if highest >= _MAX_ID:
            raise ValueError(f"the ID {highest} is not below {_MAX_ID:,}")
        self.tokens = [b""] * (highest + 1)
        for token, id_ in self._ids.items():
            self.tokens[id_] = token.encode()
        added = {own["content"]: own["special"] for own in document.get("added_tokens", [])}
        self.added_tokens = {text: self._ids[text] for text in added}
        self.special_tokens = {text: self._ids[text] for text in added if added[text]}
        unknown = model.get("unk_id", self._ids.get(model.get("unk_token")))
        self.unknown_id: int | None = unknown
        self._unknown_ids = [] if unknown is None else [unknown]
        self._control_ids = [id_ for id_ in self.special_tokens.values() if id_ != unknown]

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def token_name(self, id_: int) -> str:
        return self.tokens[id_].decode()

    def serialize(self) -> bytes:
        return self._json

    def tokenizer_json(self) -> bytes:
        return self._json

    def encode(self, texts: Texts, allow_special: bool, mode: Mode) -> Encoded:
        strings = [text.decode() for text in texts.to_list()]
        try:
            rows = [encoding.ids for encoding in self._encodings(strings, allow_special)]
        except Exception as error:
            raise BpeSparkError(f"The tokenizers library cannot encode a text: {error}.") from error
        offsets = offsets_of([len(row) for row in rows])
        ids = np.fromiter(chain.from_iterable(rows), np.uint32, offsets[-1])
        losses = {"unknown_tokens": int(np.isin(ids, self._unknown_ids).sum())}
        if not allow_special:  # a Unigram model finds its special tokens in ordinary text too
            losses["special_tokens_in_text"] = int(np.isin(ids, self._control_ids).sum())
        return Encoded(ids, offsets, {name: count for name, count in losses.items() if count})

    def pieces(self, text: Texts, allow_special: bool, mode: Mode) -> list[Piece]:
        """A piece for each token, as the vocabulary spells it."""
        ids = self.encode(text, allow_special, mode).ids.tolist()
        return [(self.tokens[id_], [id_]) for id_ in ids]

    def decode(self, ids: Array, offsets: I64) -> Texts:
        rows = (ids[start:end].tolist() for start, end in pairwise(offsets.tolist()))
        return Texts.of(
            self._library.decode(row, skip_special_tokens=False).encode() for row in rows
        )

    def _encodings(self, strings: list[str], allow_special: bool) -> Any:
        if self._is_compiled:
            return self._library.encode_batch(
                strings, add_special_tokens=False, encode_special_tokens=not allow_special
            )
        self._library.encode_special_tokens = not allow_special
        return self._library.encode_batch_fast(strings, add_special_tokens=False)


def _kind_of(model: dict[str, Any]) -> str:
    """By the fields, since an older file does not name its type."""
    kinds = {"merges": "bpe", "max_input_chars_per_word": "wordpiece", "unk_id": "unigram"}
    found = (kind for field, kind in kinds.items() if field in model)
    return str(model.get("type") or next(found, "wordlevel")).lower()
