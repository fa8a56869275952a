"""A run's identity: all that its output depends on, as JSON.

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

_IN_WORDS = {
    "deduplicated_with": "its duplicates were sought among other documents",
    "reader": "another release wrote it, which reads some inputs otherwise",
    "table_schemas": "a table's schema changed",
    "tokenizer_config": "the tokenizer's config or chat template changed",
}
_SHORT = 48  # characters, of two values that are worth showing


def identity_of(arguments: Options, **settled: Any) -> Identity:
    """Record every option that is not `tuning`.

    `settled` has what an option that was left open came to, and a fingerprint of what was read for
    each option that names files. A path alone would not show that its file has changed.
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
    """Replace these options' texts by fingerprints, which compare as the texts do."""
    texts = (name for name in names if isinstance(identity.get(name), str | list))
    return identity | {name: fingerprint(identity[name]) for name in texts if identity[name]}


def identity_differences(
    old: Identity, new: Identity, despite: Collection[str] = ()
) -> dict[str, str]:
    """Say in words how each option differs between a stored identity and the current run's."""
    old, differences = comparable_identity(old, new), {}
    for name in sorted((old.keys() | new.keys()) - {*despite}):
        before, now, words = old.get(name), new.get(name), name.replace("_", " ")
        if before in (now, fingerprint(now)) or (_is_empty(before) and _is_empty(now)):
            continue
        if name in _IN_WORDS:
            differences[name] = _IN_WORDS[name]
        elif len(f"{before}{now}") < _SHORT:
            differences[name] = f"its {words} was {before!r} and is now {now!r}"
        else:
            differences[name] = f"the {words} changed"
    return differences


def _is_empty(value: Any) -> bool:
    return value is False or value in (None, [], {})
