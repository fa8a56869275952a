"""Tell whether one folder of shards may train on what another holds out for validation.

A document is held out by the hash of its text, so folders with one fraction agree on every text.
They disagree on a record if they both read it, and make different texts of it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

from bpe_spark.chat.options import ChatOptions
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.shards.manifest import ImportManifest, MixManifest
from bpe_spark.storage.identity import fingerprint
from bpe_spark.storage.migrations import recorded_option

# Any other option of reading is taken to shape a record's text.
_LEAVE_TEXT_ALONE = {
    *("include", "exclude", "where", "exclude_ids", "on_error", "max_document_bytes"),
    *("source_field", "id_field"),
}
_TEXT_OPTIONS = sorted({*ReadOptions.declared, *ChatOptions.declared} - _LEAVE_TEXT_ALONE)
Rule = dict[str, Any]


@dataclass(frozen=True)
class Holdouts:
    """Compares the ways in which several folders hold documents out for validation."""

    folders: Sequence[ShardFolder]
    validation_only: Collection[int] = ()  # the numbers of the folders that are held out whole

    @property
    def may_leak(self) -> bool:
        """Whether one folder may train on a document that another holds out."""
        if not (self.validation_only or any(folder.has_validation for folder in self.folders)):
            return False
        fractions = {rule.get("fraction") for rule in self._rules}
        return len(fractions) > 1 or None in fractions or bool(self.pairs_with_other_texts)

    def shared_rule(self, truncates: bool) -> Rule:
        """Return the rule of a mix: what those of its folders have in common."""
        first, *others = self._rules
        return {
            name: value
            for name, value in first.items()
            if name == "fraction" or not truncates
            if all(other.get(name) == value for other in others)
        }

    @cached_property
    def pairs_with_other_texts(self) -> list[tuple[int, int]]:
        """The pairs of folders, by number, that may have made different texts of one record."""
        text_options = [rule.get("texts") for rule in self._rules]
        if None not in text_options and len(set(text_options)) == 1:
            return []
        files = [set(aliases.values()) for aliases in self.file_aliases]
        pairs = []
        for first, second in combinations(range(len(self.folders)), 2):
            may_share_files = not (files[first] and files[second]) or files[first] & files[second]
            if may_share_files and (
                text_options[first] is None or text_options[first] != text_options[second]
            ):
                pairs.append((first, second))
        return pairs

    @cached_property
    def file_aliases(self) -> list[dict[str, str]]:
        """For each folder, a map from its input files to names that all folders share.

        Files with one last name and one size count as the same, so that a link or a copy does.
        """
        names: dict[tuple[str, int], str] = {}
        sizes: dict[str, int] = {}

        def alias(path: str, size: int) -> str:
            is_rewritten = sizes.setdefault(path, size) != size
            name = f"{path}\0{size}" if is_rewritten else path
            return names.setdefault((path.rpartition("/")[2], size), name)

        return [
            {facts.file: alias(facts.file, facts.bytes) for facts in folder.inputs}
            for folder in self.folders
        ]

    @cached_property
    def _rules(self) -> list[Rule]:
        return [
            _rule_of(folder) | ({"fraction": 1.0} if number in self.validation_only else {})
            for number, folder in enumerate(self.folders)
        ]


def _rule_of(folder: ShardFolder) -> Rule:
    """Return a folder's validation fraction, and a fingerprint of how it made its texts."""
    if isinstance(folder.manifest, MixManifest):
        return folder.manifest.validation_rule
    if isinstance(folder.manifest, ImportManifest):
        return {"fraction": 0.0, "texts": "imported"}
    identity = folder.manifest.identity
    cut_at = identity["pack"] if recorded_option(identity, "overlong") == "truncate" else None
    options = [recorded_option(identity, name) or None for name in _TEXT_OPTIONS]
    return {"fraction": identity["validation_fraction"], "texts": fingerprint([options, cut_at])}
