"""A BPE with fewer tokens, or more. One of SentencePiece's kind is edited in its own file."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.hugging_face import reading
from bpe_spark.tokenizer.io.hugging_face.post_processor import renumbered_steps
from bpe_spark.tokenizer.io.origin import JSON_FILE
from bpe_spark.tokenizer.io.sentencepiece.editing import edited_proto
from bpe_spark.tokenizer.io.sentencepiece.reading import (
    ModelProto,
    NeedsSentencePieceError,
    for_the_kernel,
)
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel

Editable = BpeModel | SpaceBpeModel


def with_only(model: Editable, kept: Sequence[int], eos: str | None) -> Editable:
    """These IDs, numbered from 0, and the merges among them."""
    if isinstance(model, SpaceBpeModel):
        return edited(model, kept, (), (), eos)
    new_ids = {id_: new for new, id_ in enumerate(kept)}
    ranks = _merges_among(model, new_ids)
    pairs = map(model.merges.__getitem__, ranks)
    return replace(
        model,
        tokens=tuple(model.tokens[id_] for id_ in kept if id_ < len(model.tokens)),
        merges=tuple((new_ids[left], new_ids[right]) for left, right in pairs),
        counts=tuple(map(model.counts.__getitem__, ranks)) if model.counts else (),
        added_tokens=tuple(replace(token, id=new_ids[token.id]) for token in model.added_tokens),
        eos=eos,
    )


def edited(
    model: SpaceBpeModel,
    kept: Sequence[int],
    pieces: Sequence[Sequence[str]],
    special_tokens: Sequence[str],
    eos: str | None,
) -> SpaceBpeModel:
    """New pieces follow the kept IDs. Each is one character, or the two names that it merges."""
    document = orjson.loads(model.stored)
    if model.proto is None:
        return replace(_edited_json(model, document, kept, pieces, special_tokens), eos=eos)
    names = list(map("".join, pieces))
    try:
        proto = edited_proto(ModelProto.of_stored(document), kept, names, special_tokens, eos)
        return replace(for_the_kernel(proto), eos=eos)
    except NeedsSentencePieceError:
        raise BpeSparkError(
            "A SentencePiece model has no place for a special or added token of one character. "
            f"Choose a longer one, or name the model's {JSON_FILE}."
        ) from None


def _edited_json(
    model: SpaceBpeModel,
    document: reading.Json,
    kept: Sequence[int],
    pieces: Sequence[Sequence[str]],
    special_tokens: Sequence[str],
) -> SpaceBpeModel:
    new_ids = {id_: new for new, id_ in enumerate(kept)}
    names = [*(model.names[id_] for id_ in kept), *map("".join, pieces), *special_tokens]
    added = [replace(token, id=new_ids[token.id]) for token in model.added_tokens]
    added += (AddedToken(*entry) for entry in enumerate(special_tokens, len(kept) + len(pieces)))
    merges = model.named_merges
    document = renumbered_steps(document, lambda id_: new_ids.get(id_, id_))
    document["added_tokens"] = [asdict(token) | {"single_word": False} for token in added]
    document["model"] |= {
        "vocab": {name: id_ for id_, name in enumerate(names) if name},
        "merges": [
            *map(merges.__getitem__, _merges_among(model, new_ids)),
            *(parts for parts in pieces if len(parts) == 2),
        ],
    }
    result = reading.read(TokenizerFile(orjson.dumps(document)))
    assert isinstance(result, SpaceBpeModel)
    return result


def _merges_among(model: Editable, ids: dict[int, int]) -> list[int]:
    merges = enumerate(zip(model.merges, model.merged_ids, strict=True))
    return [
        n for n, ((left, right), made) in merges if made in ids and left in ids and right in ids
    ]
