"""A run's identity: everything that its output depends on, as JSON.

It is derived from the command's declared options, so a new option is in it from the start. Only a
run with the same identity skips or resumes another's work.

    {"input": "46cbd269…", "where": "score >= 3", "eos": 50256, "reader": 4, …}
"""

import hashlib
import json
from collections.abc import Collection
from typing import Any

import msgspec

from bpe_spark.options import Options
from bpe_spark.storage.migrations import comparable_identity

Identity = dict[str, Any]

_EXPLANATIONS = {
    "deduplicated_with": "it was deduplicated against other documents",
    "reader": "another release wrote it, which reads some inputs differently",
    "table_schemas": "a table's schema changed",
    "tokenizer_config": "the tokenizer's config or chat template changed",
}
_MOST_SHOWN_CHARACTERS = 48  # a message shows the old and new values if together they are shorter


def identity_of(arguments: Options, **settled: Any) -> Identity:
    """Build an identity from every option that is not declared as `tuning`.

    `settled` overrides options: it has the resolved value of each that was left unset, and a
    fingerprint of the content for each that names files. A path alone would not show a change.
    """
    identity = {}
    for name, declared in arguments.declared.items():
        if declared.recorded and name not in settled:
            identity[name] = getattr(arguments, name)
            if declared.names_files and identity[name]:
                raise TypeError(f"The identity has no fingerprint of the files of {name}.")
    stored: Identity = json.loads(json.dumps(identity | settled))
    return stored


def fingerprint(value: Any) -> str:
    """Hash plain data, with every field of the dataclasses in it."""
    plain = json.dumps(msgspec.to_builtins(value, enc_hook=str, str_keys=True))
    return hashlib.sha256(plain.encode()).hexdigest()[:32]


def concealed(identity: Identity, names: Collection[str]) -> Identity:
    """Replace the values of these options by fingerprints, which can still be compared."""
    texts = (name for name in names if isinstance(identity.get(name), str | list))
    return identity | {name: fingerprint(identity[name]) for name in texts if identity[name]}


def identity_differences(
    old: Identity, new: Identity, despite: Collection[str] = ()
) -> dict[str, str]:
    """Say in label how each option differs between a stored identity and the current run's."""
    old, differences = comparable_identity(old, new), {}
    for name in sorted((old.keys() | new.keys()) - {*despite}):
        before, now, label = old.get(name), new.get(name), name.replace("_", " ")
        if before in (now, fingerprint(now)) or (_is_empty(before) and _is_empty(now)):
            continue
        if name in _EXPLANATIONS:
            differences[name] = _EXPLANATIONS[name]
        elif len(f"{before}{now}") < _MOST_SHOWN_CHARACTERS:
            differences[name] = f"its {label} was {before!r} and is now {now!r}"
        else:
            differences[name] = f"the {label} changed"
    return differences


def _is_empty(value: Any) -> bool:
    return value is False or value in (None, [], {})
