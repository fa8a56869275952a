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

from bpe_spark.chat.messages import Conversation, Json, dumped, function_of, has_object, has_parts
from bpe_spark.chat.problems import bad_record
from bpe_spark.chat.tracing import NO_MESSAGE, Anchor, Omission, touching

_PARTS_AS_PYTHON = ("{'type': 'text'", "{'text': ", '[{"type": "text"', '[{"text": ')
_DOCUMENT_KEYS = ("text", "content", "contents", "snippet")


def require_well_written(conversation: Conversation, text: str) -> None:
    """Refuse parts or a result that were printed as Python, and JSON that was quoted again."""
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
    """List the arguments, tools' results, tools and documents that do not reach the text."""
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
            return _with_function(
                call, function | {k: self._value(v, omission) for k, v in rest.items()}
            )
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                marked = dumped(self._value(json.loads(arguments), omission))
                return _with_function(call, function | {"arguments": marked})
        return _with_function(call, function | {"arguments": self._value(arguments, omission)})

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
        parameters = function.get("parameters")
        if type(parameters) is dict and type(named := parameters.get("properties")) is dict:
            named = {self._value(name, omission): schema for name, schema in named.items()}
            texts["parameters"] = parameters | {"properties": named}
        return _with_function(tool, function | texts)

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
        serial = f"731{len(self.omissions):07}"
        self.omissions[serial] = omission
        return int(serial) if isinstance(value, int | float) else f"{str(value).rstrip()}_{serial}"


def _with_function(wrapper: Json, function: Json) -> Json:
    return wrapper | {"function": function} if "function" in wrapper else function
