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
from bpe_spark.tokenizer.engine import Encoded, Engine, Piece, Spans
from bpe_spark.tokenizer.flat import encode_in_groups, utf8
from bpe_spark.tokenizer.io.bos import Bos
from bpe_spark.tokenizer.io.hugging_face.model_setup import ChatFiles
from bpe_spark.tokenizer.io.origin import Origin
from bpe_spark.tokenizer.kernel_engine import KernelEngine
from bpe_spark.tokenizer.library_engines import SentencePieceEngine
from bpe_spark.tokenizer.loading import deserialize_engine, load_engine
from bpe_spark.tokenizer.locks import ForkSafeLock
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.tokenizer.offsets import spans_if_spelled
from bpe_spark.tokenizer.options import DEFAULT, Mode, RuleOverrides
from bpe_spark.tokenizer.stream import DecodeStream

if TYPE_CHECKING:
    import pyarrow as pa

    from bpe_spark.tokenizer.encoder.added_tokens import AddedTokenFinder

Ids = Sequence[int] | Array
_FEW_TEXTS = 32  # these are encoded one by one sooner than a batch's arrays are made
_PLAIN = Mode()


class Tokenizer:
    """Turns text into IDs and back, with no template tokens, padding or truncation.

    Text that spells a special token is ordinary text unless `allow_special` is set. Threads may
    share a tokenizer; they take turns, since they share its word cache too. For parallel work, pass
    `threads` to `encode_flat`.

    The methods that encode take these keywords:
        allow_special: Encode text that spells a special token as that token.
        dropout: The chance that BPE skips a merge.
        seed: The dropout's seed. The same text and seed give the same IDs.
        segmentation: "shortest" gives each piece the fewest tokens that the vocabulary allows.
    """

    def __init__(
        self, engine: Engine, origin: Origin | None = None, bos: Bos | None = None
    ) -> None:
        self._engine, self.origin, self._bos = engine, origin or Origin(), bos or Bos()
        self._kernel = engine if isinstance(engine, KernelEngine) else None
        self._lock = ForkSafeLock()
        self._engines = [engine]  # one for each thread of `encode_flat`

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
        """Load a tokenizer that bpe-spark or another library wrote.

        Args:
            source: A model's folder, its tokenizer's file in any library's format, or a Hub name.
            pattern: A name or a regex, for the files that hold none: vocab.json and tiktoken's.
            normalize: For those files too: "nfc", "nfkc" or "lowercase", or several in order.
            special_tokens: Likewise: each with its ID, or a list of those that take the next IDs.
            storage_options: fsspec options for a remote path. The Hub gets only those under "hf".
        """
        rules: dict[str, Any] = {"normalize": normalize, "special_tokens": special_tokens}
        return cls(*load_engine(source, RuleOverrides(pattern=pattern, **rules), storage_options))

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(KernelEngine(model))

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        return cls._of_serialized(data, Origin())

    @classmethod
    def from_stored(cls, file: Location) -> Self:
        """Read a file that `serialize` wrote, with the `bos_id`, roles and templates beside it."""
        return cls._of_serialized(file.read_bytes(), Origin(file))

    @classmethod
    def _of_serialized(cls, data: bytes, origin: Origin) -> Self:
        tokenizer = cls(*deserialize_engine(data, origin))
        tokenizer._serialized = bytes(data)
        return tokenizer

    def serialize(self) -> bytes:
        """Return self-contained JSON that `deserialize` and `load` can read."""
        return self._serialized

    def tokenizer_json(self) -> bytes | None:
        """Return a tokenizer.json that gives the same IDs, or None if that format cannot."""
        return self._engine.tokenizer_json()

    def proto(self) -> bytes | None:
        """Return the SentencePiece `.model` that the tokenizer was read from, if any."""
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
        """The model's kind, as `--model` names it.

        On a library it is "bpe", "wordpiece", "unigram" or "wordlevel".
        """
        return self._engine.kind

    @property
    def model(self) -> Model | None:
        """The tokens and merges as plain data, or None if a library does the encoding."""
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
        """The chat templates beside the tokenizer's file, and its special tokens by role."""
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
        """The name and ID of each token that the model's files put before a text."""
        return [(self.token_name(id_), id_) for id_ in self._bos.ids]

    @property
    def special_tokens(self) -> dict[str, int]:
        return dict(self._engine.special_tokens)

    @property
    def added_tokens(self) -> dict[str, int]:
        """The tokens that are found before a text is cut into words, special or not."""
        return dict(self._engine.added_tokens)

    def token_id(self, token: str) -> int | None:
        """Return the ID of the token with this text, or with this name in the vocabulary."""
        return self._engine.token_id(token)

    def token_bytes(self, id: int) -> bytes:
        """Return the token's text, without the marks of a word's start or end."""
        return self._engine.tokens[int(self._checked([id])[0])]

    def token_name(self, id: int) -> str:
        """Return the token's spelling in the vocabulary: `Ġthe`, `▁the`, `##ing`, `est</w>`."""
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
        if self._kernel and not dropout and not seed and segmentation == DEFAULT:
            with self._lock.lock:  # held too briefly to keep a fork waiting
                if (quick := self._kernel.short_texts.encode(text, allow_special)) is not None:
                    return quick
        mode = self._mode(dropout, seed, segmentation)
        ids: list[int] = self._encode(Texts.of([utf8(text)]), allow_special, mode).ids.tolist()
        return ids

    def encode_with_offsets(
        self,
        text: str,
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> tuple[list[int], Spans]:
        """Return the IDs, and for each a `(start, end)` such that `text[start:end]` gave it."""
        mode = self._mode(dropout, seed, segmentation)
        utf8(text)
        if self._kernel and mode is _PLAIN:
            ids = self.encode(text, allow_special=allow_special)
            if (spans := spans_if_spelled(self._kernel.model, text, ids)) is not None:
                return ids, spans
        with self._lock:
            return self._engine.offsets(text, allow_special, mode)

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> list[list[int]]:
        mode: dict[str, Any] = {"dropout": dropout, "seed": seed, "segmentation": segmentation}
        if type(texts) is list and 0 < len(texts) < _FEW_TEXTS:
            return [self.encode(text, allow_special=allow_special, **mode) for text in texts]
        ids, offsets = self.encode_flat(texts, allow_special=allow_special, **mode)
        numbers, bounds = self._numbers, pairwise(offsets.tolist())
        return [numbers.take(ids[start:end]).tolist() for start, end in bounds]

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
        """Return all IDs end to end, and offsets: text i is `ids[offsets[i] : offsets[i + 1]]`.

        Args:
            texts: Strings, or an Arrow column of them, in which a null has no tokens.
            threads: How many encode at once. Each keeps a word cache, of up to 128 MiB.
        """
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise BpeSparkError(f"threads cannot be {threads!r}. Give a whole number, at least 1.")
        mode = self._mode(dropout, seed, segmentation)
        with self._lock:
            while len(self._engines) < threads and self._kernel:
                self._engines.append(self._kernel.thread_copy())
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
        """Encode a batch of valid UTF-8, with no Python object per token.

        Special tokens are recognized inside the `markup` ranges, even without `allow_special`.
        """
        mode = self._mode(dropout, seed, segmentation)
        if allow_special or markup is None:
            return self._encode(texts, allow_special, mode)
        from bpe_spark.tokenizer.markup import encode_marked

        with self._lock:
            return encode_marked(self._engine, self._special_finder, texts, markup, mode)

    def count_spelling_special(self, texts: Texts) -> int:
        """Count the texts that spell a special token."""
        return self._special_finder.count_texts_with_tokens(texts)

    def pieces(
        self,
        text: str,
        *,
        allow_special: bool = False,
        dropout: float = 0.0,
        seed: int = 0,
        segmentation: str = DEFAULT,
    ) -> list[Piece]:
        """Return each piece that the text is cut into, with its IDs."""
        mode = self._mode(dropout, seed, segmentation)
        with self._lock:
            return self._engine.pieces(Texts.of([utf8(text)]), allow_special, mode)

    def decode(self, ids: Ids, *, skip_special_tokens: bool = False) -> str:
        """Return the text of the IDs, with U+FFFD where they start or end inside a character."""
        return str(self._decode(ids, skip_special_tokens), "utf-8", "replace")

    def decode_bytes(self, ids: Ids, *, skip_special_tokens: bool = False) -> bytes:
        return bytes(self._decode(ids, skip_special_tokens))

    def decode_stream(self, *, skip_special_tokens: bool = False) -> DecodeStream:
        """Return a decoder that takes one ID at a time, as a model generates them."""
        decode_bytes = partial(self.decode_bytes, skip_special_tokens=skip_special_tokens)
        return DecodeStream(decode_bytes, is_exact=self._kernel is not None)

    def decode_texts(self, ids: Ids, offsets: I64) -> Texts:
        """Decode a batch: text i comes from `ids[offsets[i] : offsets[i + 1]]`."""
        ids = _as_array(ids[offsets[0] : offsets[-1]])
        texts = self._engine.decode(
            ids if self._kernel else self._checked(ids), offsets - offsets[0]
        )
        if texts is None:
            self._checked(ids)
        assert texts is not None
        return texts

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
        return AddedTokenFinder([known.get(id_) or AddedToken(id_, text) for text, id_ in special])

    @cached_property
    def _numbers(self) -> Array:
        """A Python int for each ID. Lists that share them take half the time and far less room."""
        return np.arange(self.vocab_size).astype(object)

    @cached_property
    def _is_used(self) -> Array:
        if self.model and self.model.traits.marks_end:  # no gaps, but a bare `</w>` has no text
            return np.ones(self.vocab_size, bool)
        return np.fromiter(map(bool, self._engine.tokens), bool)

    @cached_property
    def _is_special(self) -> Array:
        is_special = np.zeros(self.vocab_size, bool)
        is_special[list(self._engine.special_tokens.values())] = True
        return is_special

    def _mode(self, dropout: float, seed: int, segmentation: str) -> Mode:
        if not dropout and not seed and segmentation == DEFAULT:  # checks would slow a short text
            return _PLAIN
        mode = Mode(dropout=dropout, seed=seed, segmentation=segmentation)
        mode.check(self.kind, self.engine)
        return mode

    def _encode(self, texts: Texts, allow_special: bool, mode: Mode) -> Encoded:
        with self._lock:
            return self._engine.encode(texts, allow_special, mode)

    def _decode(self, ids: Ids, skip_special_tokens: bool) -> bytes | memoryview:
        if skip_special_tokens:
            ids = self._checked(ids)
            ids = ids[~self._is_special[ids]]
        if self._kernel and (data := self._kernel.decoder.decode(ids)) is not None:
            return data
        return self.decode_texts(ids, np.array([0, len(ids)])).to_list()[0]

    def _checked(self, ids: Ids) -> Array:
        """Return the IDs as an array, and refuse any that is not a token's."""
        array = _as_array(ids)
        known = (array >= 0) & (array < self.vocab_size)
        if known.all():
            known = self._is_used[array]
        if not known.all():
            raise BpeSparkError(
                f"This tokenizer has no token with the ID {array[known.argmin()]}. "
                "Decode with the tokenizer that encoded."
            )
        return array


def _as_array(ids: Ids) -> Array:
    with suppress(ValueError):  # of a ragged list
        array = np.asarray(ids) if len(ids) else np.empty(0, np.int64)
        if array.ndim == 1 and array.dtype.kind in "iu":
            return array
    raise BpeSparkError("Token IDs must be a flat sequence of integers.")
