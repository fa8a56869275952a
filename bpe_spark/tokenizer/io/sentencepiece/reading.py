"""Read a `.model`, or our model file with one inside."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.io import native
from bpe_spark.tokenizer.io.common import TokenizerFile, first_unsupported_reason
from bpe_spark.tokenizer.io.origin import JSON_FILE, Origin, read_added_token
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.io.sentencepiece.proto import Fields
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.kinds import ALWAYS, NEVER
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel, first_byte_id

# A list of pieces, whose first has a text and a score.
_START = re.compile(rb"\n[\x02-\x7f]\n[\x01-\x7f].{1,127}?[\x15\x18]", re.DOTALL)
_RENUMBERING_CLASSES = re.compile(
    r"(?i)xlm-?roberta|camembert|mbart|plbart|nllb|xglm|m2m_?100|seamless_?m4t|marian|pegasus"
)


@dataclass(frozen=True)
class ModelProto:
    """A SentencePiece `.model`, parsed as it is needed, and the tokens that a config adds."""

    data: bytes
    config_tokens: tuple[AddedToken, ...]  # those that a config adds after the last piece

    @classmethod
    def of_stored(cls, document: dict[str, Any]) -> Self:
        """Read what `stored` wrote."""
        config_tokens = tuple(map(read_added_token, document["added_tokens"]))
        return cls(b64decode(document["proto"], validate=True), config_tokens)

    @cached_property
    def fields(self) -> Fields:
        fields = Fields(self.data)
        if not fields.all("normalizer_spec"):  # it comes last
            raise ValueError("it is cut short")
        return fields

    @cached_property
    def trainer(self) -> Fields:
        return Fields(self.fields.get("trainer_spec", b""))

    @cached_property
    def pieces(self) -> list[tuple[str, float, int]]:
        """Each ID's name, score and type."""
        return [
            (row.get("piece", b"").decode(), row.get("score", 0.0), row.get("type", proto.NORMAL))
            for row in map(Fields, self.fields.all("pieces"))
        ]

    def ids(self, *types: int) -> dict[str, int]:
        """Return the ID of each piece of these types, by name."""
        return {name: id_ for id_, (name, _, type_) in enumerate(self.pieces) if type_ in types}

    @property
    def is_bpe(self) -> bool:
        return bool(self.trainer.get("model_type", proto.UNIGRAM) == proto.BPE)

    @property
    def unknown_id(self) -> int:
        return max(self.ids(proto.UNKNOWN).values())

    @property
    def bos(self) -> str | None:
        id_ = self.trainer.get("bos_id", 1)
        return next((name for name, n in self.ids(proto.CONTROL).items() if n == id_), None)

    @property
    def eos(self) -> str | None:
        name = self.trainer.get("eos_piece", b"</s>").decode()
        return name if name in self.ids(proto.CONTROL) else None

    @property
    def added_tokens(self) -> tuple[AddedToken, ...]:
        """The tokens that we cut out of a text first: the special pieces, and the config's."""
        special = self.ids(proto.UNKNOWN, proto.CONTROL)
        tokens = (*(AddedToken(id_, name) for name, id_ in special.items()), *self.config_tokens)
        return tuple({token.id: token for token in tokens}.values())

    @property
    def stored(self) -> bytes:
        """Our model file, with the `.model` inside it in base64."""
        header = {"format": native.FORMAT, "version": 2, "model": native.SENTENCEPIECE}
        body = {"added_tokens": self.config_tokens, "proto": b64encode(self.data).decode()}
        return orjson.dumps(header | body)


class NeedsSentencePieceError(Exception):
    """Our kernel would not give this `.model`'s exact IDs. The message names the feature."""

    def __init__(self, model: ModelProto, unsupported_reason: str) -> None:
        super().__init__(unsupported_reason)
        self.model = model


