"""What an evaluation's folder holds."""

from typing import Any

FORMAT, VERSION = "evaluation", 1
JSON_NAME, PAGE_NAME = "report.json", "report.html"

Json = dict[str, Any]
_HEADLINE_FIGURES = ("tokens", "bytes_per_token", "fertility", "round_trip_failures")


def manifest_body(report: Json, reading: Json) -> Json:
    """The headline figures, and the account of the input that every stage keeps."""
    return {
        "documents": report["corpus"]["documents"],
        "text_bytes": report["corpus"]["bytes"],
        "groups": report["corpus"]["groups"],
        "tokenizers": [
            {key: tokenizer[key] for key in ("name", "sha256", "vocab_size")}
            | {key: tokenizer["total"][key] for key in _HEADLINE_FIGURES}
            for tokenizer in report["tokenizers"]
        ],
        "input": reading,
    }
