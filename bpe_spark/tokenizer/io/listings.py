"""Write the files with one entry a line: subword-nmt's codes, BERT's vocab.txt, merge counts."""

from bpe_spark.errors import Message
from bpe_spark.tokenizer.io.common import (
    first_unsupported_reason,
    lines,
    preparation_reasons,
    shared_name_reasons,
)
from bpe_spark.tokenizer.models.subword import Model, SubwordModel

COUNTS_FILE = "merge_counts.tsv"


def write_codes(model: SubwordModel) -> bytes:
    """Write subword-nmt's codes.txt.

    Its version 0.1 appends `</w>` as a symbol. That also serves a model with no end mark, since no
    merge then uses the symbol.
    """
    version = "0.2" if model.end_of_word == "attached" else "0.1"
    return lines([f"#version: {version}", *map(" ".join, model.named_merges)])


def codes_unsupported_reason(model: SubwordModel) -> Message | None:
    rules = model.pre_tokenizer
    return first_unsupported_reason(
        preparation_reasons(rules)
        | {
            "subword-nmt splits at whitespace only": rules.pattern not in ("whitespace", "none"),
            "subword-nmt has no added tokens": model.not_special,
            "subword-nmt needs at least one merge": not model.merges,
        }
    )


def write_vocabulary(model: SubwordModel) -> bytes:
    return lines(model.names)


def vocabulary_unsupported_reason(model: SubwordModel) -> Message | None:
    rules = model.pre_tokenizer
    return first_unsupported_reason(
        {
            Message("BERT's tokenizers split as {pattern:bert} does"): rules.pattern != "bert",
            Message("BERT's tokenizers have no {digits}"): rules.digits,
            Message("BERT's tokenizers have no {normalize} but lowercase"): (
                set(rules.normalize) - {"lowercase"}
            ),
            "the format has no added tokens that are not special": model.not_special,
            "a special token does not fit on a line": any(
                token != token.rstrip() or {"\n", "\r"} & {*token} for token in model.specials
            ),
        }
        | shared_name_reasons(model)
    )


def write_merge_counts(model: Model) -> bytes:
    merges = zip(model.merged_ids, model.named_merges, model.counts, strict=False)
    rows = (
        f"{id_}\t{_quoted(left)}\t{_quoted(right)}\t{count}" for id_, (left, right), count in merges
    )
    return lines(["id\tleft\tright\tcount", *rows])


def counts_unsupported_reason(model: Model) -> Message | None:
    return first_unsupported_reason({"its file has no counts": model.merges and not model.counts})


def _quoted(name: str) -> str:
    """Quote a name if a CSV reader would take part of it for a quote, a tab or a line break."""
    if '"' in name or not name.isprintable():
        return '"' + name.replace('"', '""') + '"'
    return name
