"""Cut texts into pieces, the words that merges never cross."""

import functools
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Self

import numpy as np

from bpe_spark.arrays import I64, Texts
from bpe_spark.errors import BpeSparkError, refusal
from bpe_spark.text.normalizers import normalize_string, normalize_texts
from bpe_spark.text.patterns import (
    DEFAULT_PATTERN,
    DIGIT_SPLITS,
    NORMALIZERS,
    PATTERNS,
    UNICODE_VERSION,
    Pattern,
    canonical_pattern,
)
from bpe_spark.text.seams import SeamFinder, seam_finder


@dataclass(frozen=True)
class PreTokenizer:
    """All that decides a text's pieces: it is normalized, digits are set apart, a pattern cuts it.

    `pattern` is a name in PATTERNS, or a regex.
    """

    pattern: str = DEFAULT_PATTERN
    normalize: tuple[str, ...] = ()  # of NORMALIZERS, applied in this order
    digits: str | None = None  # of DIGIT_SPLITS

    def __post_init__(self) -> None:
        object.__setattr__(self, "normalize", tuple(self.normalize))
        if not {*self.normalize} <= {*NORMALIZERS} or self.digits not in (None, *DIGIT_SPLITS):
            raise refusal(
                "{normalize} takes {}, and {digits} {}.",
                ", ".join(NORMALIZERS),
                ", ".join(DIGIT_SPLITS),
            )
        object.__setattr__(self, "pattern", canonical_pattern(self.pattern))
        if not self.is_compiled:
            _compile(self.regex)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(data["pattern"], data["normalize"], data["digits"])

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"unicode_version": self.unicode_version}

    @property
    def traits(self) -> Pattern:
        return PATTERNS.get(self.pattern) or Pattern(self.pattern)

    @property
    def is_compiled(self) -> bool:
        return self.traits.scan is not None

    @property
    def regex(self) -> str:
        return self.traits.regex

    @property
    def unicode_version(self) -> str:
        """Whose character classes decide: our table's, or those of a release of `regex`."""
        if self.is_compiled:
            return UNICODE_VERSION
        import regex

        return f"regex {regex.__version__}"

    @property
    def find_seam(self) -> SeamFinder | None:
        """How to find places where a text may be cut in two without changing its pieces."""
        return seam_finder(self.traits.seam)

    def normalized(self, texts: Texts) -> tuple[Texts, I64]:
        """What `chunks` is to be given, and the indices of the texts that changed."""
        return normalize_texts(texts, self.normalize)

    def normalize_string(self, text: str) -> str:
        return normalize_string(text, self.normalize)

    def chunks(self, texts: Texts) -> Iterator[I64]:
        """Yield arrays of bounds: piece i is `texts.data[bounds[i] : bounds[i + 1]]`.

        The pieces are not empty, tile the texts in order, and never span two of them. A chunk
        starts where the one before ended, and may reuse its memory. The texts are valid UTF-8.
        """
        from bpe_spark.text.digits import split_digits
        from bpe_spark.text.scanners.windowed import CHUNK_PIECES

        if self.digits:
            texts, _ = split_digits(texts, self.digits)
        if scan := self.traits.scan:
            yield from scan(texts)
            return
        ends, position = _regex_piece_ends(_compile(self.regex), texts), 0
        while chunk := list(islice(ends, CHUNK_PIECES)):
            yield np.array([position, *chunk], np.int64)
            position = chunk[-1]

    def split(self, text: str) -> list[str]:
        """The pieces of a text that is already normalized."""
        texts = Texts.of([text.encode()])
        chunks = (Texts(texts.data[b[0] :], b - b[0]) for b in self.chunks(texts))
        return [piece.decode() for chunk in chunks for piece in chunk.to_list()]


@functools.cache
def _compile(pattern: str) -> Any:
    import regex

    names = ", ".join(PATTERNS)
    if re.fullmatch(r"[\w-]*", pattern):  # a misspelt name is a valid regex that splits nothing
        raise BpeSparkError(f"There is no pattern named {pattern!r}. Use {names} or a regex.")
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise BpeSparkError(
            f"The pattern {pattern!r} is not a valid regex: {error}. Mend it, or use {names}."
        ) from error


def _regex_piece_ends(pattern: Any, texts: Texts) -> Iterator[int]:
    """Matches are pieces, and so is each stretch between them."""
    position = 0
    for data in texts.to_list():
        text, done = data.decode(), 0
        for match in pattern.finditer(text):
            for cut in match.span():
                if cut > done:
                    position += len(text[done:cut].encode())
                    done = cut
                    yield position
        if done < len(text):
            position += len(text[done:].encode())
            yield position
