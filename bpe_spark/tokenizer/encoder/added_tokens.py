"""Find added tokens in texts, the leftmost and then the longest, and cut them out.

What is left of a text are its parts: one before each token, and one after the last. Parts may be
empty. So `a<s><s>b` has the parts "a", "" and "b", which are followed by `<s>`, `<s>` and NO_TOKEN.

The tokens form a trie with one row per node and one column per class of bytes.
`reference.cut_added_tokens` is the plain version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpe_spark.arrays import I32, I64, PADDING, U8, U32, Array, Texts, offsets_of
from bpe_spark.kernels.intrinsics import (
    clear_lowest_bit,
    copy64,
    get,
    put,
    range_mask,
    shift_right,
    trailing_zeros,
)
from bpe_spark.kernels.jit import inline, kernel
from bpe_spark.kernels.numba_private import bind
from bpe_spark.pretokenize.characters import WHITESPACE, class_table, read_character, skip_run
from bpe_spark.pretokenize.ranges import Ranges
from bpe_spark.tokenizer.engine import Encoded
from bpe_spark.tokenizer.models.byte_bpe import AddedToken

NO_TOKEN = -1
_MOST_STARTS = 8
_SPECIAL, _LSTRIP, _RSTRIP = 1, 2, 4


class TokenTrie(NamedTuple):
    """The added tokens as a trie, in arrays that a kernel can walk."""

    columns: I32  # by byte; column 0 leads nowhere
    children: I32  # by node and column; node 0 is the root, so 0 also means "no child"
    ids: I32  # by node: the token that ends there, or NO_TOKEN
    flags: I32  # by node
    starts: I32  # rows of the lowest and highest first byte, and the same for the second


@dataclass(frozen=True, eq=False)
class Cut:
    """Texts cut at their added tokens: the parts between the tokens, and the tokens' IDs."""

    parts: Texts
    token_ids: I32  # by part: the token after it, or NO_TOKEN if it ends its text
    stripped_bytes: int

    @property
    def first_parts(self) -> I64:
        """Each text's first part: text i has those from `first_parts[i]` to the next entry."""
        return np.append(0, np.flatnonzero(self.token_ids == NO_TOKEN) + 1)

    def rejoin(self, parts: Encoded) -> Encoded:
        """Put the tokens back between the encoded parts."""
        is_token = self.token_ids != NO_TOKEN
        ids = np.empty(len(parts.ids) + np.count_nonzero(is_token), np.uint32)
        _rejoin(parts.ids, parts.offsets, self.token_ids, ids)
        return Encoded(ids, (parts.offsets + offsets_of(is_token))[self.first_parts], parts.losses)


class AddedTokenFinder:
    """Searches batches of texts for a fixed set of added tokens."""

    def __init__(self, tokens: Sequence[AddedToken]) -> None:
        self._tokens = tokens
        self._has_ordinary = not all(token.special for token in tokens)
        self._trie = _build_trie(tokens)

    def count_texts_with_tokens(self, texts: Texts, ignored: int = 0) -> int:
        """Count the texts that hold a token, other than tokens with the `ignored` flags."""
        return (
            _count_texts_with_tokens(self._trie, ignored, texts.data, texts.offsets)
            if self._tokens
            else 0
        )

    def bound_search(self, texts: Texts, allow_special: bool) -> Callable[[], int] | None:
        """Return a call that counts the texts that `cut` would cut, or None if it never would."""
        if not (self._has_ordinary or (allow_special and self._tokens)):
            return None
        ignored = 0 if allow_special else _SPECIAL
        return bind(_count_texts_with_tokens, self._trie, ignored, texts.data, texts.offsets)

    def cut(self, texts: Texts, allow_special: bool) -> Cut | None:
        """Cut the texts at their added tokens. Return None if they hold none."""
        ignored = 0 if allow_special else _SPECIAL
        if not (
            (self._has_ordinary or allow_special) and self.count_texts_with_tokens(texts, ignored)
        ):
            return None
        return self._cut(texts, ignored, np.empty(0, np.int64))

    def cut_within(self, texts: Texts, ranges: Ranges) -> Cut:
        """Cut the texts only at the tokens that lie wholly inside one of the ranges."""
        return self._cut(texts, 0, _bounds(texts, ranges))

    def have_tokens_outside(self, texts: Texts, ranges: Ranges) -> Array:
        """Return, for each text, whether it holds a token that is not inside one of the ranges."""
        has_stray = np.zeros(len(texts), np.uint8)
        if self._tokens:
            _find_strays(self._trie, texts.data, texts.offsets, _bounds(texts, ranges), has_stray)
        return has_stray.view(bool)

    def _cut(self, texts: Texts, ignored: int, bounds: I64) -> Cut:
        max_parts = texts.nbytes + len(texts)  # what is never written takes no memory
        data = np.empty(texts.nbytes + PADDING, np.uint8)
        offsets, token_ids = np.empty(max_parts + 1, np.int64), np.empty(max_parts, np.int32)
        offsets[0] = 0
        count, stripped = _cut(
            self._trie,
            class_table(),
            ignored,
            bounds,
            texts.data,
            texts.offsets,
            data,
            offsets,
            token_ids,
        )
        return Cut(Texts(data, offsets[: count + 1]), token_ids[:count], stripped)


