"""Find where a template has put each message's text, whatever it trims, drops or escapes.

The conversation is rendered once more, with brackets around its strings. Without the brackets that
must be the true rendering, and they then show what came from which message:

    <|user|>⟦0:Hi⟧<|end|><|assistant|>⟦1:Hello⟧<|end|>

A bracket would hide the `</think>` that a template looks for, so if need be the text on each side
of such a marker gets its own.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import count
from typing import Any, NamedTuple

from bpe_spark.chat.messages import Conversation, ConversationError, Json, function_of, text_of

NO_MESSAGE = -1  # the owner of text that is only traced so that it cannot be a special token
_NAMING_KEYS = ("role", "type", "id", "name", "tool_call_id")  # templates compare their values


class Anchor(NamedTuple):
    """Text that came from the record. `call` numbers the tool call whose name it is, from 1."""

    start: int
    stop: int
    message: int
    call: int = 0


def touches(span: tuple[int, int], anchors: list[Anchor]) -> bool:
    return any(anchor.start < span[1] and span[0] < anchor.stop for anchor in anchors)


class Trace(NamedTuple):
    anchors: list[Anchor]
    lost: list[int]  # the messages whose text is missing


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
                anchors = list(_anchors(render(bracketed), sign, text))
            except ConversationError:
                continue
            seen = {anchor.message for anchor in anchors if not anchor.call}
            found = Trace(anchors, sorted(brackets.expected - seen))
            if not found.lost:
                break
        if found is None:
            raise ConversationError(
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


def _standing_for(plain: str, text: str) -> _Bracketed:
    bracketed = _Bracketed(text)
    bracketed.plain = plain
    return bracketed


class _Brackets:
    def __init__(self, sign: str, markers: re.Pattern[str] | None, signs: set[str]) -> None:
        self._sign, self._markers, self._signs = sign, markers, signs
        self.expected: set[int] = set()  # the messages of which some text must show
        self.has_split = False

    def around(self, conversation: Conversation) -> Conversation:
        messages = [self._message(*numbered) for numbered in enumerate(conversation.messages)]
        tools = self._value(conversation.tools, NO_MESSAGE)
        return Conversation(messages, tools, self._value(conversation.variables, NO_MESSAGE))

    def _message(self, number: int, message: Json) -> Json:
        bracketed = {}
        for key, value in message.items():
            if key == "tool_calls":
                bracketed[key] = [self._call(own, number, at) for at, own in enumerate(value, 1)]
            else:
                owner = NO_MESSAGE if key in _NAMING_KEYS else number
                bracketed[key] = self._value(value, owner)
        is_text = isinstance(message.get("content"), str | list)  # a tool may give an object
        parts = self._parts(text_of(message) if is_text else "")
        may_be_reasoning = len(parts) > 1 and message["role"] == "assistant"  # which templates drop
        if any(map(str.strip, parts[::2])) and not may_be_reasoning:
            self.expected.add(number)
        return bracketed

    def _parts(self, text: str) -> list[str]:
        """Every second one is a marker."""
        return self._markers.split(text) if self._markers else [text]

    def _call(self, call: Json, number: int, position: int) -> Json:
        function = dict(function_of(call))
        function["name"] = _standing_for(
            function["name"], self._pair(function["name"], number, position)
        )
        if "arguments" in function:
            function["arguments"] = self._value(function["arguments"], NO_MESSAGE)
        rest: Json = self._value(
            {k: v for k, v in call.items() if k not in ("function", *function)}, NO_MESSAGE
        )
        return call | rest | ({"function": function} if "function" in call else function)

    def _value(self, value: Any, owner: int) -> Any:
        if isinstance(value, list):
            return [self._value(own, owner) for own in value]
        if isinstance(value, dict):
            return {
                self._value(key, NO_MESSAGE): self._value(
                    own, NO_MESSAGE if key == "type" else owner
                )
                for key, own in value.items()
            }
        if not isinstance(value, str) or (owner == NO_MESSAGE and self._signs.isdisjoint(value)):
            return value
        parts = self._parts(value)
        self.has_split |= len(parts) > 1
        parts[::2] = [self._pair(part, owner) for part in parts[::2]]
        return _standing_for(value, "".join(parts))

    def _pair(self, text: str, message: int, call: int = 0) -> str:
        """Inside the whitespace, which a template may trim."""
        if not (inner := text.strip()):
            return text
        start = len(text) - len(text.lstrip())
        pair = f"{self._sign}{message},{call};{inner}{self._sign};"
        return text[:start] + pair + text[start + len(inner) :]


def _anchors(bracketed: str, sign: str, text: str) -> Iterator[Anchor]:
    first, *parts = bracketed.split(sign)
    position, is_same = len(first), text.startswith(first) and len(parts) % 2 == 0
    for opening, closing in zip(parts[::2], parts[1::2], strict=False):
        label, _, inner = opening.partition(";")
        stop = position + len(inner)
        is_same &= label != "" and closing[:1] == ";"
        is_same &= text.startswith(inner, position) and text.startswith(closing[1:], stop)
        if not is_same:
            break
        yield Anchor(position, stop, *map(int, label.split(",")))
        position = stop + len(closing) - 1
    if not is_same or position != len(text):
        raise ConversationError
