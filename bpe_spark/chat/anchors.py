"""Find where a template has put each message's text, whatever it trims, drops or escapes.

The conversation is rendered once more, with numbered brackets around its strings:

    <|user|>⟦0:Hi⟧<|end|><|assistant|>⟦1:Hello⟧<|end|>

Without the brackets, that must equal the true rendering. Each pair then gives an *anchor*: a range
of the text that came from the record. All else is the template's markup, and only there do special
tokens count. The real brackets are `~@0@1;Hello~@0@;`, with a delimiter that the text lacks.

A template may cut a string at a *marker* such as `</think>`, and so cut a pair in two. Then the
conversation is traced again, with a pair on each side of each marker.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from itertools import count
from typing import Any, NamedTuple, cast

from bpe_spark.chat.errors import ConversationError, bad_record
from bpe_spark.chat.messages import REASONING_KEYS, Conversation, Json, function_of, has_parts
from bpe_spark.chat.variants import INLINE_REASONING

NO_MESSAGE = -1  # the owner of text that is only traced so that it cannot be a special token
_NAMING_KEYS = ("role", "type", "id", "name", "tool_call_id")  # templates compare their values


class Anchor(NamedTuple):
    """A range of the rendered text that came from the record.

    `message` is the message's number. If the range is a tool call's name, `call` numbers that call
    from 1.
    """

    start: int
    stop: int
    message: int
    call: int = 0


def anchors_in(span: tuple[int, int], anchors: list[Anchor]) -> list[Anchor]:
    """Return the anchors that overlap the span. The anchors must be in order."""
    first = bisect_right(anchors, span[0], key=lambda anchor: anchor.stop)
    return anchors[first : bisect_right(anchors, span[1] - 1, key=lambda anchor: anchor.start)]


def message_anchors(anchors: list[Anchor]) -> list[Anchor]:
    """Drop the anchors that belong to no message, and the repeats of a call's name.

    A tool's turn may print the name again, and that is no part of the call.
    """
    seen_calls, kept = set[tuple[int, int]](), []
    for anchor in anchors:
        call = anchor.message, anchor.call
        if anchor.message != NO_MESSAGE and call not in seen_calls:
            kept.append(anchor)
            if anchor.call:
                seen_calls.add(call)
    return kept


class Omission(NamedTuple):
    """A part of a message, or of the whole record, that the template has left out."""

    kind: str
    message: int
    key: str = ""  # the message's key, if the kind is "key"


class Trace(NamedTuple):
    """Where a conversation's strings are in the rendered text, and which are missing."""

    anchors: list[Anchor]
    omissions: list[Omission]


class Tracer:
    """Traces the conversations of one template, which looks for these `markers`."""

    def __init__(self, markers: Collection[str], special_tokens: Collection[str]) -> None:
        # A marker stays outside the brackets, so one that holds a special token is a last resort.
        harmless = [m for m in markers if not any(token in m for token in special_tokens)]
        patterns = {
            "|".join(map(re.escape, sorted(group, key=len)[::-1])) for group in (harmless, markers)
        }
        self._markers = [
            None,
            *(re.compile(f"({pattern})") for pattern in sorted(patterns, key=len) if pattern),
        ]
        # A string with none of these characters cannot be part of a special token.
        self._token_chars = {
            char for token in special_tokens for char in token if not char.isalnum()
        }
        self._token_chars -= {"_", "-", " "}

    def trace(
        self, conversation: Conversation, text: str, render: Callable[[Conversation], str]
    ) -> Trace:
        """Trace a conversation whose true rendering is `text`. The try that loses least wins."""
        delimiter = next(
            candidate for candidate in map("~@{}@".format, count()) if candidate not in text
        )
        best = None
        for markers in self._markers:
            brackets = _Brackets(delimiter, markers, self._token_chars)
            bracketed = brackets.around(conversation)
            if markers and not brackets.has_split:
                continue
            try:
                places = list(_bracket_places(render(bracketed), delimiter, text))
            except ConversationError:
                continue
            trace = brackets.trace_of(places)
            if best is None or len(trace.omissions) < len(best.omissions):
                best = trace
            if not best.omissions:
                break
        if best is None:
            raise bad_record(
                "the chat template changes its text in a way that cannot be followed, so its own "
                "special tokens cannot be told from the messages'"
            )
        return best


class _Bracketed(str):
    """A bracketed string that still equals the plain one, since a template may compare them."""

    plain: str

    def __eq__(self, other: object) -> bool:
        return self.plain == getattr(other, "plain", other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.plain)


class _BracketedKey(_Bracketed):
    """A bracketed key that sorts as the plain one, since `dictsort` orders by `lower()`."""

    def lower(self) -> str:
        return self.plain.lower()


def _bracketed_as(plain: str, text: str, kind: type[_Bracketed] = _Bracketed) -> _Bracketed:
    bracketed = kind(text)
    bracketed.plain = plain
    return bracketed


class _Piece(NamedTuple):
    """Who owns a bracketed string. If it must appear, `omission` says what is lost without it."""

    message: int
    call: int = 0
    omission: Omission | None = None


