import functools
import re
from collections.abc import Callable

# Takes UTF-8 and a position, and returns the next safe split point, if there is one.
SplitPointFinder = Callable[[bytes, int], int | None]

# The regexes for safe split points. A match ends at the point.
_VISIBLE = (
    rb"(?:[!-~]"
    rb"|[\xc3-\xdf][\x80-\xbf]"  # U+00C0 to U+07FF
    rb"|[\xe0\xe4-\xef][\x80-\xbf]{2})"  # Indic scripts, Thai, Han or Hangul
)
BEFORE_WHITESPACE = _VISIBLE + rb"(?=[ \t\n\r])"
AFTER_WORD = (
    _VISIBLE + rb"(?= )"
    rb"|[0-9A-Za-z](?=[\t\n\r!-&(-/:-@])"  # an ASCII letter or digit, then a break or punctuation
    rb"|[\xe5-\xe9][\x80-\xbf]{2}(?=[\t\n\r]|\xe3\x80[\x81\x82]|\xef\xbc\x8c)"  # Han, then a stop
)
# For a pattern that keeps words together.
AFTER_PHRASE = _VISIBLE + rb"(?=  )|[A-Za-z](?=[0-9]|[!-/]{2})|[0-9](?=[A-Za-z ])"


def split_point_finder(split_point: bytes | None) -> SplitPointFinder | None:
    return functools.partial(_find_split_point, re.compile(split_point)) if split_point else None


def _find_split_point(split_point: re.Pattern[bytes], data: bytes, start: int) -> int | None:
    match = split_point.search(data, start)
    return match.end() if match else None