def _bounds(texts: Texts, ranges: Ranges) -> I64:
    """Return the ranges as positions in `texts.data`, and a last one that stops any search."""
    return np.append(ranges.among(texts.offsets), [texts.nbytes + 1] * 2)


def _build_trie(tokens: Sequence[AddedToken]) -> TokenTrie:
    contents = [token.content.encode() for token in tokens]
    used = sorted(set(b"".join(contents)))
    columns = np.zeros(256, np.int32)
    columns[used] = range(1, len(used) + 1)
    nodes = {b"": 0}
    for content in contents:
        for length in range(1, len(content) + 1):
            nodes.setdefault(content[:length], len(nodes))
    children = np.zeros((len(nodes), len(used) + 1), np.int32)
    for prefix, node in list(nodes.items())[1:]:
        children[nodes[prefix[:-1]], columns[prefix[-1]]] = node
    ids, flags = np.full(len(nodes), NO_TOKEN, np.int32), np.zeros(len(nodes), np.int32)
    for token, content in zip(tokens, contents, strict=True):
        node = nodes[content]
        ids[node] = token.id
        flags[node] = _SPECIAL * token.special | _LSTRIP * token.lstrip | _RSTRIP * token.rstrip
    return TokenTrie(columns, children, ids, flags, np.array(_starts(contents), np.int32).ravel())


def _starts(contents: list[bytes]) -> list[list[int]]:
    """Return the ranges of first and second bytes with which a token may start."""
    firsts = sorted({content[0] for content in contents})
    if len(firsts) > _MOST_STARTS:
        return [[firsts[0], firsts[-1], 0, 0xFF]]
    rows = []
    for first in firsts:
        seconds = b"".join(text[1:2] or b"\0\xff" for text in contents if text[0] == first)
        rows.append([first, first, min(seconds), max(seconds)])
    return rows


@inline
def _possible_starts(starts: I32, data: U8, position: int) -> int:
    """Return a bit for each of the next 63 bytes at which a token may start."""
    mask = 0
    for row in range(0, len(starts), 4):
        first = range_mask(data, position, get(starts, row), get(starts, row + 1))
        second = range_mask(data, position, get(starts, row + 2), get(starts, row + 3))
        mask |= first & shift_right(second, 1)
    return mask


@inline
def _longest_match(trie: TokenTrie, data: U8, position: int, end: int) -> tuple[int, int]:
    """Return the end and the node of the longest token at `position`. Node 0 means none."""
    width = trie.children.shape[1]
    node = longest = longest_end = 0
    while position < end:
        node = get(trie.children, node * width + get(trie.columns, get(data, position)))
        position += 1
        if not node:
            break
        if get(trie.ids, node) != NO_TOKEN:
            longest, longest_end = node, position
    return longest_end, longest