class _Brackets:
    """Puts brackets around the strings of one conversation, and remembers who owns each pair."""

    def __init__(
        self, delimiter: str, markers: re.Pattern[str] | None, token_chars: set[str]
    ) -> None:
        self._delimiter, self._markers, self._token_chars = delimiter, markers, token_chars
        self._pieces: list[_Piece] = []  # by the number in their brackets
        self.has_split = False

    def around(self, conversation: Conversation) -> Conversation:
        unowned = _Piece(NO_MESSAGE)
        return conversation._replace(
            messages=[self._message(*numbered) for numbered in enumerate(conversation.messages)],
            tools=self._value(conversation.tools, unowned),
            documents=self._value(conversation.documents, unowned),
            variables=self._value(conversation.variables, unowned),
        )

    def trace_of(self, places: list[tuple[int, int, int]]) -> Trace:
        """Make the trace from the start, the stop and the number of each pair that appeared."""
        anchors = [Anchor(start, stop, *self._pieces[number][:2]) for start, stop, number in places]
        shown = {number for _, _, number in places}
        missing = (piece for number, piece in enumerate(self._pieces) if number not in shown)
        return Trace(anchors, list(dict.fromkeys(p.omission for p in missing if p.omission)))

    def _message(self, number: int, message: Json) -> Json:
        reasoning = self._value(
            message.get("reasoning_content"), _required_piece(number, "reasoning")
        )
        bracketed: Json = {}
        for key, value in message.items():
            if key == "tool_calls":
                bracketed[key] = [self._call(call, number, at) for at, call in enumerate(value, 1)]
            elif key in REASONING_KEYS and value:
                bracketed[key] = reasoning  # under whichever name the template reads it
            elif key == "content" and has_parts(message):
                bracketed[key] = [
                    self._value({**part, "text": ""}, _Piece(NO_MESSAGE))
                    | {"text": self._text(part["text"], number, message)}
                    for part in value
                ]
            elif key == "content" and isinstance(value, str):
                bracketed[key] = self._text(value, number, message)
            else:
                bracketed[key] = self._value(
                    value, _Piece(NO_MESSAGE if key in _NAMING_KEYS else number)
                )
        return bracketed

    def _text(self, text: str, number: int, message: Json) -> str:
        """Bracket a message's text. Inline reasoning's tags stay outside, and count as markup."""
        kind = "system" if message["role"] in ("system", "developer") else "text"
        piece = _required_piece(number, "call-text" if "tool_calls" in message else kind)
        is_inline = message["role"] == "assistant" and "</think>" in text
        if not (inline := is_inline and INLINE_REASONING.match(text)):
            return cast(str, self._value(text, piece))
        opening, reasoning, closing, answer = inline.groups("")
        reasoning = self._value(reasoning, _required_piece(number, "reasoning"))
        return _bracketed_as(text, opening + reasoning + closing + self._value(answer, piece))

    def _call(self, call: Json, number: int, position: int) -> Json:
        function, unowned = dict(function_of(call)), _Piece(NO_MESSAGE)
        name = self._pair(function["name"], _Piece(number, position, Omission("call", number)))
        function["name"] = _bracketed_as(function["name"], name)
        if "arguments" in function:
            function["arguments"] = self._value(function["arguments"], unowned)
        rest: Json = self._value(
            {k: v for k, v in call.items() if k not in ("function", *function)}, unowned
        )
        return call | rest | ({"function": function} if "function" in call else function)

    def _value(self, value: Any, piece: _Piece, kind: type[_Bracketed] = _Bracketed) -> Any:
        """Bracket every string in a value, and its keys, so that one of numbers has an anchor."""
        if isinstance(value, list):
            return [self._value(item, piece) for item in value]
        if isinstance(value, dict):
            return {
                self._value(key, piece, _BracketedKey): self._value(
                    item, _Piece(NO_MESSAGE) if key == "type" else piece
                )
                for key, item in value.items()
            }
        if not isinstance(value, str) or (
            piece.message == NO_MESSAGE and self._token_chars.isdisjoint(value)
        ):
            return value
        parts = self._markers.split(value) if self._markers else [value]  # every second is a marker
        self.has_split |= len(parts) > 1
        parts[::2] = [self._pair(part, piece) for part in parts[::2]]
        return _bracketed_as(value, "".join(parts), kind)

    def _pair(self, text: str, piece: _Piece) -> str:
        """Bracket one string, inside its outer whitespace, which a template may trim."""
        if not (inner := text.strip()):
            return text
        start = len(text) - len(text.lstrip())
        pair = f"{self._delimiter}{len(self._pieces)};{inner}{self._delimiter};"
        self._pieces.append(piece)
        return text[:start] + pair + text[start + len(inner) :]


def _required_piece(message: int, kind: str) -> _Piece:
    return _Piece(message, 0, Omission(kind, message))


def _bracket_places(bracketed: str, delimiter: str, text: str) -> Iterator[tuple[int, int, int]]:
    """Yield the start and the stop in `text`, and the number, of each pair of brackets.

    Raise ConversationError unless `bracketed` is `text` with brackets added.
    """
    first, *parts = bracketed.split(delimiter)
    position, is_same = len(first), text.startswith(first) and len(parts) % 2 == 0
    for opening, closing in zip(parts[::2], parts[1::2], strict=False):
        label, _, inner = opening.partition(";")
        stop = position + len(inner)
        is_same &= label.isdigit() and closing[:1] == ";"
        is_same &= text.startswith(inner, position) and text.startswith(closing[1:], stop)
        if not is_same:
            break
        yield position, stop, int(label)
        position = stop + len(closing) - 1
    if not is_same or position != len(text):
        raise ConversationError
