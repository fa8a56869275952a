"""Say what a template would leave out of a conversation, and what the user can do about it."""

from functools import reduce

from bpe_spark.chat.errors import ConversationError, bad_record
from bpe_spark.chat.messages import Conversation
from bpe_spark.chat.options import DROPPABLE
from bpe_spark.chat.tracing import Omission
from bpe_spark.errors import Message, named

_NAMES = {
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
    """`remedies` are the other options that would keep it, each to follow "Learn"."""
    kind, number, key = omission
    role = conversation.messages[number]["role"]
    what = _NAMES[kind].format(number=number + 1, role=role, key=key)
    remedy = Message("Give a {chat_template} that writes it")
    if remedies:
        remedy = Message("Learn {}", reduce(lambda a, b: Message("{}, or {}", a, b), remedies))
    if key:
        remedy = Message("{}. To do without it, add {ignore_keys} {}", remedy, key)
    if kind in DROPPABLE:
        remedy = Message("{}. To do without it, add {}", remedy, named("may_drop", kind))
    return bad_record("the chat template would drop {}. {}", what, remedy)
