"""Rewrite a conversation in equivalent variants, since templates differ in which they take.

One template reads a call's arguments as an object, and another as JSON in a string. One reads
reasoning from a key, and another expects it in the text:

    {"content": "4", "reasoning_content": "2+2"}    or    {"content": "<think>2+2</think>4"}

The renderer tries `variants_of` in turn until the template writes one whole. But a template may
write a variant whole, and still in a form that its model never saw. So `detect_style` first finds,
from samples, which variants the template is made for.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, product
from typing import Any, NamedTuple

from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.messages import (
    REASONING_KEYS,
    TOOL_ROLES,
    Conversation,
    Json,
    as_tool,
    function_of,
    parameters_of,
    text_of,
    to_json,
    with_function,
    with_reasoning,
)

# Its groups are the opening tag, the reasoning, the closing tag and the answer. The opening tag may
# have been in the prompt. Without it, a closing tag in the midst of a sentence is only spoken of.
INLINE_REASONING = re.compile(
    r"(\s*<think>)?((?(1).*?|(?:(?!</?think>).)*+(?<![ `\"'(])))(</think>)(.*)", re.DOTALL
)

Conversion = Callable[[Conversation], Conversation]


class TemplateStyle(NamedTuple):
    """The variants that a template is always given, so that its model learns one form."""

    has_reasoning_key: bool = False  # it prints reasoning from a key
    wants_objects: bool = False  # it is made for a call's arguments as an object


def variants_of(
    conversation: Conversation, style: TemplateStyle, may_inline: bool = True
) -> Iterator[Conversation]:
    """Yield the variants that suit a template's style, the least changed first.

    `may_inline` allows reasoning to move from its key into the text.
    """
    if style.has_reasoning_key:
        conversation = _TO_REASONING_KEY(conversation)
    if style.wants_objects:
        conversation = _TO_OBJECT_ARGUMENTS(conversation)
    yield conversation
    barred = _TO_INLINE_REASONING if style.has_reasoning_key or not may_inline else None

    def applies(convert: Conversion) -> bool:
        return convert is not barred and convert(conversation) != conversation

    choices = [[None, *filter(applies, alternatives)] for alternatives in _CONVERSIONS]
    seen = [conversation]
    for conversions in sorted(product(*choices), key=lambda chosen: -chosen.count(None)):
        variant = conversation
        for convert in filter(None, conversions):
            variant = convert(variant)
        if variant not in seen:
            seen.append(variant)
            yield variant


def _inline_reasoning(message: Json) -> Json:
    """Move reasoning from its key to a `<think>` block at the start of the text."""
    if not (reasoning := message.get("reasoning_content")):
        return message
    rest = {key: value for key, value in message.items() if key not in REASONING_KEYS}
    return rest | {"content": f"<think>\n{reasoning.strip()}\n</think>\n\n{text_of(message)}"}


def _reasoning_as_key(message: Json) -> Json:
    """Move an answer's leading `<think>` block to the reasoning key."""
    if message["role"] != "assistant" or message.get("reasoning_content"):
        return message
    if "</think>" not in (text := text_of(message)):
        return message
    if not (inline := INLINE_REASONING.match(text)):
        return message | {"reasoning_content": ""}  # or a template would look for it in the text
    answer = message | {"content": inline[4].lstrip("\n")}
    return with_reasoning(answer, inline[2].strip("\n")) if inline[2].strip() else answer


def _content_as(kind: type, message: Json) -> Json:
    """Give the content as a `str`, or as a `list` of one part."""
    if "content" not in message:
        return message
    text = text_of(message)
    return message | {"content": text if kind is str else [{"type": "text", "text": text}]}


def _no_text_as(nothing: str | None, message: Json) -> Json:
    """Set empty content to "" or to None. Only a message with calls may have None."""
    if text_of(message) or (nothing is None and "tool_calls" not in message):
        return message
    return message | {"content": nothing}


def _arguments_as(kind: type, message: Json) -> Json:
    """Give each call's arguments as a `dict`, or as JSON in a `str`."""

    def converted(call: Json) -> Json:
        function = function_of(call)
        arguments: Any = function.get("arguments", {})
        if kind is str and not isinstance(arguments, str):
            arguments = to_json(arguments)
        elif kind is dict and isinstance(arguments, str):
            try:
                arguments = json.loads(arguments or "{}")
            except (ValueError, RecursionError):
                return call
        return with_function(call, function | {"arguments": arguments})

    calls = message.get("tool_calls")
    return message | {"tool_calls": list(map(converted, calls))} if calls else message


