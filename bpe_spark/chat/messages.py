"""Read a record's conversation, from OpenAI's or ShareGPT's format, as templates take it."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from bpe_spark.chat.errors import ConversationError, bad_record
from bpe_spark.chat.loss_keys import (
    LABELS,
    LossKey,
    loss_key_of,
    require_good_label,
    without_loss_keys,
)

# The fields of a record that are read beside its messages.
SIDE_FIELDS = ("system", "tools", "functions", "documents", "chat_template_kwargs", *LABELS)
TOOL_ROLES = ("tool", "ipython", "function")
ROLES = ("system", "developer", "user", "assistant", *TOOL_ROLES)
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_OTHER_ROLES = {"human": "user", "observation": "tool"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"
)
_KEYS_BESIDE_NO_TEXT = {"role", "name", "tool_call_id", "tool_calls", *REASONING_KEYS}
_PART_TYPES = ("text", "image", "image_url", "audio", "input_audio", "video", "file")
_THOUGHT_TYPES = ("reasoning", "thinking")  # of parts
_KEYS_OF_A_TEXT = ("type", "text", "value", "cache_control")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameter_definitions")  # of a tool
_CALL_TAG = re.compile(r"</?tool_call>")

Json = dict[str, Any]


class Conversation(NamedTuple):
    """A conversation's messages in OpenAI's format, and what else its template is given."""

    messages: list[Json]
    tools: list[Json] | None = None
    documents: list[Json] | None = None  # that were retrieved for it
    variables: Json | None = None  # of the template
    loss_keys: Mapping[int, LossKey] = {}  # by the number of the message that had the key


def conversation_of(
    messages: Any, record: Mapping[str, Any] | None = None, ignored: Collection[str] = ()
) -> Conversation:
    """Read the messages and the record's SIDE_FIELDS. Any list or object may be a JSON string."""
    raw_messages, loss_keys = _object_list(messages, "messages"), {}
    side_fields = (
        {name: record.get(name) for name in SIDE_FIELDS if name not in ignored} if record else {}
    )
    checked = []
    for number, message in enumerate(raw_messages):
        is_plain = len(message) == 2 and type(message.get("content")) is str
        if not (is_plain and message.get("role") in ROLES):
            message = {k: v for k, v in message.items() if v is not None and k not in ignored}
            message, key = _read_message(number + 1, message, ignored)
            if key:
                loss_keys[number] = key
        checked.append(message)
    if not side_fields:
        return Conversation(checked, loss_keys=loss_keys)

    require_good_label(side_fields, "the record")
    if (system := side_fields.get("system")) and checked:
        first, _ = _read_message(1, {"role": "system", "content": system}, ignored)
        if checked[0]["role"] != "system" or text_of(checked[0]) != text_of(first):
            checked, loss_keys = [first, *checked], {n + 1: key for n, key in loss_keys.items()}
    functions = _side_objects(side_fields, "functions")
    tools = _side_objects(side_fields, "tools") + list(map(as_tool, functions))
    variables = next(iter(_side_objects(side_fields, "chat_template_kwargs")), None)
    documents = _side_objects(side_fields, "documents")
    return Conversation(checked, tools or None, documents or None, variables, loss_keys)


def joined(prompt: Any, answer: Any) -> list[Json]:
    """Join a prompt and an answer into one list of messages.

    Each is a text, a message or a list of messages. A prompt that the answer repeats stands once.
    """
    first, rest = _as_messages(prompt, "user"), _as_messages(answer, "assistant")
    return rest if rest[: len(first)] == first else first + rest


def _as_messages(value: Any, role: str) -> list[Json]:
    """Read a text, a message or a list of messages. A plain text gets the `role`."""
    if type(value) is str and value:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            if is_message(parsed[0] if type(parsed) is list and parsed else parsed):
                return _as_messages(parsed, role)
        return [{"role": role, "content": value}]
    return [value] if is_message(value) else _object_list(value, "messages")


def is_message(value: Any) -> bool:
    return type(value) is dict and ("role" in value or {"from", "value"} <= value.keys())


def function_of(call: Json) -> Json:
    """Return the function of a tool or a call, whether it is bare or wrapped under `function`."""
    function: Json = call.get("function", call)
    return function