def read(file: TokenizerFile) -> SpaceBpeModel | None:
    if native.kind_of(file) == native.SENTENCEPIECE:
        return for_the_kernel(ModelProto.of_stored(file.json))
    if not _START.match(file.data):
        return None
    names = [name for name, _, _ in ModelProto(file.data, ()).pieces]
    if reason := _other_numbering(names, file.origin):
        raise BpeSparkError(
            f"The files beside it number its tokens otherwise: {reason}. For the IDs of "
            f"transformers, name the model's {JSON_FILE}. For those of sentencepiece, copy this "
            "file to a folder of its own."
        )
    config_tokens = tuple(token for token in file.origin.added_tokens if token.id >= len(names))
    return for_the_kernel(ModelProto(file.data, config_tokens))


def _other_numbering(names: list[str], origin: Origin) -> str | None:
    """Say how the files beside a `.model` number its tokens differently, if they do."""
    if _RENUMBERING_CLASSES.match(origin.tokenizer_class or ""):
        return "its class in transformers shifts them"
    ids = {name: id_ for id_, name in enumerate(names)}
    moved = (
        entry
        for entry in origin.json(JSON_FILE).get("added_tokens", ())
        if ids.get(entry["content"], entry["id"]) != entry["id"]
    )
    for entry in (*origin.listed_tokens, *moved):
        if entry["id"] < len(names) and names[entry["id"]] != entry["content"]:
            return f"{entry['id']} is {entry['content']!r} there and {names[entry['id']]!r} here"
    return None


def declared_bos(file: TokenizerFile) -> str | None:
    """Return the token that a `.model` declares to start each text. None for any other file."""
    if native.kind_of(file) == native.SENTENCEPIECE:
        return ModelProto.of_stored(file.json).bos
    return ModelProto(file.data, ()).bos if _START.match(file.data) else None


def for_the_kernel(model: ModelProto) -> SpaceBpeModel:
    """Convert a `.model` to a model for our kernel, or raise NeedsSentencePieceError.

    The library joins the neighbours that make the best score, so each cut of a token is a merge.
    """
    ids, normalizer = model.ids(proto.NORMAL), Fields(model.fields.get("normalizer_spec", b""))
    user_defined = model.ids(proto.USER_DEFINED)
    first_byte = first_byte_id(model.ids(proto.BYTE))
    if reason := first_unsupported_reason(
        {
            "a model other than BPE": not model.is_bpe,
            "a normalizer": normalizer.get("precompiled_charsmap", b"")
            or Fields(model.fields.get("denormalizer_spec", b"")).get("precompiled_charsmap", b""),
            "rules of its own for spaces": normalizer.get("remove_extra_whitespaces", True)
            or not normalizer.get("escape_whitespaces", True)
            or model.trainer.get("treat_whitespace_as_suffix", False),
            "no byte fallback": first_byte is None or not model.trainer.get("byte_fallback", False),
            "pieces that its characters do not lead to": model.ids(proto.UNUSED)
            or "▁" not in ids
            or {*"".join(ids)} - ids.keys() - user_defined.keys()
            or any(" " in name for name in (*ids, *user_defined))
            or any(len(name) == 1 for name in model.ids(proto.CONTROL, proto.UNKNOWN)),
        }
    ):
        raise NeedsSentencePieceError(model, str(reason))
    merges: list[tuple[int, int]] = []
    ranks: list[int] = []
    rank_by_score: dict[float, int] = {}
    for name, score, _ in sorted(
        map(model.pieces.__getitem__, ids.values()), key=lambda piece: -piece[1]
    ):
        for cut in range(1, len(name)):
            if name[:cut] in ids and name[cut:] in ids:
                ranks.append(rank_by_score.setdefault(score, len(merges)))
                merges.append((ids[name[:cut]], ids[name[cut:]]))
    user_tokens = (
        AddedToken(id_, name, special=False, normalized=True) for name, id_ in user_defined.items()
    )
    return SpaceBpeModel(
        pieces=tuple(name for name, _, _ in model.pieces),
        ordinary=frozenset(ids.values()),
        merges=tuple(merges),
        ranks=tuple(ranks),
        added_tokens=(*model.added_tokens, *user_tokens),
        first_byte_id=first_byte or 0,
        unknown_id=model.unknown_id,
        prefix=ALWAYS if normalizer.get("add_dummy_prefix", True) else NEVER,
        stored=model.stored,
        proto=model.data,
        eos=model.eos,
    )
