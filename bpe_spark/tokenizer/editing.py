"""Change a tokenizer's vocabulary.

`with_only` and `edited` remove and append a BPE's learned tokens, to shrink or extend it.
`token_changes` and `with_tokens` add or rename the added tokens of any tokenizer, and change no
other ID.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError, named, refusal
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.hugging_face import reading
from bpe_spark.tokenizer.io.hugging_face.post_processor import renamed_steps, renumbered_steps
from bpe_spark.tokenizer.io.origin import JSON_FILE, read_added_token
from bpe_spark.tokenizer.io.sentencepiece.reading import (
    ModelProto,
    NeedsSentencePieceError,
    for_the_kernel,
)
from bpe_spark.tokenizer.io.sentencepiece.writing import edited_proto, proto_with_tokens
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, check_special_tokens
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel
from bpe_spark.tokenizer.models.subword import SubwordModel
from bpe_spark.tokenizer.tokenizer import Tokenizer

Editable = BpeModel | SpaceBpeModel


def with_only(model: Editable, kept: Sequence[int], eos: str | None) -> Editable:
    """Return the model with only the `kept` IDs, numbered from 0, and the merges among them."""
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
    """Return a SentencePiece-style BPE with the `kept` IDs, then new pieces and special tokens.

    Each new piece is one character, or the two names that it merges. The edit is made in the file
    that the model came from, and that file is read again, so the two cannot disagree.
    """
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
    """Do the same for a model that was read from a tokenizer.json."""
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
    """Return the ranks of the merges whose two parts and result are all among `ids`."""
    merges = enumerate(zip(model.merges, model.merged_ids, strict=True))
    return [
        rank
        for rank, ((left, right), made) in merges
        if made in ids and left in ids and right in ids
    ]


def token_changes(
    tokenizer: Tokenizer, renames: Mapping[str, str], special: Sequence[str], added: Sequence[str]
) -> list[AddedToken]:
    """List the added tokens that are new, renamed, or change whether they are special.

    `special` and `added` name tokens by their new names. New tokens take the next free IDs.
    """
    check_special_tokens([*special, *added])
    check_special_tokens([*renames.values()])
    before = {token.content: token for token in _added_tokens(tokenizer)}
    for old, new in renames.items():
        _require_reserved(tokenizer, old)
        if new not in renames:
            _require_free(tokenizer, new, "rename_tokens")
    after = {renames.get(name, name): token for name, token in before.items()}
    next_id = tokenizer.vocab_size
    for name in (*special, *added):
        if name not in after:
            option = "added_tokens" if name in added else "special_tokens"
            if name not in renames:
                _require_free(tokenizer, name, option)
            after[name], next_id = AddedToken(next_id, name), next_id + 1
        elif name in added and after[name].id == tokenizer.unknown_id:
            raise refusal("{!r} is the unknown token. Leave it out of {added_tokens}.", name)
        after[name] = replace(after[name], special=name in special)
    tokens = (replace(token, content=name) for name, token in after.items())
    return [token for token in tokens if token != before.get(token.content)]


def with_tokens(tokenizer: Tokenizer, tokens: Sequence[AddedToken]) -> Tokenizer:
    """Return the tokenizer with each token at its ID, replacing any added token there."""
    if not tokens:
        return tokenizer
    by_id = {token.id: token for token in tokens}
    old = {token.id: token for token in _added_tokens(tokenizer)}
    renames = {old[id_].content: by_id[id_].content for id_ in old.keys() & by_id}
    added, model = tuple((old | by_id).values()), tokenizer.model
    eos = renames.get(tokenizer.eos or "", tokenizer.eos)
    eos = eos if any(token.special and token.content == eos for token in added) else None
    if isinstance(model, BpeModel):
        # A vocabulary may list an added token too, and the old name would stay an entry.
        stale = {id_ for id_ in old.keys() & by_id if old[id_].content != by_id[id_].content}
        kept = tuple(b"" if id_ in stale else token for id_, token in enumerate(model.tokens))
        return Tokenizer.from_model(replace(model, tokens=kept, added_tokens=added, eos=eos))
    if isinstance(model, SubwordModel):
        names = tuple(token.content for token in added[1:])  # after the unknown token
        not_special = tuple(token.content for token in added if not token.special)
        return Tokenizer.from_model(
            replace(model, specials=names, not_special=not_special, eos=eos)
        )
    document = orjson.loads(tokenizer.serialize())
    if tokenizer.proto():
        stored = proto_with_tokens(ModelProto.of_stored(document), tokens).stored
    else:
        stored = orjson.dumps(_json_with_tokens(document, added, renames))
    return Tokenizer.deserialize(stored)


def _added_tokens(tokenizer: Tokenizer) -> Sequence[AddedToken]:
    if tokenizer.model:
        return tokenizer.model.added_tokens
    document = orjson.loads(tokenizer.serialize())
    if tokenizer.proto():
        return ModelProto.of_stored(document).added_tokens
    return list(map(read_added_token, document.get("added_tokens", [])))


def _json_with_tokens(
    document: dict[str, Any], added: Sequence[AddedToken], renames: Mapping[str, str]
) -> dict[str, Any]:
    """Return a tokenizer.json with these added tokens, and their new names in all its parts."""
    vocabulary = document["model"]["vocab"]
    if isinstance(vocabulary, list):  # Unigram's, with scores
        vocabulary = [(renames.get(name, name), score) for name, score in vocabulary]
    else:
        vocabulary = {renames.get(name, name): id_ for name, id_ in vocabulary.items()}
    whole_words = {old["id"] for old in document.get("added_tokens", []) if old["single_word"]}
    return renamed_steps(document, renames) | {
        "added_tokens": [asdict(new) | {"single_word": new.id in whole_words} for new in added],
        "model": document["model"] | {"vocab": vocabulary},
    }


def _require_reserved(tokenizer: Tokenizer, name: str) -> None:
    """Refuse to rename a token that is not an added one, or that ordinary text encodes to."""
    if (id_ := tokenizer.added_tokens.get(name)) is None:
        raise refusal(
            "The tokenizer has no special or added token {!r}. Give {rename_tokens} one that it "
            "has, as OLD=NEW.",
            name,
        )
    model = tokenizer.model
    if id_ == tokenizer.unknown_id or (
        model
        and (id_ in model.merged_ids or id_ in model.pairs or any(model.alphabet[id_ : id_ + 1]))
    ):
        problem = f"Ordinary text encodes to {name!r}, so it is not reserved"
        raise refusal("{}. Give {rename_tokens} another.", problem)


def _require_free(tokenizer: Tokenizer, name: str, option: str) -> None:
    """Refuse a new name that the tokenizer already has."""
    if (id_ := tokenizer.token_id(name)) is not None:
        problem = f"The tokenizer already has {name!r}, with the ID {id_}"
        raise refusal("{}. Give {} another name.", problem, named(option))
