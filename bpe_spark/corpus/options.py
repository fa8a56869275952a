"""How to read a corpus. The command line has a flag for each field."""

import codecs
from dataclasses import dataclass
from typing import ClassVar

from bpe_spark.errors import BpeSparkError

INPUT_FORMATS = ("jsonl", "json", "parquet", "arrow", "csv", "tsv", "unquoted-tsv", "text")
ERROR_POLICIES = ("stop", "skip")
MAX_DOCUMENT_BYTES = 256 << 20


@dataclass(frozen=True)
class ReadOptions:
    """With no `id_field`, a field named `id` is used where there is one."""

    id_flag: ClassVar[str] = "--id-field"
    text_field: str = "text"
    id_field: str | None = None
    encoding: str | None = None
    split_on: str | None = None
    on_error: str = "stop"
    input_format: str | None = None
    max_document_bytes: int = MAX_DOCUMENT_BYTES

    def __post_init__(self) -> None:
        for name in ("text_field", "id_field", "encoding", "split_on"):
            value = getattr(self, name)
            if value is None and name != "text_field":
                continue
            if not isinstance(value, str) or not value or not _is_unicode(value):
                flag = self.id_flag if name == "id_field" else "--" + name.replace("_", "-")
                raise BpeSparkError(f"{flag} cannot be {value!r}. Give it some text.")
        _check_choice("on-error", self.on_error, ERROR_POLICIES)
        if self.input_format is not None:
            _check_choice("input-format", self.input_format, INPUT_FORMATS)
        if type(self.max_document_bytes) is not int or self.max_document_bytes < 1:
            raise BpeSparkError(
                f"--max-document-bytes cannot be {self.max_document_bytes!r}. "
                "Give it a whole number above 0."
            )
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _canonical_encoding(self.encoding))

    @property
    def id_name(self) -> str:
        return self.id_field or "id"


class GroupedReadOptions(ReadOptions):
    """Reads each document's group where the readers would read its ID."""

    id_flag = "--group-field"


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= char <= "\udfff" for char in text)


def _check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BpeSparkError(f"--{flag} cannot be {value!r}. Use one of {', '.join(choices)}.")


def _canonical_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")  # refuses codecs that are not for text, such as base64
    except (LookupError, ValueError) as error:
        raise BpeSparkError(
            f"There is no text encoding named {name!r}. "
            "Give --encoding a name such as utf-8, cp1252, latin-1, utf-16-le or shift_jis."
        ) from error
    return codecs.lookup(name).name.removesuffix("-sig")