@inline
def _next_match(trie: TokenTrie, data: U8, start: int, end: int) -> tuple[int, int, int]:
    """Return the start, end and node of the next token, or `end, end, 0` if there is none."""
    for block in range(start, end, 63):
        places = _possible_starts(trie.starts, data, block)
        while places:
            first, places = block + trailing_zeros(places), clear_lowest_bit(places)
            after, node = _longest_match(trie, data, first, end)
            if node:
                return first, after, node
    return end, end, 0


@kernel
def _count_texts_with_tokens(trie: TokenTrie, ignored: int, data: U8, offsets: I64) -> int:
    count = 0
    for text in range(len(offsets) - 1):
        _, position, node = _next_match(trie, data, get(offsets, text), get(offsets, text + 1))
        while get(trie.flags, node) & ignored:
            _, position, node = _next_match(trie, data, position, get(offsets, text + 1))
        count += node != 0
    return count


@inline
def _range_from(bounds: I64, at: int, position: int) -> int:
    """Return the index in `bounds`, from `at` on, of the first range that ends past `position`."""
    while get(bounds, at + 1) <= position:
        at += 2
    return at


@kernel
def _find_strays(trie: TokenTrie, data: U8, offsets: I64, bounds: I64, has_stray: U8) -> None:
    at = 0
    for text in range(len(has_stray)):
        first, after, node = _next_match(trie, data, get(offsets, text), get(offsets, text + 1))
        while node:
            at = _range_from(bounds, at, first)
            if first < get(bounds, at) or after > get(bounds, at + 1):
                put(has_stray, text, 1)
                break
            first, after, node = _next_match(trie, data, after, get(offsets, text + 1))


@kernel
def _rejoin(parts: U32, offsets: I64, token_ids: I32, ids: U32) -> None:
    end = 0
    for part in range(len(token_ids)):
        start, stop = get(offsets, part), get(offsets, part + 1)
        for step in range(stop - start):
            put(ids, end + step, get(parts, start + step))
        end += stop - start
        if get(token_ids, part) != NO_TOKEN:
            put(ids, end, get(token_ids, part))
            end += 1


@inline
def _whitespace_start(classes: U8, data: U8, floor: int, position: int) -> int:
    """Return the start of the whitespace that ends at `position`, but no less than `floor`."""
    while position > floor:
        previous = position - 1
        while previous > floor and get(data, previous) & 0xC0 == 0x80:
            previous -= 1
        if not read_character(classes, data, previous, position)[0] & WHITESPACE:
            break
        position = previous
    return position


@kernel
def _cut(
    trie: TokenTrie,
    classes: U8,
    ignored: int,
    bounds: I64,
    data: U8,
    offsets: I64,
    kept: U8,
    ends: I64,
    token_ids: I32,
) -> tuple[int, int]:
    """Write the parts to `kept` and `ends`, and the token after each to `token_ids`.

    Return the number of parts, and of bytes stripped. If there are `bounds`, only tokens inside
    those ranges count.
    """
    count = stripped = at = 0
    for text in range(len(offsets) - 1):
        part, end = get(offsets, text), get(offsets, text + 1)
        position = part
        while True:
            first, position, node = _next_match(trie, data, position, end)
            if node and len(bounds):
                at = _range_from(bounds, at, first)
                stop = get(bounds, at + 1) if get(bounds, at) <= first else first
                position, node = _longest_match(trie, data, first, stop)
                if not node:
                    position = first + 1
                    continue
            flags = get(trie.flags, node)
            if flags & ignored:
                continue
            length = position - first
            if flags & _LSTRIP:
                first = _whitespace_start(classes, data, part, first)
            if flags & _RSTRIP:
                position = skip_run(classes, data, position, end, WHITESPACE)
            stripped += position - first - length
            out = get(ends, count)
            for done in range(0, first - part, 64):
                copy64(kept, out + done, data, part + done)
            put(token_ids, count, get(trie.ids, node))
            count += 1
            put(ends, count, out + first - part)
            part = position
            if not node:
                break
    return count, stripped
