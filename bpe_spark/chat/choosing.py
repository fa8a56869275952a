"""Choose the messages to learn, and keep the spans of text that belong to them and to no other."""

from bisect import bisect_left
from collections.abc import Collection, Iterator

from bpe_spark.chat.errors import bad_record, undecided
from bpe_spark.chat.learning_keys import LearningKey
from bpe_spark.chat.messages import Conversation
from bpe_spark.chat.options import ALL, LAST
from bpe_spark.chat.sandbox import Span
from bpe_spark.chat.tracing import Anchor, touching, without_echoes
from bpe_spark.errors import Message

_UNCLEAR = Message("Mark what to learn with {{% generation %}} in the template")


def chosen_messages(conversation: Conversation, loss_on: Collection[str]) -> set[int]:
    """Number those whose role is learned, unless they say otherwise."""
    roles = [message["role"] for message in conversation.messages]
    chosen = {number for number, role in enumerate(roles) if role in loss_on or ALL in loss_on}
    if LAST in loss_on and "assistant" in roles:
        chosen.add(len(roles) - 1 - roles[::-1].index("assistant"))
    for number, key in conversation.learning.items():
        if roles[number] == "assistant":
            _require_maskable(key, number, loss_on)
        elif key.is_learned and number not in chosen:
            raise undecided(
                "message {} asks to be learned by its key {!r}, and has the role {}. Add that role "
                "to {loss_on} or, to pass the key over, add {ignore_keys} {}",
                *(number + 1, key.name, roles[number], key.name),
            )
        if not key.is_learned and ALL not in loss_on:
            chosen.discard(number)
    return chosen


def samples_of(conversation: Conversation) -> Iterator[Conversation]:
    """Yield the conversation up to each answer that is to be learned."""
    for number in sorted(chosen_messages(conversation, ("assistant",))):
        yield conversation._replace(messages=conversation.messages[: number + 1], learning={})


def spans_of_chosen(
    spans: list[Span], anchors: list[Anchor], candidates: Collection[int], chosen: set[int]
) -> Iterator[Span]:
    """Sift the spans of one role's turns. `candidates` are the messages that have that role."""
    anchors = without_echoes(anchors)
    for span in spans:
        owners = {anchor.message for anchor in touching(span, anchors)}
        if not owners:  # as a turn's end token, or a turn with no text
            owners = {
                number for number in _around(span, anchors, candidates) if number in candidates
            }
        if owners and owners <= chosen:
            yield span
        elif owners & chosen:
            raise bad_record(
                "the chat template does not set message {} apart from message {}, and only the "
                "first is to be learned. {}",
                *(min(owners & chosen) + 1, min(owners - chosen) + 1, _UNCLEAR),
            )


def _require_maskable(key: LearningKey, number: int, loss_on: Collection[str]) -> None:
    if ALL in loss_on and not key.is_learned:
        raise undecided(
            "message {} asks not to be learned by its key {!r}, and {loss_on:all} learns every "
            "token. Leave that out or, to pass the key over, add {ignore_keys} {}",
            *(number + 1, key.name, key.name),
        )


def _around(span: Span, anchors: list[Anchor], candidates: Collection[int]) -> range:
    """Number the messages from the last one before the span to the first one after it."""
    after = bisect_left(anchors, span[0], key=lambda anchor: anchor.start)
    first = anchors[after - 1].message if after else 0
    return range(first, anchors[after].message + 1 if after < len(anchors) else max(candidates) + 1)
