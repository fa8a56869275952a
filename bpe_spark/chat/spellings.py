"""The other ways to write one conversation, since templates differ in which they can take."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

from bpe_spark.chat.messages import (
    REASONING_KEYS,
    TOOL_ROLES,
    Conversation,
    Json,
    as_tool,
    dumped,
    function_of,
    parameters_of,
    text_of,
    with_function,
    with_reasoning,
)

# Its groups are the opening tag, the reasoning, the closing tag and the answer. The opening tag may
# have been in the prompt. Without it, a closing tag in the midst of a sentence is only spoken of.
INLINE_REASONING = re.compile(
    r"(\s*<think>)?((?(1).*?|(?:(?!</?think>).)*+(?<![ `\"'(])))(</think>)(.*)", re.DOTALL
)

Respelling = Callable[[Conversation], Conversation]


class Habits(NamedTuple):
    """What a template is always given, so that it writes all conversations in one form."""

    has_reasoning_key: bool = False
    wants_objects: bool = False  # for a call's arguments


def spellings_of(
    conversation: Conversation, habits: Habits, may_inline: bool = True
) -> Iterator[Conversation]:
    """Yield the spellings that suit a template, the least changed first."""
    if habits.has_reasoning_key:
        conversation = _KEYED(conversation)
    if habits.wants_objects:
        conversation = _WITH_OBJECTS(conversation)
    yield conversation
    seen, barred = [conversation], _INLINED if habits.has_reasoning_key or not may_inline else None
    choices = [
        [None, *(way for way in ways if way is not barred and way(conversation) != conversation)]
        for ways in _WAYS
    ]
    for ways in sorted(product(*choices), key=lambda ways: -ways.count(None)):
        spelling = reduce(lambda done, way: way(done), filter(None, ways), conversation)
        if spelling not in seen:
            seen.append(spelling)
            yield spelling


def _inline_reasoning(message: Json) -> Json:
    if not (reasoning := message.get("reasoning_content")):
        return message
    rest = {key: value for key, value in message.items() if key not in REASONING_KEYS}
    return rest | {"content": f"<think>\n{reasoning.strip()}\n</think>\n\n{text_of(message)}"}


def _reasoning_as_key(message: Json) -> Json:
    if message["role"] != "assistant" or message.get("reasoning_content"):
        return message
    if "</think>" not in (text := text_of(message)):
        return message
    if not (inline := INLINE_REASONING.match(text)):
        return message | {"reasoning_content": ""}  # or a template would look for it in the text
    answer = message | {"content": inline[4].lstrip("\n")}
    return with_reasoning(answer, inline[2].strip("\n")) if inline[2].strip() else answer


def _content_as(kind: type, message: Json) -> Json:
    if "content" not in message:
        return message
    text = text_of(message)
    return message | {"content": text if kind is str else [{"type": "text", "text": text}]}


def _no_text_as(nothing: str | None, message: Json) -> Json:
    """Only a message with calls may have null for its text."""
    if text_of(message) or (nothing is None and "tool_calls" not in message):
        return message
    return message | {"content": nothing}


def _arguments_as(kind: type, message: Json) -> Json:
    def respelled(call: Json) -> Json:
        function = function_of(call)
        given: Any = function.get("arguments", {})
        if kind is str and not isinstance(given, str):
            given = dumped(given)
        elif kind is dict and isinstance(given, str):
            try:
                given = json.loads(given or "{}")
            except (ValueError, RecursionError):
                return call
        return with_function(call, function | {"arguments": given})

    calls = message.get("tool_calls")
    return message | {"tool_calls": list(map(respelled, calls))} if calls else message


def _role_as_tool(message: Json) -> Json:
    return message | {"role": "tool"} if message["role"] in TOOL_ROLES else message


def _wrapped(conversation: Conversation) -> Conversation:
    """Put each tool and each call under `function`, as OpenAI does."""

    def wrapped_calls(message: Json) -> Json:
        calls = [
            {key: call[key] for key in ("id",) if key in call} | as_tool(call)
            for call in message.get("tool_calls", ())
        ]
        return message | {"tool_calls": calls} if calls else message

    tools = conversation.tools and list(map(as_tool, conversation.tools))
    return _in_messages(wrapped_calls)(conversation)._replace(tools=tools)


def _with_schemas(conversation: Conversation) -> Conversation:
    """Give each tool's parameters as a JSON Schema under `parameters`, as OpenAI does."""

    def respelled(tool: Json) -> Json:
        if not (found := parameters_of(function := function_of(tool))):
            return tool
        key, named = found
        schema = function[key]
        schema = {"type": "object", "properties": named} if schema is named else schema
        rest = {name: value for name, value in function.items() if name != key}
        return with_function(tool, rest | {"parameters": schema})

    return conversation._replace(tools=conversation.tools and [*map(respelled, conversation.tools)])


def _in_messages(respell: Callable[..., Json], *given: Any) -> Respelling:
    change = partial(respell, *given)
    return lambda conversation: conversation._replace(
        messages=[*map(change, conversation.messages)]
    )


_INLINED, _KEYED = _in_messages(_inline_reasoning), _in_messages(_reasoning_as_key)
_WITH_OBJECTS = _in_messages(_arguments_as, dict)
# A spelling takes at most one from each line, and they apply in this order.
_WAYS: list[list[Respelling]] = [
    [_wrapped],
    [_with_schemas],
    [_in_messages(_role_as_tool)],
    [_INLINED, _KEYED],
    [_in_messages(_content_as, str), _in_messages(_content_as, list)],
    [_in_messages(_no_text_as, ""), _in_messages(_no_text_as, None)],
    [_WITH_OBJECTS, _in_messages(_arguments_as, str)],
]
