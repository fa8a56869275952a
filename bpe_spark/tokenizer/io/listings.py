"""Files with an entry a line: subword-nmt's codes, BERT's vocab.txt and the merges' counts."""

from bpe_spark.errors import Message
from bpe_spark.tokenizer.io.common import (
    first_unsupported_reason,
    lines,
    lost_preparation,
    shared_name,
)
from bpe_spark.tokenizer.models.subword import Model, SubwordModel

COUNTS_FILE = "merge_counts.tsv"


def write_codes(model: SubwordModel) -> bytes:
    """Version 0.1 appends `</w>` as a symbol, which changes nothing if no merge has it."""
    version = "0.2" if model.end_of_word == "attached" else "0.1"
    return lines([f"#version: {version}", *map(" ".join, model.named_merges)])


def codes_obstacle(model: SubwordModel) -> Message | None:
    rules = model.pre_tokenizer
    return first_unsupported_reason(
        lost_preparation(rules)
        | {
            "subword-nmt splits at whitespace only": rules.pattern not in ("whitespace", "none"),
            "subword-nmt has no added tokens": model.not_special,
            "subword-nmt needs at least one merge": not model.merges,
        }
    )


def write_vocabulary(model: SubwordModel) -> bytes:
    return lines(model.names)


def vocabulary_obstacle(model: SubwordModel) -> Message | None:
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
        | shared_name(model)
    )


def write_merge_counts(model: Model) -> bytes:
    merges = zip(model.merged_ids, model.named_merges, model.counts, strict=False)
    rows = (f"{id_}\t{_field(left)}\t{_field(right)}\t{n}" for id_, (left, right), n in merges)
    return lines(["id\tleft\tright\tcount", *rows])


def counts_obstacle(model: Model) -> Message | None:
    return first_unsupported_reason({"its file has no counts": model.merges and not model.counts})


def _field(name: str) -> str:
    """Quoted, if a CSV reader would take part of it for punctuation of its own."""
    if '"' in name or not name.isprintable():
        return '"' + name.replace('"', '""') + '"'
    return name
