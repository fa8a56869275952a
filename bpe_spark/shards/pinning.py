"""Holds whoever reads a folder of shards to the files that it had when it was opened.

Names recur after `--overwrite`, and sizes may. So each read by name is followed by a look at the
file's modification time or entity tag. Only if that has moved does the checksum decide, since a
copied or rewritten file may well hold the same bytes.
"""

from dataclasses import dataclass

from bpe_spark.errors import refusal
from bpe_spark.storage import Location
from bpe_spark.storage.commit import WORK_FOLDER
from bpe_spark.storage.manifest import FileRecord, is_intact
from bpe_spark.storage.walk import Entry, Walk, entry_at

Stamp = tuple[int, str]


@dataclass
class PinnedFile:
    record: FileRecord
    stamp: Stamp | None

    def require_unchanged(self, folder: Location) -> None:
        name = self.record["name"]
        entry = entry_at(folder / name)
        if entry and _stamp(entry) == self.stamp:
            return
        if not (entry and entry.size == self.record["bytes"] and is_intact(folder, self.record)):
            raise refusal(
                "{} was replaced after it was opened: {} {}. Open it again to read the new "
                "shards, and write to another {output} while a folder is being read.",
                *(folder, name, "has changed" if entry else "is gone"),
            )
        self.stamp = _stamp(entry)


def stamps_in(folder: Location) -> dict[str, Stamp]:
    """By relative name. Take them before the manifest is read, so that none is newer than it."""
    walk = Walk(folder, is_hidden=lambda name: name == WORK_FOLDER)
    return {place.name: _stamp(entry) for place, entry in walk.files}


def _stamp(entry: Entry) -> Stamp:
    return entry.size, entry.version.strip('"')  # a store may quote a tag in only some answers
