"""Encoding in plain Python: slow, and the definition that tests hold the kernels to."""

from collections.abc import Sequence
from itertools import pairwise

import regex

from bpe_spark.tokenizer.model import AddedToken, BpeModel


def merge_word(model: BpeModel, word: bytes) -> list[int]:
    """Merge the pair of lowest rank, the leftmost first, until no pair is a merge."""
    if model.ignore_merges and word in model.ids:
        return [model.ids[word]]
    ranks = {pair: rank for rank, pair in enumerate(model.merges)}
    ids = [model.ids[bytes([byte])] for byte in word if bytes([byte]) in model.ids]
    while bids := [(ranks[pair], i) for i, pair in enumerate(pairwise(ids)) if pair in ranks]:
        rank, place = min(bids)
        ids[place : place + 2] = [model.merged_ids[rank]]
    return ids


def cut_added_tokens(
    tokens: Sequence[AddedToken], text: str, allow_special: bool
) -> list[str | int]:
    """The parts of the text, with the ID of an added token between each two."""
    by_content = {token.content: token for token in tokens}
    longest_first = sorted(by_content, key=len, reverse=True)
    result: list[str | int] = []
    done = 0
    for match in regex.finditer("|".join(map(regex.escape, longest_first)), text):
        token = by_content[match[0]]
        if allow_special or not token.special:
            part = text[done : match.start()]
            result += [regex.sub(r"\s+\Z", "", part) if token.lstrip else part, token.id]
            done = regex.match(r"\s*" if token.rstrip else "", text, pos=match.end()).end()
    return [*result, text[done:]]
