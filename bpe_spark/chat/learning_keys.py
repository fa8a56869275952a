"""Keys by which data says what is to be learned. Each is honoured, or stops the job."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from bpe_spark.chat.errors import undecided
from bpe_spark.errors import Message

LABELS = ("label", "kto_tag")  # false or 0 marks an answer as bad
# The keys that a message may have, each with the value that asks for it to be learned.
_HONOURED = {"weight": 1, "loss": 1, "train": 1, "loss_weight": 1, "loss_mask": 1, "masked": 0}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OF_LEARNING = re.compile(r"(un|no)?(loss|train|mask|weigh)", re.IGNORECASE)
_UNREAD = ("history", "image", "images", "video", "videos", "audio", "audios")  # of a record
_PAIR = ("chosen", "rejected")
_PREFERENCES = "Preference data is for the trainers' own DPO and KTO"


class LearningKey(NamedTuple):
    name: str
    is_learned: bool


def learning_key(
    message: dict[str, Any], pieces: list[dict[str, Any]], where: str, ignored: Collection[str]
) -> LearningKey | None:
    """Say what the keys of a message ask for, with those of its parts and calls."""
    whole, *of_parts = (_asked(holder, where, ignored) for holder in (message, *pieces))
    keys = whole + [key for part in of_parts for key in part]
    is_partial = not whole and not all(of_parts) and not all(key.is_learned for key in keys)
    if is_partial or len({key.is_learned for key in keys}) > 1:
        raise undecided(
            "{} is to be learned only in part, by its key {!r}, and a message is learned whole or "
            "not at all. To pass that key over, add {ignore_keys} {}",
            *(where, keys[-1].name, keys[-1].name),
        )
    return keys[0] if keys else None


def without_keys(holder: dict[str, Any], ignored: Collection[str] = ()) -> dict[str, Any]:
    """Leave out those that are honoured or ignored, since a template may print all it gets."""
    return {k: v for k, v in holder.items() if k not in _HONOURED and k not in ignored}


def require_good_label(holder: Mapping[str, Any], where: str) -> None:
    for name in LABELS:
        if holder.get(name) in (0, "0", "0.0", "false", "False", "FALSE"):
            raise undecided(
                "{} has a {} of false or 0, which marks a bad answer. {}. To learn from the good "
                "ones, choose them with {where}. To learn from all, add {ignore_keys} {}",
                *(where, name, _PREFERENCES, name),
            )


def may_stop(key: str, accounted: Collection[str]) -> bool:
    """Say whether `record_keys_problem` has to know of a record's key."""
    if key in _PAIR:
        return "chosen" not in accounted
    return key not in accounted and (key in _UNREAD or _speaks_of_learning(key))


@lru_cache(256)
def record_keys_problem(keys: tuple[str, ...], accounted: frozenset[str]) -> Message | None:
    """Say why a record with these keys stops the job. The user has `accounted` for some."""
    if set(_PAIR) <= set(keys) and "chosen" not in accounted:
        return Message(
            "it has the keys 'chosen' and 'rejected'. {}. To learn the chosen answers, give "
            "{chat_field:chosen}, and name any field with their prompt in {prompt_field}. "
            "To pass both over, add {ignore_keys} chosen",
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
            raise undecided("{}. To pass that key over, add {ignore_keys} {}", problem, name)
        if name in _HONOURED:
            keys.append(LearningKey(name, value == _HONOURED[name]))
        elif _speaks_of_learning(name):
            raise undecided("{}", _not_honoured(where, name))
    return keys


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
