"""`include` and `exclude`, matched against a path relative to its input, as git ignores files."""

import fnmatch
import shlex
from collections.abc import Collection, Iterable, Sequence
from functools import partial, reduce

from bpe_spark.errors import BpeSparkError, Message, dead_end, named, refusal
from bpe_spark.readers.discovery.non_data import is_hidden
from bpe_spark.readers.options import ReadOptions
from bpe_spark.storage.globs import Glob


class Filters:
    """`*.tmp` matches at any depth, and `logs/*` from the input on. `used` are those that did."""

    def __init__(self, options: ReadOptions) -> None:
        self._include, self._exclude = options.include, options.exclude
        self._globs = {text: _glob(text) for text in (*self._include, *self._exclude)}
        self.used: set[str] = set()
        self.takes_all_splits = "*" in self._include

    def excludes(self, name: str) -> bool:
        return bool(self._exclude) and self._matches(self._exclude, name)

    def includes(self, name: str) -> bool:
        return not self._include or self._matches(self._include, name)

    def choices(self, names: list[str]) -> list[list[str]]:
        """What each `include` takes. Files that two of them ask for are meant to be together."""
        if len(self._include) < 2:
            return [names]
        return [[name for name in names if self._matches([text], name)] for text in self._include]

    def unused(self, urls: Collection[str]) -> list[tuple[str, str]]:
        """List each option and pattern that matched nothing. An `exclude` that nearly did stops."""
        for text in (text for text in self._exclude if text not in self.used):
            loose = "*/" + text.removeprefix("./").strip("/").lower()
            meant = [url for url in urls if fnmatch.fnmatchcase(f"{url.lower()}/", f"{loose}/*")]
            if 0 < len(meant) < len(urls):
                raise refusal(
                    "{exclude} {!r} matches nothing, so {} would be read. A pattern with a slash "
                    "starts inside the input, '**/' stands for any folders, and case matters.",
                    *(text, min(meant)),
                )
        given = [("include", text) for text in self._include]
        # Hidden files are left out before any pattern sees them.
        given += [("exclude", t) for t in self._exclude if not is_hidden(t.removeprefix("./"))]
        return [(option, text) for option, text in given if text not in self.used]

    def _matches(self, texts: Sequence[str], name: str) -> bool:
        found = {
            text for text in texts if self._globs[text].is_match(self._globs[text].after(name))
        }
        self.used |= found
        return bool(found)


def unmatched_pattern(option: str, pattern: str) -> BpeSparkError:
    return dead_end(
        "{} {!r} matches no file or folder. It is matched from the input on. "
        "Correct it, or leave it out.",
        *(named(option), pattern),
    )


def exclusions(patterns: Iterable[str]) -> Message:
    return repeated_flag("exclude", patterns)


def repeated_flag(option: str, values: Iterable[str]) -> Message:
    """The option once for each value, as a shell takes them."""
    flags = [Message("{} {}", named(option), shlex.quote(value)) for value in values]
    return reduce(partial(Message, "{} {}"), flags)


def _glob(text: str) -> Glob:
    parts = [part for part in text.split("/") if part not in ("", ".")]
    return Glob(parts if "/" in text.rstrip("/") else ["**", *parts])
