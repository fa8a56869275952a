"""Find where each turn starts and ends, for a template with no `{% generation %}` tags.

Between two messages' texts lies a *gap* that the template wrote: the end of one turn, and the
header of the next. Sample conversations show what those look like. With ChatML:

    ⟦Hi⟧<|im_end|> <|im_start|>assistant <tool_call>{"name": "⟦f⟧"}</tool_call><|im_end|>
        └─────────── header ────────────┘└─────────────────── turn ─────────────────────┘

An answer's header is the prompt that the model gets at inference, or as much of it as all answers
start with. What a turn opens with after that is the model's to write, and so is learned.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from os.path import commonprefix
from typing import NamedTuple

from bpe_spark.chat.anchors import Anchor, message_anchors
from bpe_spark.chat.errors import ConversationError, bad_record
from bpe_spark.chat.messages import ROLES, Conversation, Json, conversation_of
from bpe_spark.chat.sandbox import Span

# Kinds of turn besides the roles: an answer with tool calls, a second such answer (which some
# templates close differently), the prompt for the next answer, and either end of the text.
_CALL, _LATER_CALL, _PROMPT, _EDGE = "call", "later call", "prompt", ""
_CACHED_RESULTS = 256
_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
# The sample conversations, with a letter of _MESSAGES for each message.
_SAMPLES = "u ua uaua urur uiui uc uct ucta uctc uctaua uau sua dua".split()  # noqa: SIM905
_MESSAGES: dict[str, Json] = {
    "s": {"role": "system", "content": "Rules"},
    "d": {"role": "developer", "content": "Rules"},
    "u": {"role": "user", "content": "Question"},
    "a": {"role": "assistant", "content": "Answer"},
    "r": {"role": "assistant", "content": "Answer", "reasoning_content": "Thought"},
    "i": {"role": "assistant", "content": "<think>\nThought\n</think>\n\nAnswer"},
    "c": {
        "role": "assistant",
        "content": "",
        "tool_calls": [
            {
                "type": "function",
                "id": "123456789",
                "function": {"name": "f", "arguments": {"x": 1}},
            }
        ],
    },
    "t": {"role": "tool", "name": "f", "tool_call_id": "123456789", "content": "Result"},
}
# Renders a conversation, with the prompt for an answer or without, and says where its text went.
Traced = Callable[[Conversation, bool], tuple[str, list[Anchor]]]


class Extent(NamedTuple):
    """The range from a message's first anchor to its last."""

    start: int
    stop: int
    message: int


