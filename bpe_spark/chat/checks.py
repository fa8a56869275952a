"""Whether a template has written a conversation whole, and with no turn that it does not have."""

import json
import re

from bpe_spark.chat.messages import Conversation, ConversationError, function_of
from bpe_spark.chat.tracing import Anchor, Trace, touches

_PARTS_AS_PYTHON = ("{'type': 'text'", "{'text': ", '[{"type": "text"', '[{"text": ')


def require_whole(conversation: Conversation, text: str, trace: Trace) -> None:
    named = {(anchor.message, anchor.call) for anchor in trace.anchors}
    for number, message in enumerate(conversation.messages):
        calls, which = message.get("tool_calls", ()), f"message {number + 1}"
        if any((number, position) not in named for position in range(1, len(calls) + 1)):
            raise ConversationError(f"the chat template would drop a tool call of {which}")
        is_optional = calls or message["role"] in ("system", "developer")  # and is then counted
        if number in trace.lost and (not is_optional or isinstance(message.get("content"), list)):
            raise ConversationError(
                f"the chat template would drop {which}, of role {message['role']}"
            )
        for arguments in (function_of(call).get("arguments") for call in calls):
            if (
                isinstance(arguments, str)
                and arguments
                and json.dumps(arguments, ensure_ascii=False) in text
            ):
                raise ConversationError(f"the arguments of a tool call in {which} are not JSON")
        if isinstance(message.get("content"), list) and any(
            own in text for own in _PARTS_AS_PYTHON
        ):
            raise ConversationError(f"the chat template cannot write the parts of {which}")


def drops_extras(conversation: Conversation, text: str) -> bool:
    """Whether it lacks a tool, or the last answer's reasoning. Earlier ones' goes on purpose."""
    extras = [conversation.messages[-1].get("reasoning_content")]
    extras += [function_of(own).get("name") for own in conversation.tools or ()]
    return any(isinstance(own, str) and own.strip() not in text for own in extras)


def refuse_spelled(tokens: set[str], text: str, anchors: list[Anchor]) -> None:
    for token in sorted(tokens):
        spelled = (found.span() for found in re.finditer(re.escape(token), text))
        if any(touches(span, anchors) for span in spelled):
            raise ConversationError(
                f"it spells {token}, which marks a turn and which the tokenizer cannot keep as text"
            )
