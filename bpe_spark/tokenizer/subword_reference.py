"""How a model of characters encodes one piece, in plain Python. Tests hold the kernels to it."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import regex

from bpe_spark.tokenizer.kinds import CHAR_BPE, UNIGRAM, WORDPIECE
from bpe_spark.tokenizer.subword_model import WORD_END, WORD_START, SubwordModel


def encode_piece(model: SubwordModel, piece: str) -> list[int]:
    if model.keeps_spaces:
        return _encode_with_fallback(model, piece)
    encode = {CHAR_BPE: _encode_classic, WORDPIECE: _longest_matches}[model.kind]
    return [id_ for word in regex.findall(r"\S+", piece) for id_ in encode(model, word)]


def _encode_with_fallback(model: SubwordModel, piece: str) -> list[int]:
    """A run of characters outside the alphabet is its bytes, or else one unknown token."""
    ids: list[int] = []
    for known, run in groupby(map(str.encode, piece), model.ids.__contains__):
        if known and model.kind == UNIGRAM:
            ids += _likeliest(model, list(run))
        elif known:
            ids += _merge(model, [model.ids[character] for character in run])
        elif model.byte_fallback:
            ids += [len(model.tokens) + byte for byte in b"".join(run)]
        else:
            ids.append(model.unknown_id)
    return ids


def _encode_classic(model: SubwordModel, word: str) -> list[int]:
    symbols = [character.encode() for character in word]
    if model.end_of_word == "separate":
        symbols.append(WORD_END)
    elif model.end_of_word == "attached":
        symbols[-1] += WORD_END
    return _merge(model, [model.ids.get(symbol, model.unknown_id) for symbol in symbols])


def _merge(model: SubwordModel, ids: list[int]) -> list[int]:
    ranks = {pair: rank for rank, pair in enumerate(model.merges)}
    while bids := [(ranks[pair], i) for i, pair in enumerate(pairwise(ids)) if pair in ranks]:
        rank, place = min(bids)
        ids[place : place + 2] = [model.merged_ids[rank]]
    return ids


def _longest_matches(model: SubwordModel, word: str) -> list[int]:
    """A word with a place that no token matches is unknown as a whole."""
    ids, rest = [], WORD_START + word.encode()
    while rest:
        end = next((end for end in range(len(rest), 0, -1) if rest[:end] in model.ids), 0)
        if not end:
            return [model.unknown_id]
        ids.append(model.ids[rest[:end]])
        rest = rest[end:]
    return ids


def _likeliest(model: SubwordModel, characters: Sequence[bytes]) -> list[int]:
    """Of the paths with the best score, the one whose last token is longest, and so on back."""
    paths: list[tuple[int, list[int]]] = [(0, [])]
    for end in range(1, len(characters) + 1):
        choices = [
            (score + model.scores[id_], [*ids, id_])
            for start, (score, ids) in enumerate(paths)
            if (id_ := model.ids.get(b"".join(characters[start:end]))) is not None
        ]
        paths.append(max(choices, key=lambda choice: choice[0]))
    return paths[-1][1]
