"""Read the keys by which data says what to learn, such as `"weight": 0` on a message.

The common keys are honoured. Any other key that seems to be about loss stops the job until the user
ignores it, since the model would otherwise learn what the data meant to mask.
"""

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
_LOSS_WORD = re.compile(r"(un|no)?(loss|train|mask|weigh)", re.IGNORECASE)
_UNREAD = ("history", "image", "images", "video", "videos", "audio", "audios")  # of a record
_PREFERENCE_PAIR = ("chosen", "rejected")
_PREFERENCES = "Preference data is for the trainers' own DPO and KTO"


class LossKey(NamedTuple):
    """A key that a message has, and whether it asks for the message to be learned."""

    name: str
    is_learned: bool


def loss_key_of(
    message: dict[str, Any], pieces: list[dict[str, Any]], where: str, ignored: Collection[str]
) -> LossKey | None:
    """Return the loss key of a message, or None if it has none.

    `pieces` are its parts and calls, whose keys must agree. `where` names the message in errors.
    """
    whole, *of_parts = (_loss_keys_in(holder, where, ignored) for holder in (message, *pieces))
    keys = whole + [key for part in of_parts for key in part]
    is_partial = not whole and not all(of_parts) and not all(key.is_learned for key in keys)
    if is_partial or len({key.is_learned for key in keys}) > 1:
        raise undecided(
            "{} is to be learned only in part, by its key {!r}, and a message is learned whole or "
            "not at all. To ignore that key, add {ignore_keys} {}",
            where,
            keys[-1].name,
            keys[-1].name,
        )
    return keys[0] if keys else None


def without_loss_keys(holder: dict[str, Any], ignored: Collection[str] = ()) -> dict[str, Any]:
    """Drop the honoured and the ignored keys, since a template may print all that it gets."""
    return {k: v for k, v in holder.items() if k not in _HONOURED and k not in ignored}


def require_good_label(holder: Mapping[str, Any], where: str) -> None:
    """Stop the job at a message or a record that preference data labels as bad."""
    for name in LABELS:
        if holder.get(name) in (0, "0", "0.0", "false", "False", "FALSE"):
            raise undecided(
                "{} has a {} of false or 0, which marks a bad answer. {}. To learn from the good "
                "ones, choose them with {where}. To learn from all, add {ignore_keys} {}",
                where,
                name,
                _PREFERENCES,
                name,
            )


def may_stop_job(key: str, named_keys: Collection[str]) -> bool:
    """Return whether a record's key could make `record_keys_problem` stop the job."""
    if key in _PREFERENCE_PAIR:
        return "chosen" not in named_keys
    return key not in named_keys and (key in _UNREAD or _is_about_loss(key))


@lru_cache(256)
def record_keys_problem(keys: tuple[str, ...], named_keys: frozenset[str]) -> Message | None:
    """Return why a record with these keys stops the job, or None.

    `named_keys` are those that the user has named, to read or to ignore.
    """
    if set(_PREFERENCE_PAIR) <= set(keys) and "chosen" not in named_keys:
        return Message(
            "it has the keys 'chosen' and 'rejected'. {}. To learn the chosen answers, give "
            "{chat_field:chosen}, and name any field with their prompt in {prompt_field}. "
            "To ignore both, add {ignore_keys} chosen",
            _PREFERENCES,
        )
    for key in keys:
        if key in _UNREAD and key not in named_keys:
            return Message(
                "it has the key {!r}, which may be part of the conversation and is not read. "
                "To ignore it, add {ignore_keys} {}",
                key,
                key,
            )
    unknown = (key for key in keys if key not in named_keys and _is_about_loss(key))
    return next((_unknown_key_problem("it", key) for key in unknown), None)


def _loss_keys_in(holder: dict[str, Any], where: str, ignored: Collection[str]) -> list[LossKey]:
    """List the honoured keys of a message, a part or a call. Stop the job at any other."""
    values = {name: v for name, v in holder.items() if v is not None and name not in ignored}
    require_good_label(values, where)
    keys = []
    for name, value in values.items():
        if name in _HONOURED and value not in (0, 1):
            problem = f"the {name} of {where} is neither 0 nor 1"
            raise undecided("{}. To ignore that key, add {ignore_keys} {}", problem, name)
        if name in _HONOURED:
            keys.append(LossKey(name, value == _HONOURED[name]))
        elif _is_about_loss(name):
            raise undecided("{}", _unknown_key_problem(where, name))
    return keys


@lru_cache(1024)
def _is_about_loss(key: str) -> bool:
    """Return whether a word of the key starts as `loss`, `train`, `mask` or `weigh` does.

    So `trainOnTurn` is about loss, and `constraints` is not.
    """
    return any(map(_LOSS_WORD.match, _WORD.findall(str(key))))


def _unknown_key_problem(where: str, key: str) -> Message:
    return Message(
        "{} has the key {!r}, which may say what is to be learned. Give each message a weight of "
        "0 or 1 in its place or, to ignore it, add {ignore_keys} {}",
        where,
        key[:60],
        key[:60],
    )
