"""Cut texts into pieces, the words that merges never cross."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

from bpe_spark.arrays import I64, Texts
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.pretokenize.normalizers import normalize_string, normalize_texts
from bpe_spark.pretokenize.patterns import (
    DEFAULT_PATTERN,
    DIGIT_SPLITS,
    FAMILIES,
    NORMALIZERS,
    PATTERNS,
    UNICODE_VERSION,
    Pattern,
    name_of_splits,
    refuse_unknown_name,
)
from bpe_spark.pretokenize.regex.dialects import ONIGURUMA, PYTHON, TIKTOKEN
from bpe_spark.pretokenize.regex.parser import parse, parsed
from bpe_spark.pretokenize.regex.spelling import translate
from bpe_spark.pretokenize.regex.tree import PatternError
from bpe_spark.pretokenize.scanners import chain
from bpe_spark.pretokenize.split_points import SplitPointFinder, split_point_finder
from bpe_spark.progress import log


@dataclass(frozen=True)
class PreTokenizer:
    """The rules that decide a text's pieces: normalizers, then a split of digits, then a pattern.

    `pattern` is a name in PATTERNS, which has no dialect, or a regex in `dialect`. A regex that
    comes with no dialect is read as tiktoken reads it or, failing that, as the `regex` package
    does.
    """

    pattern: str = DEFAULT_PATTERN
    normalize: tuple[str, ...] = ()  # of NORMALIZERS, applied in this order
    digits: str | None = None  # of DIGIT_SPLITS
    dialect: str | None = None
    before: tuple[str, ...] = ()  # regexes that split the text ahead of the pattern, in turn

    def __post_init__(self) -> None:
        object.__setattr__(self, "normalize", tuple(self.normalize))
        if not {*self.normalize} <= {*NORMALIZERS} or self.digits not in (None, *DIGIT_SPLITS):
            raise refusal(
                "{normalize} takes {}, and {digits} {}.",
                ", ".join(NORMALIZERS),
                ", ".join(DIGIT_SPLITS),
            )
        canonical = _canonical_form(self.pattern, self.dialect, tuple(self.before))
        for name, value in zip(("pattern", "dialect", "before"), canonical, strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        dialect, before = data.get("dialect", PYTHON), data.get("before", ())
        return cls(data["pattern"], data["normalize"], data["digits"], dialect, before)

    def to_json(self) -> dict[str, Any]:
        return self.identity | {"unicode_version": self.unicode_version}

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that are stored and compared.

        The dialect is left out if it is Python's, which is what version 1 of the formats assumes.
        """
        is_default = {"dialect": self.dialect in (None, PYTHON), "before": not self.before}
        return {name: value for name, value in asdict(self).items() if not is_default.get(name)}

    @property
    def traits(self) -> Pattern:
        return PATTERNS.get(self.pattern) or Pattern(self.pattern, before=self.before)

    @property
    def is_named(self) -> bool:
        return self.pattern in PATTERNS

    @property
    def regex(self) -> str:
        return self.traits.regex

    @property
    def regexes(self) -> tuple[str, ...]:
        return (*self.traits.before, self.regex)

    def regexes_in(self, dialect: str) -> list[str]:
        """Return the regexes translated to a dialect. Raise PatternError if they cannot be."""
        if self.is_named:
            return list(self.regexes)
        return [translate(regex, self.dialect or TIKTOKEN, dialect) for regex in self.regexes]

    @property
    def may_leave_gaps(self) -> bool:
        """Whether some text may be matched by nothing. We keep it, and tiktoken drops it."""
        return not self.traits.is_plain and self._passes[-1].may_leave_gaps

    @property
    def unsupported_reason(self) -> str | None:
        """The feature of the pattern that the compiler does not support, or None."""
        passes = () if self.is_named else self._passes
        return next(filter(None, (pass_.unsupported_reason for pass_ in passes)), None)

    def warn_if_slow(self) -> None:
        if self.unsupported_reason:
            problem = f"The pattern has {self.unsupported_reason}, so the regex package runs it"
            log.warning(Message("{}, at a tenth of the kernel's speed or less.", problem))

    @property
    def unicode_version(self) -> str:
        """The source of the character classes: our Unicode table, or a release of `regex`."""
        if self.dialect != PYTHON:
            return UNICODE_VERSION
        import regex

        return f"regex {regex.__version__}"

    @property
    def _passes(self) -> tuple[chain.Pass, ...]:
        return chain.passes_of(self.regexes, self.dialect or TIKTOKEN)

    @property
    def find_split_point(self) -> SplitPointFinder | None:
        """A function that finds the next safe split point, or None if no such point is known."""
        return split_point_finder(self.traits.split_point)

    def normalized(self, texts: Texts) -> tuple[Texts, I64]:
        """Return the normalized texts, for `chunks`, and the indices of those that changed."""
        return normalize_texts(texts, self.normalize)

    def normalize_string(self, text: str) -> str:
        return normalize_string(text, self.normalize)

    def chunks(self, texts: Texts) -> Iterator[I64]:
        """Cut normalized texts, and yield the pieces' bounds a chunk at a time.

        Piece i of a chunk is `texts.data[bounds[i] : bounds[i + 1]]`. The pieces are not empty,
        tile the texts in order, and never span two of them. A chunk starts where the one before
        ended, and may reuse its memory. The texts must be valid UTF-8.
        """
        from bpe_spark.pretokenize.digits import split_digits

        if self.digits:
            texts, _ = split_digits(texts, self.digits)
        scan = self.traits.scan
        return scan(texts) if scan else chain.scan(self._passes, texts)

    def split(self, text: str) -> list[str]:
        """Return the pieces of a text that is already normalized."""
        texts = Texts.of([text.encode()])
        chunks = (Texts(texts.data[b[0] :], b - b[0]) for b in self.chunks(texts))
        return [piece.decode() for chunk in chunks for piece in chunk.to_list()]


def _canonical_form(
    pattern: str, dialect: str | None, before: tuple[str, ...]
) -> tuple[str, str | None, tuple[str, ...]]:
    """Return the pattern, dialect and earlier splits in one form, so that equal rules are equal."""
    if pattern in PATTERNS or pattern in FAMILIES:
        return FAMILIES.get(pattern, pattern), None, ()
    if dialect is None or re.fullmatch(r"[\w-]*", pattern):  # a stored regex may look like a name
        refuse_unknown_name(pattern)
    regexes = (*before, pattern)
    if dialect == PYTHON or (dialect is None and not parsed(pattern, TIKTOKEN)):
        _require_valid_in_python(pattern)
        return pattern, PYTHON, before
    dialect = dialect or TIKTOKEN
    try:
        trees = [parse(regex, dialect) for regex in regexes]
    except PatternError as error:
        engine = "Oniguruma" if dialect == ONIGURUMA else dialect
        raise BpeSparkError(
            f"The pattern has {error}, which bpe-spark cannot read as {engine} would. "
            "Write that part with plain classes, repeats and look-arounds."
        ) from None
    if name := name_of_splits(regexes, dialect):
        return name, None, ()
    is_same_in_tiktoken = trees == [parsed(regex, TIKTOKEN) for regex in regexes]
    return pattern, TIKTOKEN if is_same_in_tiktoken else dialect, before


def _require_valid_in_python(pattern: str) -> None:
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise BpeSparkError(
            f"The pattern {pattern!r} is not a valid regex: {error}. "
            f"Mend it, or use {', '.join(PATTERNS)}."
        ) from error
