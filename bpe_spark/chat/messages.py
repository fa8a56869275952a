"""A record's messages, from OpenAI's form or ShareGPT's, as chat templates take them."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

SIDE_FIELDS = ("tools", "system", "chat_template_kwargs")  # of a record, beside its messages
ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function")
_SHAREGPT_ROLES = {"human": "user", "observation": "tool"}
_SHAREGPT_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "function_call"), "assistant")
_REASONING = ("reasoning_content", "thinking", "reasoning")
_KEYS_BESIDE_NO_TEXT = {"role", "name", "tool_call_id", "weight", *_REASONING}
Json = dict[str, Any]


class ConversationError(Exception):
    """What makes it a bad record."""


class Conversation(NamedTuple):
    messages: list[Json]
    tools: list[Json] | None = None
    variables: Json | None = None  # of the template


def conversation_of(
    messages: Any, tools: Any = None, system: Any = None, variables: Any = None
) -> Conversation:
    """From a record's messages and its `SIDE_FIELDS`. A list or an object may be its JSON."""
    listed = _objects(messages, "messages")
    checked = [_message(number, own) for number, own in enumerate(listed, 1)]
    if system and checked and checked[0]["role"] != "system":
        checked.insert(0, _message(1, {"role": "system", "content": system}))
    is_given = variables and variables != "null"
    variables = _objects([variables], "chat_template_kwargs")[0] if is_given else None
    return Conversation(checked, _objects(tools, "tools") or None, variables)


def function_of(call: Json) -> Json:
    function: Json = call.get("function", call)
    return function


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else _dumped(content)


def forms_of(conversation: Conversation) -> Iterator[Conversation]:
    """As it is, and then the same in the other ways that templates want it written."""
    yield conversation
    seen = [conversation.messages]
    for nothing, content, arguments in product(
        (..., "", None), (None, str, list), (None, dict, str)
    ):
        messages = [_respelled(own, nothing, content, arguments) for own in conversation.messages]
        if messages not in seen:
            seen.append(messages)
            yield conversation._replace(messages=messages)


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)  # a table may hold dates


def _objects(value: Any, what: str) -> list[Json]:
    """A table may hold the JSON of each apart."""
    try:
        value = (json.loads(value) if value and isinstance(value, str | bytes) else value) or []
        if isinstance(value, list):
            value = [json.loads(own) if isinstance(own, str) else own for own in value]
    except (ValueError, RecursionError) as error:
        raise ConversationError(f"its {what} are text that is not JSON ({error})") from None
    if not isinstance(value, list) or not all(type(own) is dict for own in value):
        raise ConversationError(f"its {what} are not a list of objects")
    return value


def _message(number: int, given: Json) -> Json:
    """As `transformers` does, drop what is null, and give reasoning both of its names."""
    if len(given) == 2 and type(given.get("content")) is str and given.get("role") in ROLES:
        return given
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message["role"] = _SHAREGPT_ROLES.get(speaker, speaker)
        if speaker == "function_call":
            message["tool_calls"] = _sharegpt_calls(message.pop("value", ""))
            message["content"] = ""
        elif "value" in message:
            message["content"] = message.pop("value")
    if message.get("role") not in ROLES:
        raise ConversationError(
            f"message {number} has the role {message.get('role')!r:.60}, and the roles are "
            f"{', '.join(ROLES)}"
        )
    if type(message.get("content")) is not str:
        _check_content(number, message)
    if calls := _objects(message.pop("tool_calls", None), "tool calls"):
        functions = list(map(function_of, calls))
        if not all(type(own) is dict and isinstance(own.get("name"), str) for own in functions):
            raise ConversationError(f"a tool call in message {number} has no name")
        message["tool_calls"] = calls
    if message.get("weight", 1) not in (0, 1):
        raise ConversationError(f"the weight of message {number} is neither 0 nor 1")
    if "function_call" in message:
        raise ConversationError(f"message {number} has a function_call. Write it as tool_calls")
    for reasoning in (message[name] for name in _REASONING if name in message):
        return {"thinking": reasoning, **message, "reasoning_content": reasoning}
    return message


def _sharegpt_calls(value: Any) -> list[Json]:
    is_one = isinstance(value, str) and value.lstrip().startswith("{")
    functions = _objects([value] if is_one else value, "tool calls")
    return [{"type": "function", "function": function} for function in functions]


def _check_content(number: int, message: Json) -> None:
    content = message.get("content")
    if isinstance(content, list):
        for part in content:
            kind = part.get("type") if type(part) is dict else type(part).__name__
            if kind != "text" or not isinstance(part.get("text"), str):
                problem = f"message {number} has a part of type {kind!r:.60}"
                raise ConversationError(f"{problem}, and only text can be encoded")
    elif content is None and message.keys() - _KEYS_BESIDE_NO_TEXT and "tool_calls" not in message:
        fields = ", ".join(map(repr, message))[:200]
        raise ConversationError(f"message {number} has no content; its fields are {fields}")
    elif content is not None and message["role"] not in ("tool", "ipython", "function"):
        raise ConversationError(f"the content of message {number} is no text and no list of parts")


def _respelled(message: Json, nothing: Any, content: type | None, arguments: type | None) -> Json:
    """`nothing` is what stands for no text, or `...` to leave that."""
    message, text = dict(message), text_of(message)
    if content and "content" in message:
        message["content"] = text if content is str else [{"type": "text", "text": text}]
    if not text and nothing is not ... and (nothing is not None or "tool_calls" in message):
        message["content"] = nothing
    if arguments and "tool_calls" in message:
        message["tool_calls"] = [_with_arguments(call, arguments) for call in message["tool_calls"]]
    return message


def _with_arguments(call: Json, kind: type) -> Json:
    function = function_of(call)
    given = function.get("arguments", {})
    if kind is str and not isinstance(given, str):
        given = _dumped(given)
    elif kind is dict and isinstance(given, str):
        try:
            given = json.loads(given or "{}")
        except (ValueError, RecursionError):
            return call
    function = function | {"arguments": given}
    return call | {"function": function} if "function" in call else function
