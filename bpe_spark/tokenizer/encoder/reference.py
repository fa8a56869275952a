"""Encoding in plain Python: slow, and the definition that tests hold the kernels to."""

from collections.abc import Iterator, Sequence
from itertools import count

import regex
import xxhash

from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.models.merging import NO_DROPS, merged
from bpe_spark.tokenizer.models.subword import Model


def merge_word(model: BpeModel, word: bytes, drops: Iterator[bool] = NO_DROPS) -> list[int]:
    if model.ignore_merges and drops is NO_DROPS and word in model.ids:
        return [model.ids[word]]
    ids = [model.ids[bytes([byte])] for byte in word if bytes([byte]) in model.ids]
    return merge_ids(model, ids, drops)


def merge_ids(model: Model, ids: list[int], drops: Iterator[bool]) -> list[int]:
    ranks = dict(zip(model.merges, model.ranks, strict=True))
    made = dict(zip(model.merges, model.merged_ids, strict=True))
    return merged(ids, ranks, made, drops)


def random_drops(document: str, place: int, dropout: float, seed: int) -> Iterator[bool]:
    """The draws for the piece that starts `place` bytes into the document."""

    def mix(bits: int) -> int:
        bits %= 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    origin = mix(xxhash.xxh3_64_intdigest(document.encode(), seed) + place)
    for step in count(1):
        yield mix(origin + step * 0x9E3779B97F4A7C15) >> 11 < int(dropout * 2**53)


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