def with_function(wrapper: Json, function: Json) -> Json:
    """Return the tool or the call with its function replaced, bare or wrapped as it was."""
    return wrapper | {"function": function} if "function" in wrapper else function


def parameters_of(function: Any) -> tuple[str, Json] | None:
    """Return the key that holds a tool's parameters, and the parameters by name, or None.

    They may be the properties of a JSON Schema, or stand there without a schema.
    """
    for key in _SCHEMA_KEYS if type(function) is dict else ():
        if type(schema := function.get(key)) is dict and schema:
            if type(schema.get("properties")) is dict:
                return key, schema["properties"]
            if all(type(parameter) is dict for parameter in schema.values()):
                return key, schema
    return None


def as_tool(function: Json) -> Json:
    """Wrap a bare function as OpenAI does."""
    return function if "function" in function else {"type": "function", "function": function}


def has_parts(message: Json) -> bool:
    """Return whether the content is a list of parts, and not a tool's result that is a list."""
    content = message.get("content")
    return type(content) is list and (
        message["role"] not in TOOL_ROLES
        or (
            bool(content) and all(type(p) is dict and p.get("type") in _PART_TYPES for p in content)
        )
    )


def has_object(message: Json) -> bool:
    """Return whether the content is a tool's result that is neither text nor parts."""
    return not isinstance(message.get("content", ""), str | None) and not has_parts(message)


def text_of(message: Json) -> str:
    """Return a message's content as one text."""
    if has_parts(message):
        return "".join(part["text"] for part in message["content"])
    return to_json(message["content"]) if has_object(message) else message.get("content") or ""


def texts_in(conversation: Conversation) -> Iterator[str]:
    """Yield every text of a conversation, for a job that uses no template."""
    yield from map(to_json, [*(conversation.tools or ()), *(conversation.documents or ())])
    for message in conversation.messages:
        yield from filter(None, [message.get("reasoning_content"), text_of(message)])
        for function in map(function_of, message.get("tool_calls", ())):
            arguments = function.get("arguments", {})
            yield from [
                function["name"],
                arguments if type(arguments) is str else to_json(arguments),
            ]


def with_reasoning(message: Json, reasoning: str) -> Json:
    """Add reasoning under both of the keys that templates look for, as `transformers` does."""
    return {"thinking": reasoning, **message, "reasoning_content": reasoning}


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)  # a table may hold dates


def _object_list(value: Any, what: str) -> list[Json]:
    """Read a list of objects. The whole list, or each of its items, may be a JSON string."""
    try:
        value = (json.loads(value) if value and isinstance(value, str | bytes) else value) or []
        if isinstance(value, list):
            value = [json.loads(item) if isinstance(item, str) else item for item in value]
    except (ValueError, RecursionError) as error:
        raise bad_record("its {} are text that is not JSON ({})", what, error) from None
    if type(value) is dict and what != "messages":
        return [value]
    if not isinstance(value, list) or not all(type(item) is dict for item in value):
        raise bad_record("its {} are not a list of objects", what)
    return value


def _side_objects(record: Json, name: str) -> list[Json]:
    """Read one of SIDE_FIELDS as a list of objects. Documents may also be plain texts."""
    if not (value := record.get(name)):
        return []
    try:
        return _object_list(value, name)
    except ConversationError as error:
        if name == "documents" and type(value) is list and all(type(t) is str for t in value):
            return [{"text": text} for text in value]
        raise bad_record(
            "{}. To pass them over, add {ignore_keys} {}", error.message, name
        ) from None


