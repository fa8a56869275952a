"""What the train stage says when it ends."""

from itertools import groupby
from typing import Any

from bpe_spark.errors import Message
from bpe_spark.progress import log
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.io.listings import COUNTS_FILE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE
from bpe_spark.tokenizer.io.registry import left_out
from bpe_spark.tokenizer.models.subword import Model
from bpe_spark.trainers.parent import PARENT_IDS_FILE
from bpe_spark.trainers.spec import TrainerSpec

_LONG_TOKEN_BYTES = 1 << 10
_MANY_CUT_WORDS = 0.03  # Hindi on Llama 3 has 0.6, but a corpus may be mostly English
_UNMISSED = (COUNTS_FILE, CONFIG_FILE)  # no tool needs counts, and a `.model` may get a config


def summarize_training(
    manifest: Manifest,
    model: Model,
    spec: TrainerSpec,
    output: Location,
    seconds: float,
) -> None:
    options, totals = spec.options, manifest["totals"]
    if options.min_word_count > 1:
        pruned, kept = totals["pruned_text_bytes"], totals["text_bytes"]
        log.info(Message("{min_word_count} left out {:.3%} of the text.", pruned / (pruned + kept)))
    cause = _cut_at_marks(manifest.get("parent") or {})
    if manifest["pairs_ran_out"]:
        what = "Pairs" if model.merges else "Candidates"
        problem = f"{what} ran out at {model.vocab_size:,} of {options.largest_size:,} tokens"
        advice = cause or Message("For more, add text or lower {min_frequency}.")
        log.warning(Message("{}. {}", problem, advice))
    elif cause:
        log.warning(cause)
    if long := [len(token) for token in model.decoded_tokens if len(token) > _LONG_TOKEN_BYTES]:
        problem = f"Tokens over 1 KiB: {len(long):,}, the longest of {max(long):,} bytes"
        log.warning(Message("{}. A model will rarely see them; set {max_token_length}.", problem))
    warn_of_left_out(left_out(model))
    if chosen := totals.get("merges_by_language"):
        log.info(f"Merges that each language chose: {', '.join(map('{:,}'.format, chosen))}.")
    if parent := manifest.get("parent"):
        _compare_with(parent, output)
    elif options.largest_size is None:
        unit = "bytes" if spec.traits.of_bytes else "symbols"
        log.info(_saving(totals, len(model.merges), unit, spec.count_unit))
    ending = "no end-of-document token" if model.eos is None else f"{model.eos} to end documents"
    log.info(f"Trained {model.vocab_size:,} tokens, with {ending}, in {seconds:.1f} s: {output}")


def _cut_at_marks(parent: dict[str, Any]) -> Message | None:
    if (share := parent.get("words_cut_at_marks", 0)) < _MANY_CUT_WORDS:
        return None
    return Message(
        "The parent's pattern cuts words at their vowel signs or other combining marks: {:.0%} of "
        "the pieces start with one. No new token can span such a cut, however much text there is. "
        "For whole words, add {superwords_from} {}, which changes the pattern, or extend a "
        "tokenizer whose pattern keeps marks, as o200k does.",
        *(share, parent["vocab_size"]),
    )


def _compare_with(parent: dict[str, Any], output: Location) -> None:
    text, before, after = (parent[name] for name in ("text_bytes", "tokens_before", "tokens_after"))
    log.info(
        f"{parent['name']} had {parent['vocab_size']:,} tokens: "
        f"{parent['added_tokens']:,} added, {parent['removed_tokens']:,} removed."
    )
    log.info(
        f"Bytes per token on the corpus: {text / max(before, 1):.3f} before, "
        f"{text / max(after, 1):.3f} after. The corpus takes {_change(before, after)}."
    )
    for size, tokens in parent["tokens_at_smaller_sizes"].items():
        log.info(f"With a vocabulary of {int(size):,} it takes {_change(before, tokens)}.")
    log.info(f"To fit the model's embeddings to the new IDs, use {output / PARENT_IDS_FILE}.")


def _change(before: int, after: int) -> str:
    if after == before:
        return "as many tokens as it did"
    direction = "more" if after > before else "fewer"
    return f"{abs(after - before):,} {direction} tokens ({after / max(before, 1) - 1:+.2%})"


def warn_of_left_out(missing: dict[str, Message]) -> None:
    exports = (name for name in missing if name not in _UNMISSED)
    for _, files in groupby(exports, key=lambda name: str(missing[name])):
        names = list(files)
        log.warning(Message("Left out {}: {}.", ", ".join(names), missing[names[0]]))


def _saving(totals: dict[str, int], merges: int, unit: str, count_unit: int) -> str:
    """As for Gage's compressor: the text gets shorter, and each merge costs two symbols to list."""
    symbols, tokens = totals["symbols"] // count_unit, totals["tokens"] // count_unit
    saving = symbols - tokens - 2 * merges
    return (
        f"{symbols:,} {unit} became {tokens:,} tokens and a table of {merges:,} pairs: "
        f"a net saving of {saving:,} symbols ({saving / max(symbols, 1):.1%})."
    )
