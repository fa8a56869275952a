"""Refuse to read a dataset's splits, configs or revisions as one, and say how to choose.

Read together, a test split is trained on, and a sample of the data counts twice.
"""

import fnmatch
import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from os.path import commonprefix
from typing import NamedTuple

from fsspec.utils import glob_translate

from bpe_spark.errors import Message, refusal
from bpe_spark.readers.detection import ending_of_name
from bpe_spark.readers.discovery.cards import CARD, Card, cards, without_languages
from bpe_spark.readers.discovery.filters import exclusions, repeated_flag
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Walk

_DATASET_DICT = "dataset_dict.json"
MARKS = (CARD, _DATASET_DICT)
_REST = "the other files"
_SHOWN = 20  # subsets
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?)(?![a-z])|^sample$"
)
_NUMBERING = re.compile(r"\d+-of-\d+.*|[\d._ -]+")
_SHARD_NUMBER = re.compile(r"\d\d+")
# Unlike `dev` or `train`, these mean a subset even where no other is named.
_SET_APART = {"test", "val", "valid", "validation", "sample"}
_REVISION = re.compile(r"((?:.*/)?snapshots/|)([0-9a-f]{40})/")


@dataclass
class _Subset:
    """Its files, and the globs that choose them, relative to the input."""

    names: set[str] = field(default_factory=set)
    globs: set[str] = field(default_factory=set)

    def add(self, name: str, pattern: str = "") -> None:
        self.names.add(name)
        self.globs.add(pattern)


_Subsets = dict[str, _Subset]


class _Word(NamedTuple):
    """In `c4-train.007.json`, the split is `train`, and `c` is what stands `around` it."""

    split: str
    around: str
    folder: str
    glob: str


def refuse_subsets(source: str, walk: Walk, names: Collection[str], has_records: bool) -> None:
    for kind, subsets in _divisions(walk, names, has_records):
        everything = set().union(*(subset.names for subset in subsets.values()))
        if subsets and all(len(subset.names) < len(everything) for subset in subsets.values()):
            raise refusal(
                "{} holds several {}, which are not meant to be read as one. "
                "In place of that {input}, give one or more of these:{} "
                "or to read them all, use {include} '*'.",
                *(source, kind, _choices(subsets, walk.root, source)),
            )


def refuse_packed_splits(archive: Location, names: Collection[str], has_records: bool) -> None:
    if len(subsets := _by_name(names, has_records)) > 1:
        raise refusal(
            "{} holds several splits, which are not meant to be read as one. Choose one:{} "
            "or to read several, use {include} '*', and {exclude} any others.",
            *(archive, _choices(subsets, None, "")),
        )


def _divisions(
    walk: Walk, names: Collection[str], has_records: bool
) -> Iterator[tuple[str, _Subsets]]:
    """Each way in which the folder divides the files. It is fine if one subset has them all."""
    for subsets in _by_revision(names, walk.root.name):
        yield "revisions", subsets
    if has_records:
        for card in cards(walk):
            yield "configs or splits, by its README", _by_card(names, card)
        for place, marks in walk.marked:
            if _DATASET_DICT in marks:
                yield "splits", _by_folder(names, f"{place.name}/".lstrip("/"))
    yield "splits", _by_name(names, has_records)


def _by_revision(names: Collection[str], root_name: str) -> Iterable[_Subsets]:
    """For each repository of a Hugging Face cache."""
    repositories: dict[str, _Subsets] = defaultdict(lambda: defaultdict(_Subset))
    for name in names if root_name == "snapshots" else (n for n in names if "snapshots/" in n):
        if found := _REVISION.match(name):
            repositories[found[1]][found[2][:7]].add(name, glob.escape(found[0][:-1]))
    return repositories.values()


def _by_card(names: Collection[str], card: Card) -> _Subsets:
    # A card may have thousands of globs, so a file meets only those that start on its path.
    starting = defaultdict(list)
    for label, patterns in card.globs.items():
        for pattern in patterns:
            start = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
            starting[start].append((label, pattern, re.compile(glob_translate(pattern))))

    @cache
    def candidates(folder: str) -> list[tuple[str, str, re.Pattern[str]]]:
        return starting[folder] + (candidates(folder.rpartition("/")[0]) if folder else [])

    subsets: _Subsets = defaultdict(_Subset)
    for name in (name for name in names if name.startswith(card.folder)):
        found = [each[:2] for each in candidates(name.rpartition("/")[0]) if each[2].match(name)]
        for label, pattern in found or [(_REST, "")]:
            subsets[label].add(name, pattern)
    return subsets


