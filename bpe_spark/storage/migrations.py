"""Upgrade the JSON that older releases stored to the form that this release writes.

All knowledge of what an older manifest or run record lacks is here, so that other code reads one
form. Nothing on disk is changed, and a checksum is verified before its JSON is upgraded.

Each upgrade looks at the keys and not at `version`. An append raises a folder's version, and
earlier appends did so without adding the keys that the folder lacked.
"""

import math
import re
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

# How releases behaved before they had these options. Any other missing option counts as unset.
_VALUES_BEFORE_THE_OPTION = {"packing": "concat", "max_words_per_token": 4, "parity_alpha": 2}
_RENAMED_OPTIONS = {"word_table": "words"}


def upgrade_manifest(stored: Json) -> Json:
    """Return a manifest of any release in today's form."""
    manifest = _filled(stored, identity={})
    manifest["identity"] = _with_renamed_options(manifest["identity"])
    if "unread" in (manifest.get("input") or {}):
        manifest["input"] = _with_file_counts(manifest["input"])
    upgrade = _UPGRADES.get(manifest["format"])
    return upgrade(manifest) if upgrade else manifest


def upgrade_run(stored: Json) -> Json:
    """Return the record of an unfinished run, of any release, in today's form."""
    identity = stored["identity"] and _with_renamed_options(stored["identity"])
    return _filled(stored, is_dead_end=False) | {"identity": identity}


def recorded_option(identity: Json, name: str) -> Any:
    """Return an option's value in a stored identity, even if its release had no such option.

    >>> recorded_option({}, "packing"), recorded_option({}, "deduplicate")
    ('concat', None)
    """
    return identity.get(name, _VALUES_BEFORE_THE_OPTION.get(name))


def comparable_identity(stored: Json, current: Json) -> Json:
    """Fill in a stored identity, so that it has every option of the current run's."""
    filled = {name: recorded_option(stored, name) for name in current} | stored
    if "table_schemas" in current and "table_schemas" not in stored:  # unknown, so not a difference
        filled["table_schemas"] = current["table_schemas"]
    return filled


def used_python_regex(identity: Json, pattern: str | None) -> bool:
    """Say whether a run read this regex as Python does, as all did before dialects were stored."""
    return identity.get("pattern") == pattern and "dialect" not in identity


def keeps_ids_of_duplicates(identity: Json) -> bool:
    """Say whether a run kept the IDs of the duplicates that it dropped. Release 0.3 did not."""
    return "reader" in identity


def _with_file_counts(reading: Json) -> Json:
    """Up to 0.3, only the end of an `unread` entry's reason said how many files it stood for.

    >>> _with_file_counts({"unread": [{"why": "it is a link; the same goes for 1,200 more"}]})
    {'unread': [{'why': 'it is a link', 'file_count': 1201}]}
    """

    def counted(entry: Json) -> Json:
        if more := re.fullmatch(r"(.*); [^\d;]+([\d,]+) more", entry["why"], re.DOTALL):
            return entry | {"why": more[1], "file_count": 1 + int(more[2].replace(",", ""))}
        return entry

    return reading | {"unread": list(map(counted, reading["unread"]))}


def _filled(stored: Json, **defaults: Any) -> Json:
    return defaults | stored


def _with_renamed_options(identity: Json) -> Json:
    return {_RENAMED_OPTIONS.get(name, name): value for name, value in identity.items()}


def _upgrade_shards(manifest: Json) -> Json:
    """Versions 1 and 2 had no masks, filters or deduplication. Version 3 kept no blocklists."""
    layout = _filled(
        manifest["layout"], packing="concat", has_mask=False, pad_multiple=None, revision=0
    )
    records = _filled(manifest["records"], filtered=0, excluded=0, duplicate=0, overlong=0)
    # Older identities have these options as they were given, and the layout as they were resolved.
    identity = manifest["identity"] | {"tokenizer_name": layout["tokenizer_name"]}
    manifest = _filled(manifest, truncated_documents=0)
    manifest |= {"layout": layout, "records": records, "identity": identity}
    if "imported" in manifest:
        return manifest
    if "input" not in manifest:  # a mix
        sources = {
            name: _filled(
                source,
                held_out_documents=0,
                duplicate_documents=0,
                total_repeats=source["repeats"],
                most_copies=math.ceil(source["repeats"]),
            )
            for name, source in manifest["sources"].items()
        }
        return _filled(manifest, validation_rule={}) | {"sources": sources}
    manifest = _filled(manifest, id_lists=[], appends=[])
    appends = [
        _filled(append, include=[], exclude=[], deduplicate=None) for append in manifest["appends"]
    ]
    return manifest | {"appends": appends, "identity": identity | {"bos": layout["bos_id"]}}


def _upgrade_tokenizer(manifest: Json) -> Json:
    """Version 1 named the input's files, where version 2 only counts them."""
    if (reading := manifest.get("input")) and "unread" in reading:
        counts = {name: value for name, value in reading.items() if isinstance(value, int)}
        unread_files = sum(entry.get("file_count", 1) for entry in reading["unread"])
        manifest["input"] = counts | {"unread_files": unread_files}
    if "parent" in manifest:
        manifest["parent"] = _filled(manifest["parent"], tokens_at_smaller_sizes={})
    return manifest


_UPGRADES: dict[str, Callable[[Json], Json]] = {
    "shard folder": _upgrade_shards,
    "tokenizer": _upgrade_tokenizer,
}