def _read_message(
    number: int, message: Json, ignored: Collection[str]
) -> tuple[Json, LossKey | None]:
    """Put a message that has no nulls into OpenAI's format, and take out its loss key."""
    if "role" not in message and isinstance(message.get("from"), str):
        message["role"] = message.pop("from")
        if "value" in message:
            message["content"] = message.pop("value")
    role = message.get("role")
    if role == "function_call":
        message["content"], message["tool_calls"] = _sharegpt_calls(message.get("content", ""))
    if not isinstance(role, str) or (role := _OTHER_ROLES.get(role, role)) not in ROLES:
        problem = f"message {number} has the role {role!r:.60}"
        raise bad_record("{}, and the roles are {}", problem, ", ".join(ROLES))
    message["role"] = role
    calls = _object_list(message.pop("tool_calls", None), "tool calls")
    calls = calls + list(
        map(as_tool, _object_list(message.pop("function_call", None), "tool calls"))
    )
    key = loss_key_of(message, _key_holders(message, calls), f"message {number}", ignored)
    message = without_loss_keys(message, ignored)
    if has_parts(message):
        calls += _unpack_parts(message, ignored)

    for function in map(function_of, calls):
        if type(function) is not dict or not isinstance(function.get("name"), str):
            raise bad_record("a tool call in message {} has no name", number)
    if calls:
        message["tool_calls"] = [
            with_function(without_loss_keys(call), without_loss_keys(function_of(call)))
            for call in calls
        ]
    if type(message.get("content")) is not str:
        _check_content(number, message)
        if has_object(message) and '"' not in text_of(message):  # it has no string to trace it by
            message["content"] = text_of(message)
    thoughts = [message[name] for name in REASONING_KEYS if message.get(name, "") != ""]
    if any(type(thought) is not str or thought != thoughts[0] for thought in thoughts):
        raise bad_record("the reasoning of message {} is not one text", number)
    return with_reasoning(message, thoughts[0]) if thoughts else message, key


def _key_holders(message: Json, calls: list[Json]) -> list[Json]:
    """List a message's parts and calls, which may have loss keys, and `{}` for each plain text."""
    content = message.get("content")
    pieces = [p for p in content if type(p) is dict] if content and has_parts(message) else []
    texts = (message.get(key) for key in ("content", *REASONING_KEYS))
    pieces += [{} for text in texts if text and type(text) is str]
    for call in calls:
        function = function_of(call)
        pieces.append(call | function if type(function) is dict else call)
    return pieces


def _unpack_parts(message: Json, ignored: Collection[str]) -> list[Json]:
    """Leave only the text parts in a message's content, and return the calls among its parts.

    Parts that are reasoning move to `reasoning_content`.
    """
    if message["role"] in TOOL_ROLES and all(p["type"] == "text" for p in message["content"]):
        parts = [without_loss_keys(part, ignored) for part in message["content"]]
        if any(value and key not in _KEYS_OF_A_TEXT for p in parts for key, value in p.items()):
            message["content"] = to_json(parts)  # a template would print their texts alone
            return []
    texts, thoughts, calls = [], [], list[Json]()
    for part in message["content"]:
        kind = part.get("type") if type(part) is dict else None
        value = part.get(kind, part.get("value", part.get("text"))) if type(kind) is str else None
        if kind in _THOUGHT_TYPES and type(value) is str:
            thoughts.append(value)
        elif kind == "tool_call" and value:
            calls += map(as_tool, _object_list(value, "tool calls"))
        else:
            texts.append({"type": kind, "text": value} if kind == "text" else part)
    message["content"] = texts or ""
    if thoughts and type(earlier := message.get("reasoning_content", "")) is str:
        message["reasoning_content"] = earlier + "".join(thoughts)
    return calls


def _sharegpt_calls(value: Any) -> tuple[str, list[Json]]:
    """Split ShareGPT's `function_call` into its leading `<think>` block, if any, and its calls."""
    thought = ""
    if isinstance(value, str):
        if value.lstrip().startswith("<think>") and "</think>" in value:
            end = value.index("</think>") + len("</think>")
            thought, value = value[:end], value[end:]
        if value.lstrip().startswith("<tool_call>"):
            value = [call for call in _CALL_TAG.split(value) if call.strip()]
    return thought, list(map(as_tool, _object_list(value, "tool calls")))


def _check_content(number: int, message: Json) -> None:
    """Refuse a message whose content is missing, or is of a kind that cannot be encoded."""
    if has_parts(message):
        for part in message["content"]:
            kind = part.get("type") if type(part) is dict else type(part).__name__
            if kind == "text" and not isinstance(part.get("text"), str):
                raise bad_record("a part of message {} has no text", number)
            if kind != "text":
                problem = f"message {number} has a part of type {kind!r:.60}"
                raise bad_record("{}, and only text can be encoded", problem)
    elif "content" not in message:
        if message.keys() - _KEYS_BESIDE_NO_TEXT and "tool_calls" not in message:
            fields = ", ".join(map(repr, message))[:200]
            raise bad_record("message {} has no content; its fields are {}", number, fields)
    elif message["role"] not in TOOL_ROLES:
        raise bad_record("the content of message {} is no text and no list of parts", number)
