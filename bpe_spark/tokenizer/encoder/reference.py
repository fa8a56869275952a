"""Define encoding in plain Python. It is slow, and tests compare the kernels with it.

`merge_word` encodes a piece with byte-level BPE, and `encode_piece` with a model of characters.
"""

from collections.abc import Iterator, Sequence
from itertools import count, groupby

import regex
import xxhash

from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.models.kinds import LONGEST_MATCHES, SCORES
from bpe_spark.tokenizer.models.merging import NO_DROPS, merged
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START, Model, SubwordModel


def merge_word(model: BpeModel, word: bytes, drops: Iterator[bool] = NO_DROPS) -> list[int]:
    """Encode one piece with byte-level BPE. A byte with no token is dropped."""
    if model.ignore_merges and drops is NO_DROPS and word in model.ids:
        return [model.ids[word]]
    ids = [model.ids[bytes([byte])] for byte in word if bytes([byte]) in model.ids]
    return merge_ids(model, ids, drops)


def merge_ids(model: Model, ids: list[int], drops: Iterator[bool]) -> list[int]:
    """Apply the model's merges to these base symbols."""
    ranks = dict(zip(model.merges, model.ranks, strict=True))
    made = dict(zip(model.merges, model.merged_ids, strict=True))
    return merged(ids, ranks, made, drops)


def random_drops(document: str, place: int, dropout: float, seed: int) -> Iterator[bool]:
    """Yield dropout's draws for the piece that starts `place` bytes into the document."""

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
    """Return the parts of the text, with the ID of an added token between each two."""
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


def encode_piece(model: SubwordModel, piece: str, drops: Iterator[bool] = NO_DROPS) -> list[int]:
    """Encode one piece with a model of characters."""
    if model.traits.keeps_spaces:
        return _encode_with_fallback(model, piece, drops)
    words = regex.findall(r"\S+", piece)
    if model.traits.method == LONGEST_MATCHES:
        return [id_ for word in words for id_ in _longest_matches(model, word)]
    return [id_ for word in words for id_ in _encode_classic(model, word, drops)]


def _encode_with_fallback(model: SubwordModel, piece: str, drops: Iterator[bool]) -> list[int]:
    """Encode as SentencePiece does: a run of unknown characters is its bytes, or one `<unk>`."""
    ids: list[int] = []
    for known, run in groupby(map(str.encode, piece), model.ids.__contains__):
        if known and model.traits.method == SCORES:
            ids += _likeliest(model, list(run))
        elif known:
            ids += merge_ids(model, [model.ids[character] for character in run], drops)
        elif model.byte_fallback:
            ids += [len(model.tokens) + byte for byte in b"".join(run)]
        else:
            ids.append(model.unknown_id)
    return ids


def _encode_classic(model: SubwordModel, word: str, drops: Iterator[bool]) -> list[int]:
    """Encode a word with classic BPE, where each symbol outside the alphabet is one `<unk>`."""
    symbols = [character.encode() for character in word]
    if model.end_of_word == "separate":
        symbols.append(WORD_END)
    elif model.end_of_word == "attached":
        symbols[-1] += WORD_END
    ids: list[int] = []
    for _, run in groupby(symbols, model.ids.__contains__):
        ids += merge_ids(model, [model.ids.get(symbol, model.unknown_id) for symbol in run], drops)
    return ids


def _longest_matches(model: SubwordModel, word: str) -> list[int]:
    """Encode a word with WordPiece. If no token matches at some place, all of it is unknown."""
    ids, rest = [], WORD_START + word.encode()
    while rest:
        end = next((end for end in range(len(rest), 0, -1) if rest[:end] in model.ids), 0)
        if not end:
            return [model.unknown_id]
        ids.append(model.ids[rest[:end]])
        rest = rest[end:]
    return ids


def _likeliest(model: SubwordModel, characters: Sequence[bytes]) -> list[int]:
    """Return Unigram's best path. A tie goes to the longest last token, and so on backwards."""
    paths: list[tuple[int, list[int]]] = [(0, [])]
    for end in range(1, len(characters) + 1):
        choices = [
            (score + model.scores[id_], [*ids, id_])
            for start, (score, ids) in enumerate(paths)
            if (id_ := model.ids.get(b"".join(characters[start:end]))) is not None
        ]
        paths.append(max(choices, key=lambda choice: choice[0]))
    return paths[-1][1]
