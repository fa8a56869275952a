"""The configs that a Hugging Face dataset declares in the YAML at the top of its README."""

import fnmatch
import glob
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.walk import Walk

CARD = "README.md"
_LEVELS_ABOVE = 2  # an input may be a repository's `data`, or its `sample/10BT`
_FRONT_MATTER = re.compile(r"\s*---\s*?\n(.*?)\n---", re.DOTALL)
_LANGUAGE = re.compile(r"(?<![A-Za-z])([a-z]{2,3})([-_][A-Z][A-Za-z]{1,3})?(?![A-Za-z])")


class _Split(msgspec.Struct):
    split: str
    path: str | list[str]


class _Config(msgspec.Struct):
    config_name: str = "default"
    data_dir: str = ""
    data_files: str | list[str | _Split] | dict[str, str | list[str]] = "**"


class _Card(msgspec.Struct):
    configs: list[_Config] = []
    language: str | list[str] = []


class Card(NamedTuple):
    """`globs` holds each config's and split's. They and `folder` are relative to the walk."""

    folder: str
    globs: dict[str, list[str]]


def cards(walk: Walk) -> Iterator[Card]:
    """Those in the walk's folders, and just above them."""
    for place, marks in walk.marked:
        if CARD in marks and (globs := _declared(walk.locate(place.name) / CARD)):
            folder = f"{place.name}/".lstrip("/")
            start = glob.escape(folder)
            yield Card(folder, {label: [start + g for g in own] for label, own in globs.items()})
    above, descent = walk.root, list[str]()
    while len(descent) < _LEVELS_ABOVE and "/" in above.url.rpartition("://")[2].strip("/"):
        above, descent = above.parent, [above.name, *descent]
        with suppress(BpeSparkError):  # the user need not have the right to look there
            if globs := _declared(above / CARD):
                yield Card("", {label: [*_below(descent, own)] for label, own in globs.items()})


def without_languages(names: Collection[str], languages: Collection[str] = ()) -> dict[str, str]:
    """One label for the names that differ only by language.

    >>> without_languages(["web.en", "web.pt-BR", "web.sample"])
    {'web.en': 'web.*', 'web.pt-BR': 'web.*', 'web.sample': 'web.sample'}
    """

    def hide(found: re.Match[str]) -> str:
        is_code = found[1] in languages if languages else len(found[1]) == 2
        return "*" if is_code or found[2] else found[0]

    labels = {name: _LANGUAGE.sub(hide, name) for name in names}
    sizes = Counter(labels.values())
    for label, size in sizes.most_common(1):
        # Among hundreds of `20231101.*`, Wikipedia has a few that are no codes, such as `simple`.
        if size >= 0.9 * len(labels) and not label.startswith("*"):
            labels |= dict.fromkeys(fnmatch.filter(names, label), label)
    return {name: label if sizes[label] > 1 else name for name, label in labels.items()}


def _declared(readme: Location) -> dict[str, list[str]]:
    if (readme.info() or {}).get("type") != "file":
        return {}
    front = _FRONT_MATTER.match(readme.read_bytes().decode("utf-8-sig", "replace"))
    if not front:
        return {}
    import yaml

    try:
        card = msgspec.convert(yaml.load(front[1], yaml.BaseLoader), _Card)  # Norwegian stays `no`
    except (yaml.YAMLError, msgspec.ValidationError):
        return {}  # it is no dataset's card
    names = [config.config_name for config in card.configs]
    labels = without_languages(names, set(_listed(card.language)))
    globs: dict[str, list[str]] = {}
    for config in card.configs:
        for split, path in _paths(config):
            label = f"{labels[config.config_name]}/{split}" if len(names) > 1 else split
            whole = posixpath.normpath(posixpath.join(config.data_dir, path))
            globs.setdefault(label, []).append(whole)
    return globs


def _paths(config: _Config) -> Iterator[tuple[str, str]]:
    files = config.data_files
    if isinstance(files, dict):
        files = [_Split(*each) for each in files.items()]
    for entry in [files] if isinstance(files, str) else files:
        own = _Split("train", entry) if isinstance(entry, str) else entry
        yield from ((own.split, path) for path in _listed(own.path))


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _below(descent: list[str], globs: list[str]) -> Iterator[str]:
    """What is left of each glob inside the folder that these names lead to."""
    for parts in (text.split("/") for text in globs):
        for name in descent:
            if parts and parts[0] != "**":
                parts = parts[1:] if fnmatch.fnmatchcase(name, parts[0]) else []
        if parts:
            yield "/".join(parts)
