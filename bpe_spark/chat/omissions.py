"""Say what a template would leave out of a conversation, and what the user can do about it."""

from bpe_spark.chat.messages import Conversation
from bpe_spark.chat.options import DROPPABLE
from bpe_spark.chat.problems import ConversationError, bad_record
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
    "tools": "some of its tools' names, descriptions or parameters",
    "documents": "its documents",
}


def omission_error(omission: Omission, conversation: Conversation) -> ConversationError:
    kind, number = omission
    what = _NAMES[kind].format(number=number + 1, role=conversation.messages[number]["role"])
    remedy = Message("Give a {chat_template} that writes it")
    if kind == "reasoning" and number < len(conversation.messages) - 1:
        remedy = Message(
            "Learn each answer with its own by {sample_per_answer:True}, or use {loss_on:last}"
        )
    if kind in DROPPABLE:
        remedy = Message("{}. To do without it, add {}", remedy, named("may_drop", kind))
    return bad_record("the chat template would drop {}. {}", what, remedy)
