"""A `.model` that only the `sentencepiece` library runs right: Unigram, or one that normalizes."""

from collections import Counter
from functools import cached_property
from itertools import chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bpe_spark.arrays import I64, Array, Texts, offsets_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.engine import Encoded, Piece
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.io.sentencepiece.reading import ModelProto
from bpe_spark.tokenizer.options import Mode

if TYPE_CHECKING:
    from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder


class SentencePieceEngine:
    name = "sentencepiece"
    model = None

    def __init__(self, file: ModelProto, unsupported_reason: str) -> None:
        """`unsupported_reason` is what keeps the file off our kernel."""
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
        self.special_tokens = {t.content: t.id for t in file.added_tokens if t.special}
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

    def decode(self, ids: Array, offsets: I64) -> Texts:
        return Texts.of(self._decode(ids[a:b].tolist()) for a, b in pairwise(offsets.tolist()))

    def _decode(self, ids: list[int]) -> bytes:
        """The library would leave the special tokens out."""
        return "".join(
            "".join(map(self._added.__getitem__, run)) if is_added else self._library.decode([*run])
            for is_added, run in groupby(ids, self._added.__contains__)
        ).encode()

    @cached_property
    def _finder(self) -> "AddedTokenFinder":
        from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

        return AddedTokenFinder(self.file.added_tokens)
