"""Encode one piece slowly, and keep each decision: a merge, a longest match, or a best path."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import regex

from bpe_spark.registry import Registry
from bpe_spark.tokenizer.encoder.reference import encode_piece
from bpe_spark.tokenizer.engine import Piece
from bpe_spark.tokenizer.models.kinds import LONGEST_MATCHES, MERGES, SCORES
from bpe_spark.tokenizer.models.merging import merge_steps
from bpe_spark.tokenizer.models.subword import SCORE_UNIT, WORD_START, Model, SubwordModel


@dataclass(frozen=True)
class Tree:
    """A token and, if a merge made it here, that merge's rank and two parts."""

    id: int
    rank: int | None = None
    parts: tuple["Tree", ...] = ()


@dataclass(frozen=True)
class Match:
    """One step of WordPiece: the rest of a word, and the tokens that it starts with.

    They are listed longest first, and the first is taken.
    """

    rest: str
    ids: tuple[int, ...]


@dataclass(frozen=True)
class Path:
    """A way to spell a run of known characters, with each token's log probability."""

    is_best: bool
    ids: tuple[int, ...]
    scores: tuple[float, ...]


@dataclass(frozen=True)
class Explanation:
    """How a piece was encoded: the method, the resulting tokens, and the steps to them."""

    method: str
    tokens: list[Tree]
    steps: list[Tree] | list[Match] | list[Path]  # a merge is the tree that it makes


class Explainer:
    """Explains the encoding of pieces under one model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._ranks = dict(zip(model.merges, model.ranks, strict=True))
        self._made = dict(zip(model.merges, model.merged_ids, strict=True))
        self._longest = max(map(len, model.tokens), default=0)
        self._added = {token.id: token.content.encode() for token in model.added_tokens}

    def explain(self, piece: Piece) -> Explanation:
        """Explain one of `Tokenizer.pieces`. Its IDs only tell an added token from text."""
        model, (data, ids) = self._model, piece
        if len(ids) == 1 and self._added.get(ids[0]) == data:
            return Explanation("added token", [Tree(ids[0])], [])
        if isinstance(model, SubwordModel):
            return self._explain_words(model, data.decode())
        merged = self._merge([model.symbols_of(data)])
        whole = model.ids.get(data) if model.ignore_merges else None
        if whole is None or [whole] == [tree.id for tree in merged.tokens]:
            return merged
        return Explanation("whole piece", [Tree(whole)], [])

    def _explain_words(self, model: SubwordModel, text: str) -> Explanation:
        words = [text] if model.traits.keeps_spaces else regex.findall(r"\S+", text)
        methods: dict[str, Callable[[], Explanation]] = {
            MERGES: lambda: self._merge([self._base_symbols(model, word) for word in words]),
            LONGEST_MATCHES: lambda: self._match(model, words),
            SCORES: lambda: self._score(model, text),
        }
        return Registry("way to explain", methods)[model.traits.method]()

    def _base_symbols(self, model: SubwordModel, word: str) -> list[int]:
        """Spell a word before any merge, with the IDs that the full model gives those symbols."""
        size, merge_count = model.alphabet_size, len(model.merges)
        return [
            id_ if id_ < size else id_ + merge_count for id_ in encode_piece(model.unmerged, word)
        ]

    def _merge(self, words: list[list[int]]) -> Explanation:
        tokens: list[Tree] = []
        merges: list[Tree] = []
        for symbols in words:
            trees = list(map(Tree, symbols))
            for rank, place, pair in merge_steps(symbols, self._ranks, self._made):
                merges.append(Tree(self._made[pair], rank, tuple(trees[place : place + 2])))
                trees[place : place + 2] = merges[-1:]
            tokens += trees
        return Explanation(MERGES, tokens, merges)

    def _match(self, model: SubwordModel, words: list[str]) -> Explanation:
        ids: list[int] = []
        matches: list[Match] = []
        for word in words:
            first, rest = len(ids), WORD_START + word.encode()
            while rest:
                starts = (rest[:end] for end in range(min(len(rest), self._longest), 0, -1))
                matching = tuple(model.ids[start] for start in starts if start in model.ids)
                matches.append(Match(rest.removeprefix(WORD_START).decode(), matching))
                if not matching:
                    ids[first:] = [model.unknown_id]
                    break
                ids.append(matching[0])
                rest = rest.removeprefix(model.tokens[matching[0]])
        return Explanation(LONGEST_MATCHES, list(map(Tree, ids)), matches)

    def _score(self, model: SubwordModel, text: str) -> Explanation:
        ids: list[int] = []
        paths: list[Path] = []
        for is_known, run in groupby(text, lambda character: character.encode() in model.ids):
            if not is_known:
                ids += encode_piece(model, "".join(run))
                continue
            two_best = self._two_best(model, "".join(run))
            ids += two_best[0]
            for place, path in enumerate(two_best):
                scores = tuple(model.scores[id_] / SCORE_UNIT for id_ in path)
                paths.append(Path(place == 0, path, scores))
        return Explanation(SCORES, list(map(Tree, ids)), paths)

    def _two_best(self, model: SubwordModel, text: str) -> list[tuple[int, ...]]:
        """Return the two paths of highest score. A tie goes to the longer last token."""
        by_end: list[list[tuple[int, tuple[int, ...]]]] = [[(0, ())]]
        for end in range(1, len(text) + 1):
            choices = (
                (score + model.scores[id_], (*ids, id_))
                for start in range(max(end - self._longest, 0), end)
                if (id_ := model.ids.get(text[start:end].encode())) is not None
                for score, ids in by_end[start]
            )
            by_end.append(heapq.nlargest(2, choices, key=lambda choice: choice[0]))
        return [ids for _, ids in by_end[-1]]
