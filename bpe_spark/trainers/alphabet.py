"""Choose the alphabet of a model whose base symbols are characters.

The executors count the characters, and the driver chooses among them. `character_kernels.py` says
what a code and a marking are.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from bpe_spark.arrays import I32, I64
from bpe_spark.errors import refusal
from bpe_spark.pretokenize.characters import WHITESPACE, class_table
from bpe_spark.tokenizer.models.kinds import KINDS, SPACE_SIGN
from bpe_spark.tokenizer.models.subword import WORD_END, WORD_START
from bpe_spark.trainers import character_kernels as kernels
from bpe_spark.trainers.character_kernels import ADD_END, END, KEEP_SPACES, MARK_END, MARK_START
from bpe_spark.trainers.messages import GAP
from bpe_spark.wordcount.batch import WordBatch

# The first would pass for a space in other libraries, and SentencePiece refuses the second.
_SPELLED_IN_BYTES = (ord(SPACE_SIGN), 0)


@dataclass(frozen=True)
class Alphabet:
    """The base symbols of a model, as ascending codes. A code's index is its token's ID."""

    marking: int
    codes: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def tokens(self) -> tuple[bytes, ...]:
        return tuple(map(self._token, self.codes))

    def spell(self, batch: WordBatch, order: I64) -> tuple[I32, I64]:
        """Return the words' symbol IDs in this order, and the index of the GAP after each word.

        A GAP also comes first, and stands for every character outside the alphabet.
        """
        ids = np.full(kernels.CODES, GAP, np.int32)
        ids[list(self.codes)] = np.arange(len(self.codes))
        codes, ends = _codes_of(batch, order, self.marking)
        return ids[codes], ends

    def _token(self, code: int) -> bytes:
        if code == END:
            return WORD_END
        character, marked = chr(code >> 1).encode(), code & 1
        if self.marking == MARK_START:
            return WORD_START * marked + character
        return character + WORD_END * marked


def marking_of(kind: str, end_of_word: str) -> int:
    """Return how this kind of model marks the edges of a word."""
    if KINDS[kind].keeps_spaces:
        return KEEP_SPACES
    if KINDS[kind].marks_start:
        return MARK_START
    return {"separate": ADD_END, "attached": MARK_END, "none": kernels.NO_MARK}[end_of_word]


def count_codes(batches: Iterable[WordBatch], marking: int) -> dict[int, int]:
    """Return how often each character's code occurs in the words, weighted by their counts."""
    totals = np.zeros(kernels.CODES, np.int64)
    for batch in batches:
        _require_utf8(batch)
        kernels.add_weights(*_codes_of(batch, np.arange(len(batch)), marking), batch.counts, totals)
    codes = np.flatnonzero(totals)
    return dict(zip(codes.tolist(), totals[codes].tolist(), strict=True))


def choose_alphabet(
    counts: Mapping[int, int],
    marking: int,
    coverage: float = 1.0,
    initial: str = "",
    special_tokens: Iterable[str] = (),
) -> Alphabet:
    """Choose the commonest characters that make up `coverage` of all, and the `initial` ones."""
    chosen = _most_frequent(counts, Fraction(str(coverage)))
    codes = {code for code in counts if code >> 1 in chosen}
    forms = (0, 1) if marking in (MARK_START, MARK_END) else (0,)
    codes |= {2 * ord(character) + marked for character in initial for marked in forms}
    barred = {ord(token) for token in special_tokens if len(token) == 1}
    if marking == KEEP_SPACES:
        codes.add(2 * ord(" "))
        barred.update(_SPELLED_IN_BYTES)
    else:
        barred.update(ord(c) for c in initial if class_table()[ord(c)] & WHITESPACE)
    kept = sorted(code for code in codes if code >> 1 not in barred)
    return Alphabet(marking, (*kept, END) if marking == ADD_END else tuple(kept))


def _most_frequent(counts: Mapping[int, int], coverage: Fraction) -> set[int]:
    """Return the fewest code points that make up `coverage` of all characters."""
    characters: Counter[int] = Counter()
    for code in counts.keys() - {END}:
        characters[code >> 1] += counts[code]
    uncovered, chosen = coverage * characters.total(), set()
    for character in sorted(characters, key=lambda character: (-characters[character], character)):
        if uncovered > 0:
            chosen.add(character)
            uncovered -= characters[character]
    return chosen


def _codes_of(batch: WordBatch, order: I64, marking: int) -> tuple[I32, I64]:
    words = batch.words
    # At most, "a b" becomes a END BREAK b END BREAK. What is never written takes no memory.
    codes = np.empty(2 * words.nbytes + 2 * len(words) + 1, np.int32)
    ends = np.empty(len(order), np.int64)
    cells = kernels.write_codes(
        class_table(), marking, words.data, words.offsets, order, codes, ends
    )
    return codes[:cells], ends


def _require_utf8(batch: WordBatch) -> None:
    import pyarrow as pa

    try:
        batch.words.to_arrow().cast(pa.large_string())
    except pa.ArrowInvalid:
        invalid = (
            word for word in batch.words.to_list() if word.decode(errors="ignore").encode() != word
        )
        raise refusal(
            "The word {!r} in the word table is not UTF-8, which this model needs. "
            "Filter such rows out of the table, or use {model:byte-bpe}.",
            next(invalid)[:40],
        ) from None