class TurnFinder:
    """Learns a template's headers and end tokens from samples, and finds turns by them."""

    def __init__(self, traced: Traced, special_tokens: Collection[str]) -> None:
        longest_first = sorted(special_tokens, key=len, reverse=True)
        self._tag = re.compile("|".join([*map(re.escape, longest_first), _TAG]))
        self._gaps: dict[tuple[str, str], set[str]] = defaultdict(set)  # by the kinds around them
        for sample in _SAMPLES:
            self._record_gaps(traced, sample, is_prompted=False)
        self._record_gaps(traced, "u", is_prompted=True)
        if self._gaps["user", _PROMPT] <= self._gaps["user", _EDGE]:  # the template has no prompt
            del self._gaps["user", _PROMPT]
        else:
            self._record_gaps(traced, "uct", is_prompted=True)
        # A token that opens both the conversation and an answer's header ends no turn.
        firsts = {tag[0] for gap in self._gaps[_EDGE, "user"] if (tag := self._tag.match(gap))}
        self._openers = {
            t for t in firsts if any(t in gap for gap in self._gaps["user", "assistant"])
        }
        self._headers = {role: self._find_headers(role) for role in ROLES}
        self._ends = {kind: self._find_end_tokens(kind) for kind in (*ROLES, _CALL)}
        self._places = lru_cache(_CACHED_RESULTS)(self._find_places)

    def spans(
        self, text: str, anchors: list[Anchor], messages: Sequence[Json], role: str
    ) -> list[Span]:
        """Return the spans of a role's turns. They depend only on the gaps, so they are cached."""
        starts, stops, *owners = zip(*anchors, strict=True) if anchors else [()] * 4
        gap_starts = (0, *stops)
        gaps = tuple([text[a:b] for a, b in zip(gap_starts, (*starts, len(text)), strict=True)])
        places = self._places(gaps, *owners, tuple(map(_kind, messages)), role)
        bounds = [gap_starts[gap] + offset for gap, offset in places]
        return list(zip(bounds[::2], bounds[1::2], strict=True))

    def _find_places(
        self,
        gaps: tuple[str, ...],
        messages: tuple[int, ...],
        calls: tuple[int, ...],
        kinds: tuple[str, ...],
        role: str,
    ) -> list[tuple[int, int]]:
        """Return each turn's start and stop, as a gap's number and an offset in that gap."""
        # A NUL stands for each of the record's texts, so that no search finds anything in those.
        gap_starts = list(accumulate((len(gap) + 1 for gap in gaps[:-1]), initial=0))
        anchors = [
            Anchor(stop - 1, stop, *owner)
            for stop, *owner in zip(gap_starts[1:], messages, calls, strict=True)
        ]
        bounds = chain.from_iterable(self._spans_in("\0".join(gaps), anchors, kinds, role))
        numbered = ((bisect_right(gap_starts, bound) - 1, bound) for bound in bounds)
        return [(gap, bound - gap_starts[gap]) for gap, bound in numbered]

    def _spans_in(
        self, markup: str, anchors: list[Anchor], kinds: Sequence[str], role: str
    ) -> Iterator[Span]:
        """Yield the spans of a role's turns, with those of the turns that have no text."""
        first, last = Extent(0, 0, -1), Extent(len(markup), len(markup), len(kinds))
        extents = [first, *_extents(anchors), last]
        of_role = {number for number, kind in enumerate(kinds) if _role(kind) == role}
        blank = of_role - {extent.message for extent in extents}
        for before, current, after in zip(extents, extents[1:], [*extents[2:], last], strict=False):
            if blank.intersection(range(before.message + 1, current.message)):
                yield from self._blank_turns(markup, before.stop, current.start, role)
            if current.message in of_role:
                start = self._turn_start(
                    markup, before.stop, current, role, before.message in of_role
                )
                end = self._turn_end(markup, current.stop, after.start, kinds[current.message])
                yield start, end or current.stop

    def _turn_start(
        self, markup: str, low: int, extent: Extent, role: str, follows_same_role: bool
    ) -> int:
        """Return where a turn starts: after the last header between `low` and its text."""
        places = (
            (markup.rfind(header, low, extent.start), header) for header in self._headers[role]
        )
        if ends := [place + len(header) for place, header in places if place >= 0]:
            return max(ends)
        if role != "assistant" or not self._headers[role]:
            return extent.start
        opening = markup[low : extent.start].strip()
        if follows_same_role or any(
            gap.rstrip().endswith(opening) for gap in self._gaps_into("assistant", _CALL)
        ):
            return low  # it goes on with a turn, or the template has left the header out
        raise bad_record(
            "the chat template gives message {} no header that it gives other answers, so what to "
            "learn is unclear. Mark that with {{% generation %}} in the template",
            extent.message + 1,
        )

    def _turn_end(self, markup: str, low: int, high: int, kind: str) -> int | None:
        """Return the end of the first token in `low:high` that ends such a turn, or None."""
        for tokens in (*self._ends[kind], *(self._ends["assistant"] if kind == _CALL else ())):
            places = ((markup.find(token, low, high), token) for token in tokens)
            if ends := [place + len(token) for place, token in places if place >= 0]:
                return min(ends)
        return None

    def _blank_turns(self, markup: str, low: int, high: int, role: str) -> Iterator[Span]:
        """Yield the spans of a role's turns that have no text, within one gap.

        Headers that another role shares are passed over, as a user's may also open a tool's turn.
        """
        others = self._gaps_into(*(kind for kind in (*ROLES, _CALL) if _role(kind) != role))
        headers = [
            h
            for h in self._headers[role]
            if not any(gap.rstrip().endswith(h.rstrip()) for gap in others)
        ]
        if not headers:
            return
        for header in re.compile("|".join(map(re.escape, headers))).finditer(markup, low, high):
            if end := self._turn_end(markup, header.end(), high, role):
                inside = self._tag.findall(markup, header.end(), end)
                if role == "assistant" or len(inside) == 1:
                    yield header.end(), end

    def _record_gaps(self, traced: Traced, sample: str, is_prompted: bool) -> None:
        """Render a sample, and record each of its gaps under the kinds of turn on either side."""
        conversation = conversation_of([_MESSAGES[letter] for letter in sample])
        try:
            text, anchors = traced(conversation, is_prompted)
            extents = _extents(anchors)
        except ConversationError:  # the template has no such turns
            return
        kinds = [_kind(conversation.messages[extent.message]) for extent in extents]
        kinds = [_EDGE, *kinds, _PROMPT if is_prompted else _EDGE]
        bounds = [0, *(bound for extent in extents for bound in extent[:2]), len(text)]
        for pair, start, stop in zip(pairwise(kinds), bounds[::2], bounds[1::2], strict=True):
            is_later_call = (sample, pair) == ("uctc", (_CALL, _EDGE))
            self._gaps[(_LATER_CALL, _EDGE) if is_later_call else pair].add(text[start:stop])

    def _gaps_into(self, *kinds: str) -> list[str]:
        """List the recorded gaps that come before a turn of these kinds."""
        return [gap for (_, after), gaps in self._gaps.items() if after in kinds for gap in gaps]

    def _find_headers(self, role: str) -> list[str]:
        """List the texts that may open a role's turn, the longest first.

        Each header's tails count too, since elsewhere it may lack its start or its last newline.
        """
        by_kind_before = defaultdict[str, list[str]](list)
        for (before, after), gaps in self._gaps.items():
            if _role(after) == role:
                by_kind_before[before] += gaps
        if role == "assistant":
            whole = [self._common_start(gaps) for gaps in by_kind_before.values()]
            whole += self._gaps_into(_PROMPT)
        else:
            whole = [gap for gaps in by_kind_before.values() for gap in gaps]
        tails = {
            header[start:]
            for header in whole
            for start in (
                0,
                *(match.start() for match in self._tag.finditer(header)),
                *(match.end() for match in re.finditer("\n", header)),
            )
        }
        headers = {
            form for tail in tails for form in (tail, tail.rstrip()) if re.search(r"\w", tail)
        }
        return sorted(headers, key=lambda header: (-len(header), header))

    def _find_end_tokens(self, kind: str) -> list[set[str]]:
        """List the sets of tokens that may end a turn of this kind, the likeliest set first."""
        gaps = [
            gap for (before, _), between in self._gaps.items() if before == kind for gap in between
        ]
        common = self._common_start(gaps)
        closing = [
            tag[0]
            for tag in self._tag.finditer(common)
            if not all(gap[tag.end() :][:1].isalpha() for gap in gaps)  # as a header's role is
            and tag[0] not in self._openers
        ]
        # In some templates only the next turn's first token ends one.
        is_closed = any(map(self._tag.search, self._gaps.get(("assistant", _EDGE), ())))
        if closing and (kind != _CALL or is_closed):
            return [*(self._find_end_tokens(_LATER_CALL) if kind == _CALL else ()), {closing[-1]}]
        following = (self._tag.search(gap, len(common)) for gap in gaps)
        return [{tag[0] for tag in following if tag}, set(closing[-1:])]

    def _common_start(self, gaps: list[str]) -> str:
        """Return the gaps' common prefix, cut back so that it ends inside no tag or word."""
        size = len(commonprefix(gaps))  # noqa: RUF071
        for gap in gaps:
            for part in (*self._tag.finditer(gap), *re.finditer(r"\w+", gap)):
                size = part.start() if part.start() < size < part.end() else size
        return gaps[0][:size] if gaps else ""


def _kind(message: Json) -> str:
    """Return a message's role, or _CALL for an answer with tool calls."""
    if "tool_calls" in message and message["role"] == "assistant":
        return _CALL
    return str(message["role"])


def _role(kind: str) -> str:
    return "assistant" if kind in (_CALL, _PROMPT) else kind


def _extents(anchors: list[Anchor]) -> list[Extent]:
    """Join each message's neighbouring anchors into one extent, in the text's order."""
    extents: list[Extent] = []
    for start, stop, message, _ in message_anchors(anchors):
        if extents and extents[-1].message == message:
            start = extents.pop().start
        extents.append(Extent(start, stop, message))
    return extents
