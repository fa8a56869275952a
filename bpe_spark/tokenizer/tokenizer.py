"""The public tokenizer. It starts no JVM, and imports Numba only when it first encodes."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bpe_spark.arrays import I64, U32, Array, Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.tokenizer.engine import Encoded, Engine, Piece
from bpe_spark.tokenizer.flat import encode_in_groups, utf8
from bpe_spark.tokenizer.io.bos import Bos
from bpe_spark.tokenizer.io.hugging_face.chat_files import ChatFiles
from bpe_spark.tokenizer.io.origin import Origin
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.loading import deserialize_engine, load_engine
from bpe_spark.tokenizer.locks import Turns
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.options import DEFAULT, Mode, RuleOverrides
from bpe_spark.tokenizer.sentencepiece_engine import SentencePieceEngine

if TYPE_CHECKING:
    import pyarrow as pa

    from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

_PLAIN = Mode()


class Tokenizer:
    """Text to IDs and back, with no template tokens, padding or truncation.

    Text that spells a special token is ordinary text unless `allow_special` is set. Threads may
    share a tokenizer; they take turns, since they share its word cache too. For parallel work, give
    `encode_flat` its own `threads`.

    The methods that encode take these keywords:
        allow_special: Let text that spells a special token be it.
        dropout: The chance that BPE skips a merge.
        seed: Of the dropout. The same text and seed give the same IDs.
        segmentation: "shortest" gives each piece the fewest tokens that the vocabulary allows.
    """

    def __init__(
        self, engine: Engine, origin: Origin | None = None, bos: Bos | None = None
    ) -> None:
        self._engine, self.origin, self._bos = engine, origin or Origin(), bos or Bos()
        self._lock, self._engines = Turns(), [engine]  # one for each thread of `encode_flat`

    @classmethod
    def load(
        cls,
        source: PathLike | Location,
        *,
        pattern: str | None = None,
        normalize: str | Sequence[str] | None = None,
        special_tokens: Mapping[str, int] | Sequence[str] | None = None,
        storage_options: StorageOptions | None = None,
    ) -> Self:
        """Load ours or another library's tokenizer.

        Args:
            source: A model's folder, its tokenizer's file in any library's format, or a Hub name.
            pattern: A name or a regex, for the files that hold none: vocab.json and tiktoken's.
            normalize: For those files too: "nfc", "nfkc" or "lowercase", or several in order.
            special_tokens: Likewise: each with its ID, or a list of those that take the next IDs.
            storage_options: fsspec options for a remote path. The Hub gets only those under "hf".
        """
        given: dict[str, Any] = {"normalize": normalize, "special_tokens": special_tokens}
        return cls(*load_engine(source, RuleOverrides(pattern=pattern, **given), storage_options))

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(KernelEngine(model))

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        return cls._of_serialized(data, Origin())

    @classmethod
    def from_stored(cls, file: Location) -> Self:
        """As `deserialize`, with the `bos_id`, roles and templates of the files beside it."""
        return cls._of_serialized(file.read_bytes(), Origin(file))

    @classmethod
    def _of_serialized(cls, data: bytes, origin: Origin) -> Self:
        tokenizer = cls(*deserialize_engine(data, origin))
        tokenizer._serialized = bytes(data)
        return tokenizer

    def serialize(self) -> bytes:
        """Self-contained JSON that `deserialize` reads, and `load` too."""
        return self._serialized

    def tokenizer_json(self) -> bytes | None:
        """A tokenizer.json that gives the same IDs, or None if that format cannot."""
        return self._engine.tokenizer_json()

    def proto(self) -> bytes | None:
        """The SentencePiece model that it was read from."""
        if isinstance(self._engine, SentencePieceEngine):
            return self._engine.file.data
        return self.model.proto if self.model else None

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.serialize()).hexdigest()

    @property
    def engine(self) -> str:
        """What encodes: "kernel", "tokenizers" or "sentencepiece"."""
        return self._engine.name

    @property
    def kind(self) -> str:
        """As `--model` names it; on the library, "bpe", "wordpiece", "unigram" or "wordlevel"."""
        return self._engine.kind

    @property
    def model(self) -> Model | None:
        """The tokens and merges as plain data, or None on the library."""
        return self._engine.model

    @property
    def tokens(self) -> list[bytes]:
        """What `token_bytes` gives for each ID, or b"" for one that is not in use."""
        return self._engine.tokens

    @cached_property
    def token_sizes(self) -> I64:
        """The length of each of `tokens`."""
        return np.fromiter(map(len, self.tokens), np.int64)

    @cached_property
    def chat_files(self) -> ChatFiles:
        """The chat templates beside its file, and the special tokens that those know by role."""
        return ChatFiles.of(self.origin)

    @property
    def unknown_id(self) -> int | None:
        return self._engine.unknown_id

    @property
    def vocab_size(self) -> int:
        """The highest ID plus one."""
        return len(self._engine.tokens)

    @property
    def eos(self) -> str | None:
        """The end-of-document token, if the file says: ours, Tekken's and SentencePiece's do."""
        return self._engine.eos

    @property
    def bos_id(self) -> int | None:
        """The ID that the model's own files put before each text. `encode` does not add it.

        Raises:
            BpeSparkError: If they put several tokens there, or one that the tokenizer lacks.
        """
        return self._bos.id

    @property
    def leading_tokens(self) -> list[tuple[str, int]]:
        """The name and ID of all that they put there, for an export to say the same."""
        return [(self.token_name(id_), id_) for id_ in self._bos.ids]

    @property
    def special_tokens(self) -> dict[str, int]:
        return dict(self._engine.special_tokens)

    @property
    def added_tokens(self) -> dict[str, int]:
        """All that are found before a text is cut into words: the special ones, and any others."""
        return dict(self._engine.added_tokens)

    def token_id(self, token: str) -> int | None:
        """The ID of the token with this text, or this name in the vocabulary."""
        return self._engine.token_id(token)

    def token_bytes(self, id: int) -> bytes:
        """The token's text, without the marks of a word's start or end."""
        return self._engine.tokens[int(self._checked([id])[0])]

    def token_name(self, id: int) -> str:
        """The vocabulary's spelling: `Ġthe`, `▁the`, `##ing`, `est</w>`."""
        return self._engine.token_name(int(self._checked([id])[0]))

    def encode(
        self,
        text: str,
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> list[int]:
        mode = self._mode(dropout, seed, segmentation)
        ids: list[int] = self._encode(Texts.of([utf8(text)]), allow_special, mode).ids.tolist()
        return ids

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> list[list[int]]:
        ids, offsets = self.encode_flat(
            texts,
            allow_special=allow_special,
            dropout=dropout,
            seed=seed,
            segmentation=segmentation,
        )
        return [ids[start:end].tolist() for start, end in pairwise(offsets.tolist())]

    def encode_flat(
        self,
        texts: "Iterable[str] | pa.Array | pa.ChunkedArray",
        *,
        threads: int = 1,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> tuple[U32, I64]:
        """All IDs end to end, and offsets: text i is `ids[offsets[i] : offsets[i + 1]]`.

        Args:
            texts: Strings, or an Arrow column of them, in which a null has no tokens.
            threads: How many encode at once. Each keeps a word cache, of up to 128 MiB.
        """
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise BpeSparkError(f"threads cannot be {threads!r}. Give a whole number, at least 1.")
        mode = self._mode(dropout, seed, segmentation)
        with self._lock:
            while len(self._engines) < threads and isinstance(self._engine, KernelEngine):
                self._engines.append(self._engine.twin())
            encoders = [
                partial(engine.encode, allow_special=allow_special, mode=mode)
                for engine in self._engines[:threads]
            ]
            return encode_in_groups(texts, encoders)

    def encode_texts(
        self,
        texts: Texts,
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
        markup: Ranges | None = None,
    ) -> Encoded:
        """Encode valid UTF-8, with no Python object per token. Special tokens count in `markup`."""
        mode = self._mode(dropout, seed, segmentation)
        if allow_special or markup is None:
            return self._encode(texts, allow_special, mode)
        from bpe_spark.tokenizer.markup import encode_marked

        with self._lock:
            return encode_marked(self._engine, self._special_finder, texts, markup, mode)

    def count_spelling_special(self, texts: Texts) -> int:
        """How many of the texts spell a special token."""
        return self._special_finder.count_holders(texts)

    def pieces(
        self,
        text: str,
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> list[Piece]:
        """Each piece that the text is cut into, with its IDs."""
        mode = self._mode(dropout, seed, segmentation)
        with self._lock:
            return self._engine.pieces(Texts.of([utf8(text)]), allow_special, mode)

    def decode(self, ids: Sequence[int] | Array) -> str:
        """IDs that start or end inside a character give U+FFFD there."""
        return self.decode_bytes(ids).decode(errors="replace")

    def decode_bytes(self, ids: Sequence[int] | Array) -> bytes:
        return self.decode_texts(ids, np.array([0, len(ids)])).to_list()[0]

    def decode_texts(self, ids: Sequence[int] | Array, offsets: I64) -> Texts:
        """Text i of the result is the decoding of `ids[offsets[i] : offsets[i + 1]]`."""
        used = self._checked(ids[offsets[0] : offsets[-1]])
        return self._engine.decode(used, offsets - offsets[0])

    def __reduce__(self) -> tuple[Any, ...]:
        state: dict[str, Any] = {"_bos": self._bos}
        with suppress(BpeSparkError):  # only conversations need them
            state["chat_files"] = self.chat_files
        return self.deserialize, (self.serialize(),), state

    def __repr__(self) -> str:
        return f"Tokenizer(vocab_size={self.vocab_size}, engine={self.engine!r})"

    @cached_property
    def _serialized(self) -> bytes:
        return self._engine.serialize()

    @cached_property
    def _special_finder(self) -> "AddedTokenFinder":
        from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

        known = {token.id: token for token in self.model.added_tokens} if self.model else {}
        special = self.special_tokens.items()
        return AddedTokenFinder([known.get(n) or AddedToken(n, text) for text, n in special])

    @cached_property
    def _is_used(self) -> Array:
        if self.model and self.model.traits.marks_end:  # no gaps, but a bare `</w>` has no text
            return np.ones(self.vocab_size, bool)
        return np.fromiter(map(bool, self._engine.tokens), bool)

    def _mode(self, dropout: float, seed: int, segmentation: str) -> Mode:
        if not dropout and not seed and segmentation == DEFAULT:  # checks would slow a short text
            return _PLAIN
        mode = Mode(dropout=dropout, seed=seed, segmentation=segmentation)
        mode.check(self.kind, self.engine)
        return mode

    def _encode(self, texts: Texts, allow_special: bool, mode: Mode) -> Encoded:
        with self._lock:
            return self._engine.encode(texts, allow_special, mode)

    def _checked(self, ids: Sequence[int] | Array) -> Array:
        array = np.asarray(ids) if len(ids) else np.empty(0, np.int64)
        if array.ndim != 1 or array.dtype.kind not in "iu":
            raise BpeSparkError("Token IDs must be a flat sequence of integers.")
        known = (array >= 0) & (array < self.vocab_size)
        if known.all():
            known = self._is_used[array]
        if not known.all():
            raise BpeSparkError(
                f"This tokenizer has no token with the ID {array[known.argmin()]}. "
                "Decode with the tokenizer that encoded."
            )
        return array
