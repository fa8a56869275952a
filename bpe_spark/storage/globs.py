"""Match globs one name at a time, so that a walk knows which folders to enter.

The state of a match is the set of positions in the glob's parts that a path has reached. For
`**/*.txt` it is {0, 1} in every folder, and {0, 1, 2} at a text file. Everything below a matching
folder matches too.
"""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from bpe_spark.storage.location import Location

Positions = frozenset[int]

_WILDCARD = re.compile(r"[*?[]")


class Glob:
    """A glob, split at its slashes into `parts`."""

    def __init__(self, parts: Sequence[str]) -> None:
        self.parts = parts
        self._matchers = [re.compile(fnmatch.translate(part)).match for part in parts]
        self.start = self._past_double_stars({0})

    def step(self, positions: Positions, name: str, is_hidden: bool = False) -> Positions:
        """Advance past one name. A hidden name matches only a part that starts with `.` or `_`."""
        if self.is_match(positions) and not is_hidden:
            return positions
        return self._past_double_stars(
            {
                at + (self.parts[at] != "**")
                for at in positions - {len(self.parts)}
                if self._matchers[at](name) and (not is_hidden or self.parts[at][0] in "._")
            }
        )

    def matches(self, path: str) -> bool:
        return self.is_match(self.after(path))

    def after(self, path: str) -> Positions:
        """Return the positions after a whole relative path."""
        return reduce(self.step, filter(None, path.split("/")), self.start)

    def is_match(self, positions: Positions) -> bool:
        return len(self.parts) in positions

    def _past_double_stars(self, positions: set[int]) -> Positions:
        """Add the position after each `**`, which may match no folder at all."""
        for at, part in enumerate(self.parts):
            if part == "**" and at in positions:
                positions.add(at + 1)
        return frozenset(positions)


def split_glob(path: Location) -> tuple[Location, Glob]:
    """Split a path into a folder and the glob below it. A name that exists is never a wildcard."""
    parts = path.url.split("/")
    for at in range(1 if path.is_local else 3, len(parts)):
        if (
            _WILDCARD.search(parts[at])
            and not replace(path, url="/".join(parts[: at + 1])).exists()
        ):
            return replace(path, url="/".join(parts[:at]) or "/"), Glob([*filter(None, parts[at:])])
    return path, Glob([])


def reaches(path: Location, folder: Location) -> bool:
    """Tell whether reading a path or a glob could descend into the folder."""
    root, glob = split_glob(path)
    if not root.contains(folder):
        return False
    positions = glob.after(folder.real_url.removeprefix(root.real_url))
    return glob.is_match(positions) or any(glob.parts[at] == "**" for at in positions)
