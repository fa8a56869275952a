"""Keep new tokens to chosen scripts, so that text with none of their characters keeps its IDs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bpe_spark.arrays import Array, Texts
from bpe_spark.pretokenize.unicode import mask_of, named_set, ranges_of

_CUT_CHARACTER = re.compile(
    rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)


@dataclass(frozen=True)
class Scripts:
    """A set of Unicode scripts, such as Greek and Cyrillic."""

    names: Sequence[str]

    def admits(self, token: bytes) -> bool:
        """Return whether a token holds a character of the scripts, or ends in the start of one.

        Such a start counts only if no character of another script begins with the same bytes.
        """
        if any(self._chosen[ord(character)] for character in token.decode(errors="ignore")):
            return True
        if not (cut := _CUT_CHARACTER.search(token)):
            return False
        lead, *continuation = cut[0]
        length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
        code, open_bits = lead & 0x7F >> length, 6 * (length - len(cut[0]))
        for byte in continuation:
            code = code << 6 | byte & 0x3F
        span = slice(code << open_bits, code + 1 << open_bits)
        return bool(
            self._chosen[span].any() and (self._chosen[span] | self._unassigned[span]).all()
        )

    def are_in(self, words: Texts) -> Array:
        """Tell for each word whether it holds a character of the scripts."""
        return matches(words, self._codes)

    @cached_property
    def _codes(self) -> int:
        return sum({named_set(name, "script") for name in self.names})

    @cached_property
    def _chosen(self) -> Array:
        return mask_of(self._codes)

    @cached_property
    def _unassigned(self) -> Array:
        return mask_of(named_set("Cn"))


def matches(words: Texts, codes: int, *, at_start: bool = False) -> Array:
    """Tell for each word whether it holds one of a set of characters, or starts with one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    ranges = "".join(rf"\x{{{first:X}}}-\x{{{last:X}}}" for first, last in ranges_of(codes))
    column = words.to_arrow().view(pa.large_utf8())
    regex = f"^[{ranges}]" if at_start else f"[{ranges}]"
    has_match: Array = pc.match_substring_regex(column, regex).to_numpy(zero_copy_only=False)
    return has_match
