"""Choose the messages to learn, and keep the spans of the rendered text that belong to them.

Messages are numbered from 0, and from 1 in errors.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator

from bpe_spark.chat.anchors import Anchor, anchors_in, message_anchors
from bpe_spark.chat.errors import bad_record, undecided
from bpe_spark.chat.loss_keys import LossKey
from bpe_spark.chat.messages import Conversation
from bpe_spark.chat.options import ALL, LAST
from bpe_spark.chat.sandbox import Span
from bpe_spark.errors import Message

_USE_GENERATION_TAGS = Message("Mark what to learn with {{% generation %}} in the template")


def messages_to_learn(conversation: Conversation, loss_on: Collection[str]) -> set[int]:
    """Return the numbers of the messages whose role is in `loss_on`, less those a key masks."""
    roles = [message["role"] for message in conversation.messages]
    chosen = {number for number, role in enumerate(roles) if role in loss_on or ALL in loss_on}
    if LAST in loss_on and "assistant" in roles:
        chosen.add(len(roles) - 1 - roles[::-1].index("assistant"))
    for number, key in conversation.loss_keys.items():
        if roles[number] == "assistant":
            _require_maskable(key, number, loss_on)
        elif key.is_learned and number not in chosen:
            raise undecided(
                "message {} asks to be learned by its key {!r}, and has the role {}. Add that role "
                "to {loss_on} or, to ignore the key, add {ignore_keys} {}",
                number + 1,
                key.name,
                roles[number],
                key.name,
            )
        if not key.is_learned and ALL not in loss_on:
            chosen.discard(number)
    return chosen


def samples_of(conversation: Conversation) -> Iterator[Conversation]:
    """Yield, for each answer that is to be learned, the conversation up to that answer."""
    for number in sorted(messages_to_learn(conversation, ("assistant",))):
        yield conversation._replace(messages=conversation.messages[: number + 1], loss_keys={})


def spans_to_learn(
    spans: list[Span], anchors: list[Anchor], candidates: Collection[int], chosen: set[int]
) -> Iterator[Span]:
    """Yield those spans of one role's turns that belong to `chosen` messages.

    `candidates` are all the messages that have the role. A span that a chosen message shares with
    one that is not chosen makes a bad record.
    """
    anchors = message_anchors(anchors)
    for span in spans:
        owners = {anchor.message for anchor in anchors_in(span, anchors)}
        if not owners:  # such as a turn's end token, or a turn with no text
            owners = {
                number
                for number in _messages_around(span, anchors, candidates)
                if number in candidates
            }
        if owners and owners <= chosen:
            yield span
        elif owners & chosen:
            raise bad_record(
                "the chat template does not set message {} apart from message {}, and only the "
                "first is to be learned. {}",
                min(owners & chosen) + 1,
                min(owners - chosen) + 1,
                _USE_GENERATION_TAGS,
            )


def _require_maskable(key: LossKey, number: int, loss_on: Collection[str]) -> None:
    """Stop the job at a key that masks an answer while every token is to be learned."""
    if ALL in loss_on and not key.is_learned:
        raise undecided(
            "message {} asks not to be learned by its key {!r}, and {loss_on:all} learns every "
            "token. Leave that out or, to ignore the key, add {ignore_keys} {}",
            number + 1,
            key.name,
            key.name,
        )


def _messages_around(span: Span, anchors: list[Anchor], candidates: Collection[int]) -> range:
    """Return the messages from the last one before the span to the first one after it."""
    after = bisect_left(anchors, span[0], key=lambda anchor: anchor.start)
    first = anchors[after - 1].message if after else 0
    return range(first, anchors[after].message + 1 if after < len(anchors) else max(candidates) + 1)