def _role_as_tool(message: Json) -> Json:
    return message | {"role": "tool"} if message["role"] in TOOL_ROLES else message


def _wrap_functions(conversation: Conversation) -> Conversation:
    """Put each tool and each call under `function`, as OpenAI does."""

    def wrapped_calls(message: Json) -> Json:
        calls = [
            {key: call[key] for key in ("id",) if key in call} | as_tool(call)
            for call in message.get("tool_calls", ())
        ]
        return message | {"tool_calls": calls} if calls else message

    tools = conversation.tools and list(map(as_tool, conversation.tools))
    return _on_each_message(wrapped_calls)(conversation)._replace(tools=tools)


def _with_schemas(conversation: Conversation) -> Conversation:
    """Give each tool's parameters as a JSON Schema under `parameters`, as OpenAI does."""

    def converted(tool: Json) -> Json:
        if not (parameters := parameters_of(function := function_of(tool))):
            return tool
        key, by_name = parameters
        schema = function[key]
        schema = {"type": "object", "properties": by_name} if schema is by_name else schema
        rest = {name: value for name, value in function.items() if name != key}
        return with_function(tool, rest | {"parameters": schema})

    return conversation._replace(tools=conversation.tools and [*map(converted, conversation.tools)])


def _on_each_message(convert: Callable[..., Json], *settings: Any) -> Conversion:
    """Make a conversion that calls `convert(*settings, message)` on each message."""
    change = partial(convert, *settings)
    return lambda conversation: conversation._replace(
        messages=[*map(change, conversation.messages)]
    )


_TO_INLINE_REASONING, _TO_REASONING_KEY = (
    _on_each_message(_inline_reasoning),
    _on_each_message(_reasoning_as_key),
)
_TO_OBJECT_ARGUMENTS = _on_each_message(_arguments_as, dict)
# A variant takes at most one from each line, and they apply in this order.
_CONVERSIONS: list[list[Conversion]] = [
    [_wrap_functions],
    [_with_schemas],
    [_on_each_message(_role_as_tool)],
    [_TO_INLINE_REASONING, _TO_REASONING_KEY],
    [_on_each_message(_content_as, str), _on_each_message(_content_as, list)],
    [_on_each_message(_no_text_as, ""), _on_each_message(_no_text_as, None)],
    [_TO_OBJECT_ARGUMENTS, _on_each_message(_arguments_as, str)],
]


_THOUGHT, _ARGUMENTS = "Thought731", {"city": "Paris"}
_QUESTION = {"role": "user", "content": "Question"}
_THINKING_ON = {"enable_thinking": True, "thinking": True}


def detect_style(render: Callable[[Conversation], str]) -> TemplateStyle:
    """Find a template's style by rendering a sample answer with reasoning, and a sample call."""

    def text(sample: Conversation) -> str:
        with suppress(ConversationError, UndecidedError):
            return render(sample)
        return ""

    answers = {"role": "assistant", "content": "Answer"}, _sample_call(_ARGUMENTS)
    samples = (
        Conversation([_QUESTION, with_reasoning(answer, _THOUGHT)], variables=variables)
        for answer, variables in product(answers, (None, _THINKING_ON))
    )
    variants = chain.from_iterable(
        variants_of(sample, TemplateStyle(), may_inline=False) for sample in samples
    )
    of_object, of_json = (
        text(Conversation([_QUESTION, _sample_call(arguments)]))
        for arguments in (_ARGUMENTS, to_json(_ARGUMENTS))
    )
    writes_object = "Paris" in of_object and str(_ARGUMENTS) not in of_object
    return TemplateStyle(
        has_reasoning_key=any(_THOUGHT in text(variant) for variant in variants),
        wants_objects=writes_object and "".join(of_object.split()) != "".join(of_json.split()),
    )


def _sample_call(arguments: Json | str) -> Json:
    call = as_tool({"name": "weather", "arguments": arguments}) | {"id": "123456789"}
    return {"role": "assistant", "content": "", "tool_calls": [call]}
