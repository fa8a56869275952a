"""Supply the rules and special tokens that a rank file or a vocab.json does not hold.

They come from the user's overrides, or else from the files beside the vocabulary.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bpe_spark.errors import refusal
from bpe_spark.pretokenize.patterns import refuse_unknown_name
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel

NUMBERED_TOKEN = re.compile(r"(.+)=([0-9]+)", re.DOTALL)
_QWEN_RANKS = 151_643


def rules_for(file: TokenizerFile, dialect: str | None = None) -> PreTokenizer | None:
    """Return the user's pattern, or the rules of a bpe-spark.json beside the file, or None."""
    if pattern := file.overrides.pattern:
        refuse_unknown_name(pattern)
        return PreTokenizer(pattern, dialect=dialect)
    model_file = file.origin.json(MODEL_FILE)
    return PreTokenizer.from_json(model_file) if "pattern" in model_file else None


def with_overrides(model: BpeModel, file: TokenizerFile) -> BpeModel:
    """Add the user's normalizers to the model, and the added tokens of the config and the user."""
    rules = model.pre_tokenizer
    implied = ("nfc",) if _is_qwens(model, file) else ()
    rules = replace(rules, normalize=file.overrides.normalize or rules.normalize or implied)
    added = {token.content: token for token in model.added_tokens}
    for token in file.origin.added_tokens:
        is_late = token.normalized and (bool(rules.normalize) or not token.special)
        added[token.content] = replace(token, normalized=is_late)
    model = replace(model, pre_tokenizer=rules)
    return with_special_tokens(model, added.values(), file.overrides.special_tokens)


def _is_qwens(model: BpeModel, file: TokenizerFile) -> bool:
    """Whether this is Qwen's vocabulary, which implies NFC.

    It is if the user named a Qwen pattern, or gave Qwen's regex for a vocabulary of Qwen's size.
    """
    if not model.pre_tokenizer.pattern.startswith("qwen") or file.origin.read(MODEL_FILE):
        return False
    return (file.overrides.pattern or "").startswith("qwen") or len(model.ids) == _QWEN_RANKS


def with_special_tokens(
    model: BpeModel, known: Iterable[AddedToken], entries: Sequence[str]
) -> BpeModel:
    """Give the model the `known` added tokens, and a special one for each entry, `T` or `T=ID`."""
    added = {token.content: token for token in known}
    last = max([model.vocab_size - 1, *(token.id for token in added.values())])
    for entry in entries:
        content, id_ = entry, added[entry].id if entry in added else last + 1
        if entry not in added and (numbered := NUMBERED_TOKEN.fullmatch(entry)):
            content, id_ = numbered[1], int(numbered[2])
        added[content] = replace(added.get(content, AddedToken(id_, content)), id=id_, special=True)
        last = max(last, id_)
    _refuse_clashes(model, added.values())
    ordered = tuple(sorted(added.values(), key=lambda token: token.id))
    return replace(model, added_tokens=ordered)


def _refuse_clashes(model: BpeModel, added: Iterable[AddedToken]) -> None:
    """Refuse an added token whose ID belongs to another token."""
    holders = {id_: name for id_, name in enumerate(model.names[: len(model.tokens)]) if name}
    for token in added:
        holder = holders.setdefault(token.id, token.content)
        has_same_bytes = token.content.encode() in model.tokens[token.id : token.id + 1]
        if holder != token.content and not has_same_bytes:
            raise refusal(
                "The ID {} is given to both {!r} and {!r}. Mend {special_tokens}, or its config.",
                token.id,
                holder,
                token.content,
            )
