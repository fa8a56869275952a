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
    data: bytes
    beyond: tuple[AddedToken, ...]  # what a config adds past its IDs

    @classmethod
    def of_stored(cls, document: dict[str, Any]) -> Self:
        beyond = tuple(map(read_added_token, document["added_tokens"]))
        return cls(b64decode(document["proto"], validate=True), beyond)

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
        """Those that are cut out of the text before the library would see it."""
        special = self.ids(proto.UNKNOWN, proto.CONTROL)
        tokens = (*(AddedToken(id_, name) for name, id_ in special.items()), *self.beyond)
        return tuple({token.id: token for token in tokens}.values())

    @property
    def stored(self) -> bytes:
        header = {"format": native.FORMAT, "version": 2, "model": native.SENTENCEPIECE}
        body = {"added_tokens": self.beyond, "proto": b64encode(self.data).decode()}
        return orjson.dumps(header | body)


class NeedsSentencePieceError(Exception):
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
    beyond = tuple(token for token in file.origin.added_tokens if token.id >= len(names))
    return for_the_kernel(ModelProto(file.data, beyond))


def _other_numbering(names: list[str], origin: Origin) -> str | None:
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
    """The token that a `.model` was trained to have before each text. None for any other file."""
    if native.kind_of(file) == native.SENTENCEPIECE:
        return ModelProto.of_stored(file.json).bos
    return ModelProto(file.data, ()).bos if _START.match(file.data) else None


def for_the_kernel(model: ModelProto) -> SpaceBpeModel:
    """The library joins the neighbours that make the best score: each cut of a token is a merge."""
    ids, normalizer = model.ids(proto.NORMAL), Fields(model.fields.get("normalizer_spec", b""))
    custom = model.ids(proto.USER_DEFINED)
    first_byte = first_byte_id(model.ids(proto.BYTE))
    if unsupported_reason := first_unsupported_reason(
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
            or {*"".join(ids)} - ids.keys() - custom.keys()
            or any(" " in name for name in (*ids, *custom))
            or any(len(name) == 1 for name in model.ids(proto.CONTROL, proto.UNKNOWN)),
        }
    ):
        raise NeedsSentencePieceError(model, str(unsupported_reason))
    merges, ranks, first_with = list[tuple[int, int]](), [], dict[float, int]()
    for name, score, _ in sorted(map(model.pieces.__getitem__, ids.values()), key=lambda p: -p[1]):
        for cut in range(1, len(name)):
            if name[:cut] in ids and name[cut:] in ids:
                ranks.append(first_with.setdefault(score, len(merges)))
                merges.append((ids[name[:cut]], ids[name[cut:]]))
    found = (AddedToken(id_, name, special=False, normalized=True) for name, id_ in custom.items())
    return SpaceBpeModel(
        pieces=tuple(name for name, _, _ in model.pieces),
        ordinary=frozenset(ids.values()),
        merges=tuple(merges),
        ranks=tuple(ranks),
        added_tokens=(*model.added_tokens, *found),
        first_byte_id=first_byte or 0,
        unknown_id=model.unknown_id,
        prefix=ALWAYS if normalizer.get("add_dummy_prefix", True) else NEVER,
        stored=model.stored,
        proto=model.data,
        eos=model.eos,
    )
