"""What a bare vocabulary lacks: from the user, or else from the files beside it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from bpe_spark.errors import Message, refusal
from bpe_spark.progress import log
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.common import TokenizerFile
from bpe_spark.tokenizer.files.native import MODEL_FILE
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel


def rules_for(file: TokenizerFile, dialect: str | None = None) -> PreTokenizer | None:
    """Our exports that hold no pattern lie next to the model file, which does."""
    if pattern := file.given.pattern:
        return PreTokenizer(pattern, dialect=dialect)
    ours = file.origin.json(MODEL_FILE)
    return PreTokenizer.from_json(ours) if "pattern" in ours else None


def filled(model: BpeModel, file: TokenizerFile) -> BpeModel:
    """With the normalizers that were given, and the added tokens of the config and the user."""
    rules = model.pre_tokenizer
    rules = replace(rules, normalize=file.given.normalize or rules.normalize)
    if rules.pattern.startswith("qwen") and not rules.normalize:
        log.warning(Message("Qwen's own tokenizers normalize first. Add {normalize:nfc} to match."))
    added = {token.content: token for token in model.added_tokens}
    for token in file.origin.added_tokens:
        is_late = token.normalized and (bool(rules.normalize) or not token.special)
        added[token.content] = replace(token, normalized=is_late)
    last = max([model.vocab_size - 1, *(token.id for token in added.values())])
    for entry in file.given.special_tokens:
        content, id_ = entry, added[entry].id if entry in added else last + 1
        if entry not in added and (numbered := re.fullmatch(r"(.+)=([0-9]+)", entry, re.DOTALL)):
            content, id_ = numbered[1], int(numbered[2])
        added[content] = replace(added.get(content, AddedToken(id_, content)), id=id_, special=True)
        last = max(last, id_)
    _refuse_clashes(model, added.values())
    ordered = tuple(sorted(added.values(), key=lambda token: token.id))
    return replace(model, pre_tokenizer=rules, added_tokens=ordered)


def _refuse_clashes(model: BpeModel, added: Iterable[AddedToken]) -> None:
    holders = {id_: name for id_, name in enumerate(model.names[: len(model.tokens)]) if name}
    for token in added:
        holder = holders.setdefault(token.id, token.content)
        if holder != token.content and model.tokens[token.id : token.id + 1] != (
            token.content.encode(),
        ):
            raise refusal(
                "The ID {} is given to both {!r} and {!r}. Mend {special_tokens}, or its config.",
                *(token.id, holder, token.content),
            )
