"""Whether one folder of shards may hold for training what another holds out for validation.

A document is held out by the hash of its text, so folders with one fraction agree on every text.
They disagree on a record if they both read it, and make different texts of it.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from bpe_spark.chat.options import ChatOptions
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.storage.identity import fingerprint

# Any other option of reading is taken to shape a record's text.
_LEAVE_TEXT_ALONE = {
    *("include", "exclude", "where", "exclude_ids", "on_error", "max_document_bytes"),
    *("source_field", "id_field"),
}
_TEXT_OPTIONS = sorted({*ReadOptions.declared, *ChatOptions.declared} - _LEAVE_TEXT_ALONE)
Rule = dict[str, Any]


def shared_rule(folders: Sequence[ShardFolder], truncates: bool) -> Rule:
    """Return the rule of a mix: what those of its folders have in common."""
    first, *others = map(_rule_of, folders)
    names = [name for name in first if name == "fraction" or not truncates]
    return {name: first[name] for name in names if all(o.get(name) == first[name] for o in others)}


def may_leak(folders: Sequence[ShardFolder]) -> bool:
    if not any(folder.shards("validation") for folder in folders):
        return False
    fractions = {_rule_of(folder).get("fraction") for folder in folders}
    return len(fractions) > 1 or None in fractions or any(rewordings(folders))


def rewordings(folders: Sequence[ShardFolder]) -> Iterator[tuple[int, int]]:
    """Yield the numbers of each two folders that may have made different texts of one record."""
    ways = [_rule_of(folder).get("texts") for folder in folders]
    if None not in ways and len(set(ways)) == 1:
        return
    files = [set(paths.values()) for paths in file_aliases(folders)]
    for one, other in combinations(range(len(folders)), 2):
        may_share_files = not (files[one] and files[other]) or files[one] & files[other]
        if may_share_files and (ways[one] is None or ways[one] != ways[other]):
            yield one, other


def file_aliases(folders: Sequence[ShardFolder]) -> list[dict[str, str]]:
    """For each folder, map its input files to names that all folders share.

    Files with one last name and one size count as the same, so that a link or a copy does.
    """
    names: dict[tuple[str, int], str] = {}
    sizes: dict[str, int] = {}

    def alias(path: str, size: int) -> str:
        is_rewritten = sizes.setdefault(path, size) != size
        name = f"{path}\0{size}" if is_rewritten else path
        return names.setdefault((path.rpartition("/")[2], size), name)

    return [{f.file: alias(f.file, f.bytes) for f in folder.inputs} for folder in folders]


def _rule_of(folder: ShardFolder) -> Rule:
    identity = folder.manifest["identity"]
    if "validation_fraction" not in identity:  # a mix has the rule of its sources, if any
        return Rule(folder.manifest.get("validation_rule") or {})
    cut_at = identity["pack"] if identity.get("overlong") == "truncate" else None
    options = [identity.get(name) or None for name in _TEXT_OPTIONS]
    return {"fraction": identity["validation_fraction"], "texts": fingerprint([options, cut_at])}
