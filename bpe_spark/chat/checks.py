"""Find what a template has dropped from a conversation or has misprinted, and name the remedy.

`anchors.py` follows the messages' texts. Structured values cannot all be bracketed as texts are. So
the conversation is rendered once more with a serial number in each value, and each number must
appear in the text:

    {"days": 3}   becomes   {"days_7310000000": 7310000001}
"""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import reduce
from typing import Any

from bpe_spark.chat.anchors import NO_MESSAGE, Anchor, Omission, anchors_in
from bpe_spark.chat.errors import ConversationError, bad_record
from bpe_spark.chat.messages import (
    Conversation,
    Json,
    function_of,
    has_object,
    has_parts,
    parameters_of,
    text_of,
    to_json,
    with_function,
)
from bpe_spark.chat.options import DROPPABLE
from bpe_spark.chat.variants import INLINE_REASONING
from bpe_spark.errors import Message, named

_PARTS_AS_PYTHON = ("{'type': 'text'", "{'text': ", '[{"type": "text"', '[{"text": ')
_DOCUMENT_KEYS = ("text", "content", "contents", "snippet")
# Keys of a message that hold some of its content, and that few templates read.
_CONTENT_KEYS = (
    *("function_calls", "functions", "tools", "tool_plan", "tool_responses", "documents"),
    *("refusal", "reasoning_details", "thinking_blocks", "thought", "audio", "images"),
)
_REASONING_COPIES = ("reasoning_details", "thinking_blocks")  # APIs add these to its text


def refuse_misprints(conversation: Conversation, text: str) -> None:
    """Refuse a rendering in which the template has garbled a message.

    It may have cut an answer at `</think>`, printed parts or an object as Python does, or quoted
    JSON a second time.
    """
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
    misprints = list(filter(None, map(_possible_misprint, conversation.messages)))
    # A template treats all messages alike, so only the first of each kind is checked.
    for cause, misprinted in dict(reversed(misprints)).items():
        if misprinted in text:
            raise bad_record("the chat template cannot write {} as JSON", cause)


def _possible_misprint(message: Json) -> tuple[str, str] | None:
    """Name a structured value in the message, and give the text that a misprint would have."""
    for call in message.get("tool_calls", ()):
        if isinstance(arguments := function_of(call).get("arguments"), str) and arguments:
            return "the arguments of a tool call", to_json(arguments)
    if has_object(message) and str(message["content"]) != to_json(message["content"]):
        return "a tool's result", str(message["content"])
    return None


def omitted_values(
    conversation: Conversation, render: Callable[[Conversation], str]
) -> list[Omission]:
    """List the arguments, results, tools, documents and other keys that do not reach the text."""
    marker = _SerialMarker()
    marked = marker.marked(conversation)
    if not marker.omissions:
        return []
    shown = set(marker.serial.findall(render(marked)))
    return list(
        dict.fromkeys(
            omission for serial, omission in marker.omissions.items() if serial not in shown
        )
    )


def refuse_turn_tokens(tokens: Collection[str], text: str, anchors: list[Anchor]) -> None:
    """Refuse a message that holds a turn's token which is not special, as that forges a turn."""
    for token in sorted(tokens):
        if any(anchors_in(match.span(), anchors) for match in re.finditer(re.escape(token), text)):
            problem = "which marks a turn and which the tokenizer cannot keep as text"
            raise bad_record("it spells {}, {}", token, problem)


class _SerialMarker:
    """Puts a serial number into each structured value of a conversation.

    `omissions` says, for each number, what is missing if the rendered text lacks it.
    """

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
        for key in filter(message.get, _CONTENT_KEYS):
            if not (key in _REASONING_COPIES and message.get("reasoning_content")):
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
                marked = to_json(self._value(json.loads(arguments), omission))
                return with_function(call, function | {"arguments": marked})
        return with_function(call, function | {"arguments": self._value(arguments, omission)})

    def _tool(self, tool: Json) -> Json:
        """Mark a tool's name, description and parameters' names. Few templates print the rest."""
        function, omission = function_of(tool), Omission("tools", NO_MESSAGE)
        if type(function) is not dict:
            return tool
        texts: Json = {
            key: self._value(function[key], omission)
            for key in ("name", "description")
            if key in function
        }
        if parameters := parameters_of(function):
            key, by_name = parameters
            marked = {self._value(name, omission): schema for name, schema in by_name.items()}
            is_flat = function[key] is by_name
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
    """Put the same serial number on every string, since a template may print any one of them."""
    if isinstance(value, list):
        return [_with_suffix(item, serial) for item in value]
    if isinstance(value, dict):
        return {k: v if k == "type" else _with_suffix(v, serial) for k, v in value.items()}
    return f"{value}_{serial}" if isinstance(value, str) else value


_OMISSION_NAMES = {
    "text": "message {number}, of role {role}",
    "system": "message {number}, of role {role}",
    "call-text": "the text beside the tool call of message {number}",
    "reasoning": "the reasoning of message {number}",
    "call": "a tool call of message {number}",
    "argument": "an argument of a tool call of message {number}",
    "result": "some of the result in message {number}",
    "key": "the key {key!r} of message {number}",
    "tools": "some of its tools' names, descriptions or parameters",
    "documents": "its documents",
}


def omission_error(
    omission: Omission, conversation: Conversation, remedies: list[Message]
) -> ConversationError:
    """Make the error for something that the template drops.

    `remedies` are the options that would keep it, each worded to follow "Learn".
    """
    kind, number, key = omission
    role = conversation.messages[number]["role"]
    what = _OMISSION_NAMES[kind].format(number=number + 1, role=role, key=key)
    remedy = Message("Give a {chat_template} that writes it")
    if remedies:
        remedy = Message("Learn {}", reduce(lambda a, b: Message("{}, or {}", a, b), remedies))
    if key:
        remedy = Message("{}. To do without it, add {ignore_keys} {}", remedy, key)
    if kind in DROPPABLE:
        remedy = Message("{}. To do without it, add {}", remedy, named("may_drop", kind))
    return bad_record("the chat template would drop {}. {}", what, remedy)
