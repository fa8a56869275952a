"""How to read a corpus."""

import codecs
from typing import NamedTuple

from bpe_spark.corpus.registry import INPUT_FORMATS
from bpe_spark.options import Options, option, some_text


def _text_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")  # refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise ValueError("a text encoding, such as utf-8, cp1252, utf-16-le or shift_jis") from None
    return codecs.lookup(name).name.removesuffix("-sig")


class ErrorOptions(Options):
    on_error: str = option(
        "stop", "At a bad record: stop, or skip and list it.", choices=("stop", "skip")
    )


class RecordField(NamedTuple):
    """A record's field, the batch's `column` that it is read into, and the option that names it."""

    column: str
    name: str
    option: str
    is_required: bool = True


class ReadOptions(ErrorOptions):
    include: tuple[str, ...] = option(
        (), "Read only files that match, such as '*.jsonl' or 'train/*'.", "GLOB", check=some_text
    )
    exclude: tuple[str, ...] = option(
        (), "Leave out files, folders and archives' members that match.", "GLOB", check=some_text
    )

    text_field: str = option(
        "text", "The field with the text, dotted if nested.", "NAME", check=some_text
    )
    id_field: str | None = option(
        None, "The field with the ID. Default: id, where there is one.", "NAME", check=some_text
    )
    encoding: str | None = option(
        None, "Of text, JSON and CSV. Default: UTF-8, or by the BOM.", "NAME", check=_text_encoding
    )
    split_on: str | None = option(
        None, "Where to cut text files into documents.", "line|blank-line|STRING", check=some_text
    )
    input_format: str | None = option(
        None, "The files' format. Default: by each one's name and content.", choices=INPUT_FORMATS
    )
    max_document_bytes: int = option(256 << 20, "The limit on one document.", units=True, ge=1)
    other_fields: tuple[RecordField, ...] = ()  # a stage's own, such as a source or a group

    @property
    def fields(self) -> tuple[RecordField, ...]:
        """All besides the text."""
        identifier = RecordField("id", self.id_field or "id", "id_field", bool(self.id_field))
        return identifier, *self.other_fields
