"""Keys by which data says what is to be learned. Each is honoured, or stops the job."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from bpe_spark.chat.problems import bad_record, undecided
from bpe_spark.errors import Message

LABELS = ("label", "kto_tag")  # false marks an answer as bad
# The keys that a message may have, each with the value that asks for it to be learned.
_HONOURED = {"weight": 1, "loss": 1, "train": 1, "loss_weight": 1, "loss_mask": 1, "masked": 0}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OF_LEARNING = re.compile(r"(un|no)?(loss|train|mask|weigh)", re.IGNORECASE)
_UNREAD = ("history", "image", "images", "video", "videos", "audio", "audios")  # of a record
_PREFERENCES = "Preference data is for the trainers' own DPO and KTO"


class LearningKey(NamedTuple):
    name: str
    is_learned: bool


def learning_key(
    message: dict[str, Any], number: int, ignored: Collection[str]
) -> LearningKey | None:
    """Take the honoured keys out of a message, and say what they and those of its parts ask for."""
    content, where = message.get("content", message.get("value")), f"message {number}"
    parts = list(filter(_is_part, content)) if type(content) is list else []
    whole, *of_parts = (_asked(holder, where, ignored) for holder in (message, *parts))
    for name in _HONOURED.keys() & message.keys():
        del message[name]
    keys = whole + [key for part in of_parts for key in part]
    is_partial = not whole and not all(of_parts) and not all(key.is_learned for key in keys)
    if is_partial or len({key.is_learned for key in keys}) > 1:
        raise undecided(
            "{} is to be learned only in part, by its key {!r}, and a message is learned whole or "
            "not at all. To pass that key over, add {ignore_keys} {}",
            *(where, keys[-1].name, keys[-1].name),
        )
    return keys[0] if keys else None


def require_good_label(holder: Mapping[str, Any], where: str) -> None:
    for name in LABELS:
        if (label := holder.get(name)) is False or label in ("false", "False", "FALSE"):
            raise undecided(
                "{} has a {} of false, which marks a bad answer. {}. To learn from the good ones, "
                "choose them with {where}. To learn from all, add {ignore_keys} {}",
                *(where, name, _PREFERENCES, name),
            )


@lru_cache(256)
def record_keys_problem(keys: tuple[str, ...], accounted: frozenset[str]) -> Message | None:
    """Say why a record with these keys stops the job. The user has `accounted` for some."""
    if {"chosen", "rejected"} <= set(keys) and "chosen" not in accounted:
        return Message(
            "it has the keys 'chosen' and 'rejected'. {}. To learn the chosen answers, read that "
            "field with {chat_field} or {messages}. To pass both over, add {ignore_keys} chosen",
            _PREFERENCES,
        )
    for key in (key for key in keys if key in _UNREAD and key not in accounted):
        return Message(
            "it has the key {!r}, which may be part of the conversation and is not read. "
            "To pass it over, add {ignore_keys} {}",
            *(key, key),
        )
    unknown = (key for key in keys if key not in accounted and _speaks_of_learning(key))
    return next((_not_honoured("it", key) for key in unknown), None)


def _asked(holder: dict[str, Any], where: str, ignored: Collection[str]) -> list[LearningKey]:
    given = {name: v for name, v in holder.items() if v is not None and name not in ignored}
    require_good_label(given, where)
    keys = []
    for name, value in given.items():
        if name in _HONOURED and value not in (0, 1):
            problem = f"the {name} of {where} is neither 0 nor 1"
            raise bad_record("{}. To pass that key over, add {ignore_keys} {}", problem, name)
        if name in _HONOURED:
            keys.append(LearningKey(name, value == _HONOURED[name]))
        elif _speaks_of_learning(name):
            raise undecided("{}", _not_honoured(where, name))
    return keys


def _is_part(part: Any) -> bool:
    """A tool's result may be a list of any objects, whose keys are its own."""
    return type(part) is dict and part.get("type") in ("text", "reasoning", "thinking", "tool_call")


@lru_cache(1024)
def _speaks_of_learning(key: str) -> bool:
    """Go by the start of each word, so that `trainOnTurn` does and `constraints` does not."""
    return any(map(_OF_LEARNING.match, _WORD.findall(str(key))))


def _not_honoured(where: str, key: str) -> Message:
    return Message(
        "{} has the key {!r}, which may say what is to be learned. Give each message a weight of "
        "0 or 1 in its place or, to pass it over, add {ignore_keys} {}",
        *(where, key[:60], key[:60]),
    )
