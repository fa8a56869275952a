"""Add special or added tokens to any tokenizer, or rename those it has. No other ID changes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import orjson

from bpe_spark.errors import named, refusal
from bpe_spark.tokenizer.io.hugging_face.post_processor import renamed_steps
from bpe_spark.tokenizer.io.origin import read_added_token
from bpe_spark.tokenizer.io.sentencepiece.editing import proto_with_tokens
from bpe_spark.tokenizer.io.sentencepiece.reading import ModelProto
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel, check_special_tokens
from bpe_spark.tokenizer.models.subword import SubwordModel
from bpe_spark.tokenizer.tokenizer import Tokenizer


def token_changes(
    tokenizer: Tokenizer, renames: Mapping[str, str], special: Sequence[str], added: Sequence[str]
) -> list[AddedToken]:
    """List the tokens that are new or differ. `special` and `added` go by the new names."""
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
    """Put each token at its ID, in place of the added token there or after the last one."""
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
        plain = tuple(token.content for token in added if not token.special)
        return Tokenizer.from_model(replace(model, specials=names, not_special=plain, eos=eos))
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
    if (id_ := tokenizer.added_tokens.get(name)) is None:
        raise refusal(
            "The tokenizer has no special or added token {!r}. Give {rename_tokens} one that it "
            "has, as OLD=NEW.",
            name,
        )
    model = tokenizer.model
    if id_ == tokenizer.unknown_id or (
        model and (id_ in model.merged_ids or id_ in model.pairs or any(model.alphabet[id_:][:1]))
    ):
        problem = f"Ordinary text encodes to {name!r}, so it is not reserved"
        raise refusal("{}. Give {rename_tokens} another.", problem)


def _require_free(tokenizer: Tokenizer, name: str, option: str) -> None:
    if (id_ := tokenizer.token_id(name)) is not None:
        problem = f"The tokenizer already has {name!r}, with the ID {id_}"
        raise refusal("{}. Give {} another name.", problem, named(option))
