"""Read a tokenizer.json of BPE with `▁` and byte fallback, and check if one can be written."""

from typing import Any

from bpe_spark.errors import Message
from bpe_spark.tokenizer.io.common import (
    NeedsLibraryError,
    first_unsupported_reason,
    tokens_by_id,
    without_randomness,
)
from bpe_spark.tokenizer.io.gpt2 import read_merges
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.kinds import ALWAYS, IF_FIRST, IF_MISSING, NEVER, SPACE_SIGN
from bpe_spark.tokenizer.models.merging import merged
from bpe_spark.tokenizer.models.space_bpe import SpaceBpeModel, first_byte_id

Json = dict[str, Any]
PREPEND: Json = {"type": "Prepend", "prepend": SPACE_SIGN}
REPLACE: Json = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_SIGN}
_SCHEMES = {"always": IF_MISSING, "first": IF_FIRST, "never": NEVER}


def read(
    document: Json,
    normalizers: list[Json],
    splits: list[Json],
    pairs: list[list[str]],
    added: tuple[AddedToken, ...],
) -> SpaceBpeModel:
    """Build the model from a tokenizer.json's parts, or raise NeedsLibraryError."""
    model, ids = document["model"], document["model"]["vocab"]
    prefix, splits_at_spaces = _spacing(normalizers, splits, added)
    first_byte = first_byte_id(ids)
    names = {name for name in ids if len(name) == 1}.union(map("".join, pairs), *pairs) - {" "}
    if first_byte is None or model.get("ignore_merges") or SPACE_SIGN not in names:
        raise NeedsLibraryError("a BPE of characters that is not of SentencePiece's kind")
    ordinary = frozenset(ids[name] for name in names)
    if any(" " in name for name in names) or ordinary & {*range(first_byte, first_byte + 256)}:
        raise NeedsLibraryError("merges of bytes or of plain spaces")
    merges = read_merges(pairs, ids)
    return SpaceBpeModel(
        pieces=tuple(
            map(bytes.decode, tokens_by_id((name.encode(), id_) for name, id_ in ids.items()))
        ),
        ordinary=ordinary,
        merges=merges,
        ranks=tuple(range(len(merges))),
        added_tokens=added,
        first_byte_id=first_byte,
        unknown_id=ids.get(model.get("unk_token")),
        prefix=prefix,
        stored=without_randomness(document),
        splits_at_spaces=splits_at_spaces,
    )


def _spacing(
    normalizers: list[Json], splits: list[Json], added: tuple[AddedToken, ...]
) -> tuple[str, bool]:
    """Return which parts of a text get a space first, and whether each space starts a piece."""
    late = [token for token in added if token.normalized]
    if normalizers in ([REPLACE], [PREPEND, REPLACE]):
        # Gemma splits at spaces, but its normalizer has already replaced them all.
        splits_nothing = all(step.get("pattern") == {"String": " "} for step in splits)
        keeps_all = not any(step.get("invert") for step in splits)
        if splits_nothing and keeps_all and not any(token.lstrip or token.rstrip for token in late):
            return ALWAYS if PREPEND in normalizers else NEVER, False
    is_metaspace = not normalizers and [step.get("replacement") for step in splits] == [SPACE_SIGN]
    meets_spaces = any(
        token.lstrip or token.rstrip or {" ", SPACE_SIGN} & {*token.content} for token in late
    )
    if is_metaspace and not meets_spaces:
        step = splits[0]
        scheme = "never" if step.get("add_prefix_space") is False else "always"
        return _SCHEMES[step.get("prepend_scheme", scheme)], step.get("split", True)
    raise NeedsLibraryError("a BPE of characters with a normalizer or a pattern")


def unsupported_reason(model: SpaceBpeModel) -> Message | None:
    """Return why a model from a `.model` cannot be written as a tokenizer.json, or None."""
    return first_unsupported_reason(
        {
            "tokenizers would put a space before each user-defined piece": model.prefix == ALWAYS
            and any(token.normalized for token in model.added_tokens),
            "tokenizers cannot rank merges equally": not _ties_do_no_harm(model),
        }
    )


def merges_in_order(model: SpaceBpeModel) -> list[tuple[int, int]]:
    """Return the merges by rank. Among equal ranks, the longest left part comes first."""
    ranked = zip(model.ranks, model.merges, strict=True)
    return [
        pair
        for _, pair in sorted(ranked, key=lambda merge: (merge[0], -len(model.tokens[merge[1][0]])))
    ]


def _ties_do_no_harm(model: SpaceBpeModel) -> bool:
    """Whether giving tied merges an order, as tokenizer.json must, changes no ID.

    We accept ties only among runs of spaces, as Llama has. Those merge with nothing but spaces, so
    we can try runs of many lengths both ways.
    """
    made = model.merged_ids
    tied = {rank for rank, token in zip(model.ranks, made, strict=True) if made[rank] != token}
    if not tied:
        return True
    merges = slice(min(tied), min(tied) + model.ranks.count(min(tied)))
    runs = {model.tokens[id_] for id_ in made[merges]}
    if len(tied) > 1 or runs != {token for token in model.ids if b"  " in token}:
        return False
    if any(run.strip(b" ") for run in runs):
        return False
    pairs = merges_in_order(model)[merges]
    order = [(len(model.tokens[left]), len(model.tokens[right])) for left, right in pairs]
    in_turn, equal = {pair: rank for rank, pair in enumerate(order)}, dict.fromkeys(order, 0)
    lengths = range(4 * max(map(len, runs)))
    sums = {pair: sum(pair) for pair in order}
    return all(merged([1] * n, in_turn, sums) == merged([1] * n, equal, sums) for n in lengths)
