"""Find where a template has put each message's text, whatever it trims, drops or escapes.

The conversation is rendered once more, with brackets around its strings. Without the brackets that
must be the true rendering, and they then show what came from which message:

    <|user|>⟦0:Hi⟧<|end|><|assistant|>⟦1:Hello⟧<|end|>

A bracket would hide the `</think>` that a template looks for, so if need be the text on each side
of such a marker gets its own.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from itertools import count
from typing import Any, NamedTuple, cast

from bpe_spark.chat.errors import ConversationError, bad_record
from bpe_spark.chat.messages import REASONING_KEYS, Conversation, Json, function_of, has_parts
from bpe_spark.chat.spellings import INLINE_REASONING

NO_MESSAGE = -1  # the owner of text that is only traced so that it cannot be a special token
_NAMING_KEYS = ("role", "type", "id", "name", "tool_call_id")  # templates compare their values


class Anchor(NamedTuple):
    """Text that came from the record. `call` numbers the tool call whose name it is, from 1."""

    start: int
    stop: int
    message: int
    call: int = 0


def touching(span: tuple[int, int], anchors: list[Anchor]) -> list[Anchor]:
    """Find those of the anchors, which are in order, that share some text with the span."""
    first = bisect_right(anchors, span[0], key=lambda anchor: anchor.stop)
    return anchors[first : bisect_right(anchors, span[1] - 1, key=lambda anchor: anchor.start)]


def without_echoes(anchors: list[Anchor]) -> list[Anchor]:
    """Keep the messages' own text. A tool's turn may name the call again, which is not the call."""
    named, kept = set[tuple[int, ...]](), []
    for anchor in anchors:
        if anchor.message != NO_MESSAGE and anchor[2:] not in named:
            kept.append(anchor)
            named.update([anchor[2:]] if anchor.call else [])
    return kept


class Omission(NamedTuple):
    """Something of a message, or of the whole record, that is not in the text."""

    kind: str
    message: int
    key: str = ""  # of the message, if that is its kind


class Trace(NamedTuple):
    anchors: list[Anchor]
    omissions: list[Omission]


class Tracer:
    def __init__(self, markers: Collection[str], special_tokens: Collection[str]) -> None:
        harmless = [own for own in markers if not any(token in own for token in special_tokens)]
        patterns = {
            "|".join(map(re.escape, sorted(own, key=len)[::-1])) for own in (harmless, markers)
        }
        self._markers = [
            None,
            *(re.compile(f"({own})") for own in sorted(patterns, key=len) if own),
        ]
        self._signs = {char for token in special_tokens for char in token if not char.isalnum()}
        self._signs -= {"_", "-", " "}

    def trace(
        self, conversation: Conversation, text: str, render: Callable[[Conversation], str]
    ) -> Trace:
        """`text` is the true rendering."""
        sign = next(own for own in map("~@{}@".format, count()) if own not in text)
        found = None
        for markers in self._markers:
            brackets = _Brackets(sign, markers, self._signs)
            bracketed = brackets.around(conversation)
            if markers and not brackets.has_split:
                continue
            try:
                places = list(_places(render(bracketed), sign, text))
            except ConversationError:
                continue
            trace = brackets.trace_of(places)
            if found is None or len(trace.omissions) < len(found.omissions):
                found = trace
            if not found.omissions:
                break
        if found is None:
            raise bad_record(
                "the chat template changes its text in a way that cannot be followed, so its own "
                "special tokens cannot be told from the messages'"
            )
        return found


class _Bracketed(str):
    """Equal to what it was, since a template may compare one message with another."""

    plain: str

    def __eq__(self, other: object) -> bool:
        return self.plain == getattr(other, "plain", other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.plain)


class _BracketedKey(_Bracketed):
    """Sorts as it did, since `dictsort` orders keys by their lower case."""

    def lower(self) -> str:
        return self.plain.lower()


def _standing_for(plain: str, text: str, kind: type[_Bracketed] = _Bracketed) -> _Bracketed:
    bracketed = kind(text)
    bracketed.plain = plain
    return bracketed


class _Piece(NamedTuple):
    """A bracketed text. If it must show, `omission` says what it is part of."""

    message: int
    call: int = 0
    omission: Omission | None = None


class _Brackets:
    def __init__(self, sign: str, markers: re.Pattern[str] | None, signs: set[str]) -> None:
        self._sign, self._markers, self._signs = sign, markers, signs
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
        """`places` have the start, the stop and the number of each piece that showed."""
        anchors = [Anchor(start, stop, *self._pieces[number][:2]) for start, stop, number in places]
        shown = {number for _, _, number in places}
        missing = (piece for number, piece in enumerate(self._pieces) if number not in shown)
        return Trace(anchors, list(dict.fromkeys(p.omission for p in missing if p.omission)))

    def _message(self, number: int, message: Json) -> Json:
        reasoning = self._value(message.get("reasoning_content"), _required(number, "reasoning"))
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
        """The tags of inline reasoning stay outside, as if the template had written them."""
        kind = "system" if message["role"] in ("system", "developer") else "text"
        piece = _required(number, "call-text" if "tool_calls" in message else kind)
        is_inline = message["role"] == "assistant" and "</think>" in text
        if not (inline := is_inline and INLINE_REASONING.match(text)):
            return cast(str, self._value(text, piece))
        opening, reasoning, closing, answer = inline.groups("")
        reasoning = self._value(reasoning, _required(number, "reasoning"))
        return _standing_for(text, opening + reasoning + closing + self._value(answer, piece))

    def _call(self, call: Json, number: int, position: int) -> Json:
        function, unowned = dict(function_of(call)), _Piece(NO_MESSAGE)
        name = self._pair(function["name"], _Piece(number, position, Omission("call", number)))
        function["name"] = _standing_for(function["name"], name)
        if "arguments" in function:
            function["arguments"] = self._value(function["arguments"], unowned)
        rest: Json = self._value(
            {k: v for k, v in call.items() if k not in ("function", *function)}, unowned
        )
        return call | rest | ({"function": function} if "function" in call else function)

    def _value(self, value: Any, piece: _Piece, kind: type[_Bracketed] = _Bracketed) -> Any:
        """Keys are bracketed too, so that a result with only numbers has a place in the text."""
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
            piece.message == NO_MESSAGE and self._signs.isdisjoint(value)
        ):
            return value
        parts = self._markers.split(value) if self._markers else [value]  # every second is a marker
        self.has_split |= len(parts) > 1
        parts[::2] = [self._pair(part, piece) for part in parts[::2]]
        return _standing_for(value, "".join(parts), kind)

    def _pair(self, text: str, piece: _Piece) -> str:
        """Put the brackets inside the whitespace, which a template may trim."""
        if not (inner := text.strip()):
            return text
        start = len(text) - len(text.lstrip())
        pair = f"{self._sign}{len(self._pieces)};{inner}{self._sign};"
        self._pieces.append(piece)
        return text[:start] + pair + text[start + len(inner) :]


def _required(message: int, kind: str) -> _Piece:
    return _Piece(message, 0, Omission(kind, message))


def _places(bracketed: str, sign: str, text: str) -> Iterator[tuple[int, int, int]]:
    first, *parts = bracketed.split(sign)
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
