"""A run's identity: the resolved value of every option that shapes its output, as JSON."""

from collections.abc import Iterator
from typing import Any

Identity = dict[str, Any]

# Releases 0.1 and 0.2 left an option out at its default. Any other such default was empty.
_UNRECORDED = {"packing": "concat", "max_words_per_token": 4, "parity_alpha": 2}


def recorded_identity(record: dict[str, Any], ours: Identity) -> Identity:
    """That of a manifest or of an unfinished run, of any release, in the terms of `ours`."""
    identity = {name: _UNRECORDED[name] for name in ours.keys() & _UNRECORDED}
    identity |= record["identity"]
    if layout := record.get("layout"):  # it always had the resolved values
        resolved = {"bos": layout["bos_id"], "tokenizer_name": layout["tokenizer_name"]}
        identity |= {name: resolved[name] for name in ours.keys() & resolved}
    return {name: value for name, value in ours.items() if value == [] or value is False} | identity


def identity_differences(old: Identity, new: Identity) -> Iterator[tuple[str, str]]:
    """Each option that differs, and how, in words."""
    for name in sorted(old.keys() | new.keys()):
        before, now, words = old.get(name), new.get(name), name.replace("_", " ")
        if isinstance(before, dict) and isinstance(now, dict):
            yield from identity_differences(before, now)
        elif before != now and len(f"{before}{now}") < 48:
            yield name, f"its {words} was {before!r} and is now {now!r}"
        elif before != now:
            yield name, f"the {words} changed"
