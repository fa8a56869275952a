"""`include` and `exclude`, matched against a path relative to its input, as git ignores files."""

from collections.abc import Sequence

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.storage.globs import Glob


class Filters:
    """`*.tmp` matches at any depth, and `logs/*` from the input on. `used` are those that did."""

    def __init__(self, options: ReadOptions) -> None:
        self._include, self._exclude = options.include, options.exclude
        self._globs = {text: _glob(text) for text in (*self._include, *self._exclude)}
        self.used: set[str] = set()

    def excludes(self, name: str) -> bool:
        return bool(self._exclude) and self._matches(self._exclude, name)

    def includes(self, name: str) -> bool:
        return not self._include or self._matches(self._include, name)

    def _matches(self, texts: Sequence[str], name: str) -> bool:
        found = {
            text for text in texts if self._globs[text].is_match(self._globs[text].after(name))
        }
        self.used |= found
        return bool(found)


def _glob(text: str) -> Glob:
    parts = [part for part in text.split("/") if part not in ("", ".")]
    return Glob(parts if "/" in text.rstrip("/") else ["**", *parts])