def _by_folder(names: Collection[str], parent: str) -> _Subsets:
    inside = (name for name in names if name.startswith(parent) and "/" in name[len(parent) :])
    folders = {name: name[len(parent) :].partition("/")[0] for name in inside}
    labels = without_languages(set(folders.values()))
    subsets: _Subsets = defaultdict(_Subset)
    for name, folder in folders.items():
        subsets[labels[folder]].add(name, glob.escape(parent + folder))
    return subsets


def _by_name(names: Collection[str], has_records: bool) -> _Subsets:
    """`blood-test.json` is a split only beside `blood-train.json` or a plain `train.json`."""

    @cache
    def in_folder(folder: str) -> list[_Word]:
        return in_folder(folder.rpartition("/")[0]) + _word(folder, False) if folder else []

    @cache
    def in_path(folder: str, base: str) -> list[_Word]:
        return in_folder(folder) + _word(f"{folder}/{base}".lstrip("/"), True)

    found = {}
    for name in names:
        folder, _, base = name.rpartition("/")
        if words := in_path(folder, _SHARD_NUMBER.sub("0", base)):  # once for all its shards
            found[name] = words
        elif not has_records:  # texts are split only if all are, so no tree of source code is
            return {}
    distinct = {word for words in found.values() for word in words}
    splits_around = defaultdict(set)
    for word in distinct:
        splits_around[word.around].add(word.split)
    with_plain = {word.folder for word in distinct if not word.around}
    subsets: _Subsets = defaultdict(_Subset)
    for name, words in found.items():
        words = [w for w in words if w.folder in with_plain or len(splits_around[w.around]) > 1]
        if words:
            subsets["/".join(dict.fromkeys(word.split for word in words))].add(name, words[-1].glob)
    if len(subsets) < 2 and not subsets.keys() & _SET_APART:
        return {}
    if rest := set(names).difference(*(subset.names for subset in subsets.values())):
        subsets[_REST] = _Subset(rest)
    return subsets if has_records or not rest else {}


def _word(path: str, is_file: bool) -> list[_Word]:
    """The split that the path's last name speaks of, if any."""
    folder, slash, name = path.rpartition("/")
    if not (found := _SPLIT_WORD.search(name.lower())):
        return []
    ending = ending_of_name(name) if is_file else ""
    before, after = name[: found.start()], name[found.end() :].removesuffix(ending)
    pattern = glob.escape(path)
    if is_file and re.search(r"\d", before + after):
        start = re.sub(r"\d+", "*", glob.escape(before)) + name[found.start() : found.end()]
        end = re.sub(r"\d.*", "*", glob.escape(after))
        pattern = glob.escape(folder + slash) + start + end + ending
    around = _NUMBERING.sub("", before) + _NUMBERING.sub("", after)
    return [_Word(found[0].removesuffix("ing"), around, folder, pattern)]


def _choices(subsets: _Subsets, root: Location | None, source: str) -> Message:
    """Each subset, with the flags that read it. An archive has no `root` to name."""
    labels = sorted(subsets, key=lambda label: ("train" not in label, -len(subsets[label].names)))
    listed = Message()
    for label in labels[:_SHOWN]:
        if root and label != _REST:
            flags = repeated_flag("input", (f"{root}/{each}" for each in _globs(subsets, label)))
        else:
            others = (other for other in labels if other != label)
            flags = exclusions(f"./{each}" for other in others for each in _globs(subsets, other))
            flags = Message("{input} {} {}", shlex.quote(source), flags) if root else flags
        count = len(subsets[label].names)
        files = f"{count:,} file{'s' * (count > 1)}"
        listed = Message("{} {} ({}): {};", listed, label, files, flags)
    if len(labels) > _SHOWN:
        listed = Message("{} and {:,} more;", listed, len(labels) - _SHOWN)
    return listed


def _globs(subsets: _Subsets, label: str) -> list[str]:
    """One for `en/train-*` and `de/train-*`, unless it would take in another subset's files."""
    own = subsets[label]
    patterns = sorted(own.globs - {""} or map(glob.escape, own.names))
    if len(patterns) == 1 or len({pattern.count("/") for pattern in patterns}) > 1:
        return patterns
    levels = zip(*(pattern.split("/") for pattern in patterns), strict=True)
    merged = "/".join(map(_covering, levels))
    others = set().union(*(subset.names for subset in subsets.values())) - own.names
    is_exact = not fnmatch.filter(others, merged) and not fnmatch.filter(others, f"{merged}/*")
    return [merged] if is_exact and "[" not in merged else patterns


def _covering(names: tuple[str, ...]) -> str:
    if len(set(names)) == 1:
        return names[0]
    start = commonprefix(names)  # noqa: RUF071 (these are no paths)
    end = commonprefix([name[len(start) :][::-1] for name in names])[::-1]  # noqa: RUF071
    return f"{start.rstrip('*')}*{end.lstrip('*')}"
