"""The records in which a manifest says what a command read.

They stand apart from the readers, so that a training loop can open shards without those.
"""

from bpe_spark.storage.manifest import Record


class UnreadFile(Record):
    """A file among the inputs that is not read, as manifests and dry runs list it."""

    file: str
    """Its path."""
    why: str
    """The reason, in words."""
    file_count: int = 1
    """How many files the entry stands for, since millions may have the same reason."""

    @property
    def reason(self) -> str:
        if self.file_count == 1:
            return self.why
        return f"{self.why}; the same goes for {self.file_count - 1:,} more"

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"


class RecordCounts(Record, kw_only=True):
    """What became of the records that were read.

    records + extra_samples = documents + empty + rejected + filtered + excluded + duplicate
    + overlong
    """

    records: int
    """The records that were read: lines of JSON, rows of a table, or whole text files."""
    documents: int
    """The documents that those records gave."""
    empty: int
    """Records with no text."""
    rejected: int
    """Bad records that were skipped."""
    filtered: int = 0
    """Records that `where` filtered out."""
    excluded: int = 0
    """Documents that the blocklist of `exclude_ids` left out."""
    duplicate: int = 0
    """Documents that repeated an earlier one."""
    overlong: int = 0
    """Conversations that were dropped for being longer than a packed row."""
    text_bytes: int
    """The size of the documents' text, in UTF-8."""
    replaced_surrogates: int
    """Lone surrogates that were replaced by U+FFFD."""
    partly_rendered: int = 0
    """Conversations of which the chat template left some text out."""
    extra_samples: int = 0
    """Documents that conversations gave beyond their first."""
    above_header: int = 0
    """Titles and blank lines above a CSV's header, which are not records."""


class _InputTotals(RecordCounts):  # not `kw_only`, so that these fields are stored first
    tables: dict[str, int] = {}
    """The version at which each Delta or Iceberg table was read."""
    files: int = 0
    """The number of files that were read."""


class InputRecord(_InputTotals, kw_only=True):
    """A manifest's `input`: what the command read, and what it did not."""

    rejects_file: str | None
    """The file that lists the rejected records, if there are any."""
    sources: dict[str, RecordCounts]
    """The counts of each input."""
    unread: list[UnreadFile]
    """The files that were passed over."""
    commits: dict[str, str] = {}
    """The commit at which each dataset on the Hugging Face Hub was read."""

    @property
    def unread_files(self) -> int:
        return sum(entry.file_count for entry in self.unread)


class AnonymousInput(_InputTotals, kw_only=True):
    """The `input` of a folder that people publish, which has counts and no paths."""

    unread_files: int
    """The number of files that were passed over."""
