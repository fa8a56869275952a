"""Find what a template has left out of a conversation, or has written in a way that is no use.

`tracing` follows the messages' texts. Structured values cannot all be bracketed, so the
conversation is rendered once more with a serial number in each, and each number must show:

    {"days": 3}   becomes   {"days_7310000000": 7310000001}
"""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from bpe_spark.chat.errors import bad_record
from bpe_spark.chat.messages import (
    Conversation,
    Json,
    dumped,
    function_of,
    has_object,
    has_parts,
    parameters_of,
    text_of,
    with_function,
)
from bpe_spark.chat.spellings import INLINE_REASONING
from bpe_spark.chat.tracing import NO_MESSAGE, Anchor, Omission, touching

_PARTS_AS_PYTHON = ("{'type': 'text'", "{'text': ", '[{"type": "text"', '[{"text": ')
_DOCUMENT_KEYS = ("text", "content", "contents", "snippet")
# Keys of a message that hold some of what is said, and that few templates read.
_SAYING_KEYS = (
    *("function_calls", "functions", "tools", "tool_plan", "tool_responses", "documents"),
    *("refusal", "reasoning_details", "thinking_blocks", "thought", "audio", "images"),
)
_REASONING_AGAIN = ("reasoning_details", "thinking_blocks")  # APIs give these beside its text


def require_well_written(conversation: Conversation, text: str) -> None:
    """Refuse what was printed as Python, JSON that was quoted again, and an answer that was cut."""
    for number, message in enumerate(conversation.messages, 1):
        if message["role"] == "assistant" and "</think>" in (answer := text_of(message)):
            answer = inline[4] if (inline := INLINE_REASONING.match(answer)) else answer
            if "</think>" in answer and answer.strip() not in text:
                raise bad_record(
                    "message {} speaks of </think>, which the chat template takes for the end of "
                    "reasoning. Give a {chat_template} that does not",
                    number,
                )
    with_parts = (n for n, message in enumerate(conversation.messages, 1) if has_parts(message))
    if (first := next(with_parts, None)) and any(sign in text for sign in _PARTS_AS_PYTHON):
        raise bad_record("the chat template cannot write the parts of message {}", first)
    if marks := [m for m in map(_as_misprinted, conversation.messages) if m]:
        # A template treats all alike, so the first of each kind tells.
        for cause, misprinted in dict(reversed(marks)).items():
            if misprinted in text:
                raise bad_record("the chat template cannot write {} as JSON", cause)


def _as_misprinted(message: Json) -> tuple[str, str] | None:
    """Name a structured value in the message, with the text that it must not become."""
    for call in message.get("tool_calls", ()):
        if isinstance(arguments := function_of(call).get("arguments"), str) and arguments:
            return "the arguments of a tool call", dumped(arguments)
    if has_object(message) and str(message["content"]) != dumped(message["content"]):
        return "a tool's result", str(message["content"])
    return None


def omitted_values(
    conversation: Conversation, render: Callable[[Conversation], str]
) -> list[Omission]:
    """List the arguments, results, tools, documents and other keys that do not reach the text."""
    marking = _Marking()
    marked = marking.marked(conversation)
    if not marking.omissions:
        return []
    shown = set(marking.serial.findall(render(marked)))
    return list(
        dict.fromkeys(what for serial, what in marking.omissions.items() if serial not in shown)
    )


def refuse_spelled(tokens: Collection[str], text: str, anchors: list[Anchor]) -> None:
    for token in sorted(tokens):
        if any(touching(found.span(), anchors) for found in re.finditer(re.escape(token), text)):
            problem = "which marks a turn and which the tokenizer cannot keep as text"
            raise bad_record("it spells {}, {}", token, problem)


class _Marking:
    """`omissions` says what is missing if a serial number does not show."""

    serial = re.compile(r"731\d{7}")

    def __init__(self) -> None:
        self.omissions: dict[str, Omission] = {}

    def marked(self, conversation: Conversation) -> Conversation:
        tools, documents = conversation.tools, conversation.documents
        return conversation._replace(
            messages=[self._message(*numbered) for numbered in enumerate(conversation.messages)],
            tools=tools and list(map(self._tool, tools)),
            documents=documents and list(map(self._document, documents)),
        )

    def _message(self, number: int, message: Json) -> Json:
        for key in filter(message.get, _SAYING_KEYS):
            if not (key in _REASONING_AGAIN and message.get("reasoning_content")):
                serial = self._serial(Omission("key", number, key))
                message = message | {key: _with_suffix(message[key], serial)}
        if has_object(message):
            message = message | {
                "content": self._value(message["content"], Omission("result", number))
            }
        if "tool_calls" in message:
            message = message | {
                "tool_calls": [self._call(number, c) for c in message["tool_calls"]]
            }
        return message

    def _call(self, number: int, call: Json) -> Json:
        function, omission = function_of(call), Omission("argument", number)
        if not (arguments := function.get("arguments")):
            # Some data calls them `parameters`, which no template reads.
            rest = {
                key: function[key] for key in ("parameters", "args", "input") if function.get(key)
            }
            return with_function(
                call, function | {k: self._value(v, omission) for k, v in rest.items()}
            )
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                marked = dumped(self._value(json.loads(arguments), omission))
                return with_function(call, function | {"arguments": marked})
        return with_function(call, function | {"arguments": self._value(arguments, omission)})

    def _tool(self, tool: Json) -> Json:
        """Mark its name, its description and its parameters' names. Few templates print all."""
        function, omission = function_of(tool), Omission("tools", NO_MESSAGE)
        if type(function) is not dict:
            return tool
        texts: Json = {
            key: self._value(function[key], omission)
            for key in ("name", "description")
            if key in function
        }
        if found := parameters_of(function):
            key, named = found
            marked = {self._value(name, omission): schema for name, schema in named.items()}
            is_flat = function[key] is named
            texts[key] = marked if is_flat else function[key] | {"properties": marked}
        return with_function(tool, function | texts)

    def _document(self, document: Json) -> Json:
        keys = document.keys() & _DOCUMENT_KEYS or document.keys()
        return document | {
            k: self._value(document[k], Omission("documents", NO_MESSAGE)) for k in keys
        }

    def _value(self, value: Any, omission: Omission) -> Any:
        if isinstance(value, list):
            return [self._value(item, omission) for item in value]
        if isinstance(value, dict):
            return {self._value(k, omission): self._value(v, omission) for k, v in value.items()}
        if value is None or isinstance(value, bool) or not str(value).strip():
            return value
        serial = self._serial(omission)
        return int(serial) if isinstance(value, int | float) else f"{str(value).rstrip()}_{serial}"

    def _serial(self, omission: Omission) -> str:
        serial = f"731{len(self.omissions):07}"
        self.omissions[serial] = omission
        return serial


def _with_suffix(value: Any, serial: str) -> Any:
    """Mark each string alike, since a template picks from a structure that only it knows."""
    if isinstance(value, list):
        return [_with_suffix(item, serial) for item in value]
    if isinstance(value, dict):
        return {k: v if k == "type" else _with_suffix(v, serial) for k, v in value.items()}
    return f"{value}_{serial}" if isinstance(value, str) else value
