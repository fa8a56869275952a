"""How to read a corpus."""

import codecs
from typing import ClassVar

from bpe_spark.corpus.formats.registry import INPUT_FORMATS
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


class ReadOptions(ErrorOptions):
    id_option: ClassVar[str] = "id_field"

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

    @property
    def id_name(self) -> str:
        return self.id_field or "id"


class GroupedReadOptions(ReadOptions):
    """Reads each document's group where the readers would read its ID."""

    id_option = "group_field"
