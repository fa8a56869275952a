"""The engines for files that our kernel cannot run exactly: `tokenizers` and `sentencepiece`."""

from collections import Counter
from functools import cached_property
from itertools import chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bpe_spark.arrays import I64, Array, Texts, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.engine import Encoded, Piece, Spans
from bpe_spark.tokenizer.io.common import without_randomness
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.io.sentencepiece.reading import ModelProto
from bpe_spark.tokenizer.options import Mode

if TYPE_CHECKING:
    from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

_MAX_ID = 1 << 24


class LibraryEngine:
    """Runs a tokenizer.json on the `tokenizers` library, 0.23 or 1.0."""

    name = "tokenizers"
    eos: str | None = None
    model = None

    def __init__(self, document: dict[str, Any], unsupported_reason: str) -> None:
        """Load the file. `unsupported_reason` says why our kernel cannot run it."""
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
        is_special = {
            entry["content"]: entry["special"] for entry in document.get("added_tokens", [])
        }
        self.added_tokens = {text: self._ids[text] for text in is_special}
        self.special_tokens = {text: self._ids[text] for text in is_special if is_special[text]}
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
        """Return each token as a piece, spelled as in the vocabulary."""
        ids = self.encode(text, allow_special, mode).ids.tolist()
        return [(self.tokens[id_], [id_]) for id_ in ids]

    def offsets(self, text: str, allow_special: bool, mode: Mode) -> tuple[list[int], Spans]:
        (encoding,) = self._encodings([text], allow_special, with_offsets=True)
        return list(map(int, encoding.ids)), [(int(a), int(b)) for a, b in encoding.offsets]

    def decode(self, ids: Array, offsets: I64) -> Texts:
        rows = (ids[start:end].tolist() for start, end in pairwise(offsets.tolist()))
        return Texts.of(
            self._library.decode(row, skip_special_tokens=False).encode() for row in rows
        )

    def _encodings(
        self, strings: list[str], allow_special: bool, with_offsets: bool = False
    ) -> Any:
        if self._is_compiled:
            return self._library.encode_batch(
                strings, add_special_tokens=False, encode_special_tokens=not allow_special
            )
        self._library.encode_special_tokens = not allow_special
        encode = self._library.encode_batch if with_offsets else self._library.encode_batch_fast
        return encode(strings, add_special_tokens=False)


def _kind_of(model: dict[str, Any]) -> str:
    """Return the model's kind. An older file names no type, so its fields decide."""
    kinds = {"merges": "bpe", "max_input_chars_per_word": "wordpiece", "unk_id": "unigram"}
    implied = (kind for field, kind in kinds.items() if field in model)
    return str(model.get("type") or next(implied, "wordlevel")).lower()


class SentencePieceEngine:
    """Runs a `.model` on the `sentencepiece` library: a Unigram, or one that normalizes."""

    name = "sentencepiece"
    model = None

    def __init__(self, file: ModelProto, unsupported_reason: str) -> None:
        """Load the file. `unsupported_reason` says why our kernel cannot run it."""
        try:
            import sentencepiece
        except ImportError:
            raise BpeSparkError(
                f"It has {unsupported_reason}, so it runs on the sentencepiece library. "
                "Install that, on executors too: pip install 'bpe-spark[sentencepiece]'."
            ) from None
        try:
            self._library: Any = sentencepiece.SentencePieceProcessor(model_proto=file.data)
        except RuntimeError as error:
            raise ValueError(error) from error
        self.file, self.kind, self.eos = file, "bpe" if file.is_bpe else "unigram", file.eos
        self.unknown_id: int | None = file.unknown_id
        self.added_tokens = {token.content: token.id for token in file.added_tokens}
        self.special_tokens = {
            token.content: token.id for token in file.added_tokens if token.special
        }
        self._added = {token.id: token.content for token in file.added_tokens}
        self._names = dict(enumerate(name for name, _, _ in file.pieces)) | self._added
        self._ids = {name: id_ for id_, name in self._names.items()}
        names = map(self._names.get, range(max(self._names) + 1))
        self.tokens = [(name or "").replace("▁", " ").encode() for name in names]
        for name, id_ in file.ids(proto.BYTE).items():
            self.tokens[id_] = bytes.fromhex(name[3:5])

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def token_name(self, id_: int) -> str:
        return self._names[id_]

    def serialize(self) -> bytes:
        return self.file.stored

    def tokenizer_json(self) -> None:
        return None

    def encode(self, texts: Texts, allow_special: bool, mode: Mode) -> Encoded:
        cut = self._finder.cut(texts, allow_special)
        rows = self._library.encode((cut.parts if cut else texts).to_list(), num_threads=1)
        offsets = offsets_of([len(row) for row in rows])
        ids = np.fromiter(chain.from_iterable(rows), np.uint32, offsets[-1])
        losses = Counter(unknown_tokens=int(np.count_nonzero(ids == self.unknown_id)))
        losses["dropped_bytes"] = cut.stripped_bytes if cut else 0
        encoded = Encoded(ids, offsets, dict(+losses))
        return cut.rejoin(encoded) if cut else encoded

    def pieces(self, text: Texts, allow_special: bool, mode: Mode) -> list[Piece]:
        ids = self.encode(text, allow_special, mode).ids.tolist()
        return [(self.tokens[id_], [id_]) for id_ in ids]

    def offsets(self, text: str, allow_special: bool, mode: Mode) -> tuple[list[int], Spans]:
        raise BpeSparkError(
            "A tokenizer that runs on the sentencepiece library gives no offsets. "
            "Load the model's tokenizer.json."
        )

    def decode(self, ids: Array, offsets: I64) -> Texts:
        return Texts.of(
            self._decode(ids[start:end].tolist()) for start, end in pairwise(offsets.tolist())
        )

    def _decode(self, ids: list[int]) -> bytes:
        """Decode added tokens here and the rest in the library, which would leave them out."""
        return "".join(
            "".join(map(self._added.__getitem__, run)) if is_added else self._library.decode([*run])
            for is_added, run in groupby(ids, self._added.__contains__)
        ).encode()

    @cached_property
    def _finder(self) -> "AddedTokenFinder":
        from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

        return AddedTokenFinder(self.file.added_tokens)
