"""Whether one folder of shards may hold for training what another holds out for validation.

A document is held out by the hash of its text. So folders agree on every record if they have one
fraction, and make their texts in one way.
"""

from collections.abc import Sequence
from typing import Any

from bpe_spark.shards.folder import ShardFolder
from bpe_spark.storage.identity import fingerprint

_TEMPLATE_OPTIONS = (
    *("text_template", "chat_template", "template_variables", "chat_date"),
    *("messages", "sample_per_answer", "ignore_keys"),
)
Rule = dict[str, Any]


def shared_rule(folders: Sequence[ShardFolder]) -> Rule | None:
    """Return the rule by which all the folders hold documents out, if they have one."""
    first, *others = map(_rule_of, folders)
    return first if all(other == first for other in others) else None


def may_leak(folders: Sequence[ShardFolder]) -> bool:
    holds_out = any(folder.shards("validation") for folder in folders)
    return holds_out and shared_rule(folders) is None


def may_differ_in_templates(folders: Sequence[ShardFolder]) -> bool:
    """If so, one record may have several texts."""
    templates = {(_rule_of(folder) or {}).get("templates") for folder in folders}
    return len(templates) > 1 or None in templates


def _rule_of(folder: ShardFolder) -> Rule | None:
    identity = folder.manifest["identity"]
    if "validation_fraction" not in identity:  # a mix has the rule of its sources, if any
        return folder.manifest.get("validation_rule")
    templates = [identity.get(name) or None for name in _TEMPLATE_OPTIONS]
    return {"fraction": identity["validation_fraction"], "templates": fingerprint(templates)}
