"""Group a dataset's files into its splits, configs or revisions.

Read together, a test split would be trained on, and a sample of the data would count twice.
"""

import fnmatch
import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

import msgspec
from fsspec.utils import glob_translate

from bpe_spark.errors import BpeSparkError
from bpe_spark.readers.detection import ending_of_name
from bpe_spark.readers.discovery.kinds import OTHER_FILES, Groups, grouped
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Walk

_CARD, _DATASET_DICT = "README.md", "dataset_dict.json"
MARKS = (_CARD, _DATASET_DICT)
_CARD_LEVELS_ABOVE = 2  # an input may be a repository's `data`, or its `sample/10BT`
_FRONT_MATTER = re.compile(r"\s*---\s*?\n(.*?)\n---", re.DOTALL)
_REVISION = re.compile(r"((?:.*/)?snapshots/|)([0-9a-f]{40})/")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?)(?![a-z])|^sample$"
)
_SPLIT_STEM = re.compile("train|test|val|dev|sample")  # a quick test for those
_NUMBERING = re.compile(r"[\d._ -]*(of-\d.*)?")
_SHARD_NUMBER = re.compile(r"\d+")
# Unlike `dev` or `train`, these name a split even where no other is named.
_HELD_OUT = {"test", "val", "valid", "validation", "sample"}


def by_split_name(paths: Collection[str], has_records: bool) -> Iterator[Groups]:
    """Group files by words such as `train`: anywhere in a name, and then as the whole name.

    Texts are grouped only if all have such a word, so that a source tree with `test/` is not.
    """

    @cache
    def split_of(path: str, is_whole_name: bool) -> str:
        words = []
        for name in path.lower().split("/"):
            if word := _SPLIT_WORD.search(name):
                around = name[: word.start()] + name[word.end() :].removesuffix(
                    ending_of_name(name)
                )
                if not is_whole_name or _NUMBERING.fullmatch(around):
                    words.append(word[0].removesuffix("ing"))
        return "/".join(dict.fromkeys(words)) or OTHER_FILES

    if not any(_SPLIT_STEM.search(path.lower()) for path in paths):
        return
    for is_whole_name in (False, True):
        groups = defaultdict(list)
        for path in paths:
            split = split_of(_SHARD_NUMBER.sub("0", path), is_whole_name)  # once for all shards
            if split == OTHER_FILES and not has_records:
                return
            groups[split].append(path)
        if len(groups.keys() - {OTHER_FILES}) > 1 or (is_whole_name and groups.keys() & _HELD_OUT):
            yield groups


def by_revision(paths: Collection[str], walk: Walk) -> Iterator[Groups]:
    """Group the files of each repository in a Hugging Face cache by their commit."""
    repositories: dict[str, Groups] = defaultdict(lambda: defaultdict(list))
    is_in_snapshots = walk.root.name == "snapshots"
    for path in paths:
        if (is_in_snapshots or "snapshots/" in path) and (revision := _REVISION.match(path)):
            repositories[revision[1]][revision[2][:7]].append(path)
    yield from repositories.values()


def by_dataset_dict(paths: Collection[str], walk: Walk) -> Iterator[Groups]:
    """Group the files of each saved `DatasetDict` by their folder."""
    for place, marks in walk.marked:
        if _DATASET_DICT in marks:
            prefix, depth = f"{place.name}/".lstrip("/"), place.name.count("/") + bool(place.name)
            inside = [path for path in paths if path.startswith(prefix) and path.count("/") > depth]
            yield grouped(inside, lambda path: path.split("/")[depth])  # noqa: B023


def by_card(paths: Collection[str], walk: Walk) -> Iterator[Groups]:
    """Group files by the configs of each dataset card in the walk's folders, or just above them."""
    for place, marks in walk.marked:
        if _CARD in marks and (declared := _read_card(walk.locate(place.name) / _CARD)):
            prefix = f"{place.name}/".lstrip("/")
            globs = [(label, glob.escape(prefix) + pattern) for label, pattern in declared]
            yield _by_glob([path for path in paths if path.startswith(prefix)], globs)
    above, descent = walk.root, list[str]()
    while len(descent) < _CARD_LEVELS_ABOVE and "/" in above.url.rpartition("://")[2].strip("/"):
        above, descent = above.parent, [above.name, *descent]
        with suppress(BpeSparkError):  # the user need not have the right to look there
            if declared := _read_card(above / _CARD):
                yield _by_glob(paths, [(label, _below(descent, g)) for label, g in declared])


def _below(descent: list[str], pattern: str) -> str:
    """Return what is left of a glob inside the folder that these names lead to."""
    parts = pattern.split("/")
    for name in descent:
        if parts and parts[0] != "**":
            parts = parts[1:] if fnmatch.fnmatchcase(name, parts[0]) else []
    return "/".join(parts)


def _by_glob(paths: Collection[str], globs: list[tuple[str, str]]) -> Groups:
    """Put each path under the label of every glob that it matches."""
    # A card may have thousands of globs, so a file meets only those that start on its path.
    starting_in = defaultdict(list)
    for label, pattern in globs:
        if pattern:
            folder = posixpath.dirname(re.split(r"[*?[]", pattern)[0])
            starting_in[folder].append((label, re.compile(glob_translate(pattern))))

    @cache
    def candidates(folder: str) -> list[tuple[str, re.Pattern[str]]]:
        return starting_in[folder] + (candidates(folder.rpartition("/")[0]) if folder else [])

    groups = defaultdict(list)
    for path in paths:
        labels = {
            label for label, regex in candidates(path.rpartition("/")[0]) if regex.match(path)
        }
        for label in labels or [OTHER_FILES]:
            groups[label].append(path)
    return groups


class _Split(msgspec.Struct):
    split: str
    path: str | list[str]


class _Config(msgspec.Struct):
    config_name: str = "default"
    data_dir: str = ""
    data_files: str | list[str | _Split] | dict[str, str | list[str]] = "**"


class _Card(msgspec.Struct):
    configs: list[_Config] = []


def _read_card(readme: Location) -> list[tuple[str, str]]:
    """Return each glob in the YAML at the top of a README, after its config's and split's name."""
    if (readme.info() or {}).get("type") != "file":
        return []
    front_matter = _FRONT_MATTER.match(readme.read_bytes().decode("utf-8-sig", "replace"))
    if not front_matter:
        return []
    import yaml

    try:  # with `BaseLoader`, the Norwegian config stays `no`
        configs = msgspec.convert(yaml.load(front_matter[1], yaml.BaseLoader), _Card).configs
    except (yaml.YAMLError, msgspec.ValidationError):
        return []  # it is no dataset's card
    globs = []
    for config in configs:
        entries = config.data_files
        if isinstance(entries, dict):
            entries = [_Split(name, path) for name, path in entries.items()]
        for entry in [entries] if isinstance(entries, str) else entries:
            split = _Split("train", entry) if isinstance(entry, str) else entry
            label = f"{config.config_name}/{split.split}" if len(configs) > 1 else split.split
            for path in [split.path] if isinstance(split.path, str) else split.path:
                globs.append((label, posixpath.normpath(posixpath.join(config.data_dir, path))))
    return globs
