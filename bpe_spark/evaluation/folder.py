"""An evaluation's folder: the report as JSON and as a page, and a manifest of its main figures."""

from typing import Any, Self

from bpe_spark.readers.input_record import InputRecord
from bpe_spark.storage.manifest import Manifest, Record

FORMAT, VERSION = "evaluation", 1
JSON_NAME, PAGE_NAME = "report.json", "report.html"

Json = dict[str, Any]


class TokenizerScores(Record):
    """One tokenizer's main figures, over the whole corpus."""

    name: str
    """What the report calls the tokenizer."""
    sha256: str
    """The tokenizer's fingerprint."""
    vocab_size: int
    """The number of its tokens."""
    tokens: int
    """The tokens that it encodes the corpus in."""
    bytes_per_token: float | None
    """Bytes of text for each token, or None if there was no token."""
    fertility: float | None
    """Tokens for each word, or None if there was no word."""
    round_trip_failures: int
    """Documents that do not decode to their text."""


class EvaluationManifest(Manifest, kw_only=True):
    """The manifest of a folder that `evaluate` wrote."""

    FORMAT = FORMAT
    VERSION = VERSION

    documents: int
    """The documents that were measured."""
    text_bytes: int
    """The size of their text."""
    groups: int
    """The number of groups, such as languages, that they fall into."""
    tokenizers: list[TokenizerScores]
    """Each tokenizer's figures, in the order given."""
    input: InputRecord
    """What was read."""

    @classmethod
    def from_report(cls, report: Json, reading: InputRecord) -> Self:
        corpus = report["corpus"]
        scores = [
            TokenizerScores(
                name=tokenizer["name"],
                sha256=tokenizer["sha256"],
                vocab_size=tokenizer["vocab_size"],
                tokens=tokenizer["total"]["tokens"],
                bytes_per_token=tokenizer["total"]["bytes_per_token"],
                fertility=tokenizer["total"]["fertility"],
                round_trip_failures=tokenizer["total"]["round_trip_failures"],
            )
            for tokenizer in report["tokenizers"]
        ]
        return cls(
            documents=corpus["documents"],
            text_bytes=corpus["bytes"],
            groups=corpus["groups"],
            tokenizers=scores,
            input=reading,
        )
