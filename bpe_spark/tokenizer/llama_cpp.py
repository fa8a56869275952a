"""Which of llama.cpp's pre-tokenizers, named in `tokenizer.ggml.pre`, splits as a model does."""

from typing import NamedTuple

from bpe_spark.tokenizer.io.gpt2 import merged_parts
from bpe_spark.tokenizer.models.byte_bpe import BpeModel


class LlamaSplit(NamedTuple):
    pattern: str
    digits: str | None = None
    ignore_merges: bool = False  # which the name decides too
    differs: str | None = None  # where it only comes near the pattern


_NEAR_CASE = "combining marks, and at capitals inside a word"
# `make llama` holds each to llama-tokenize.
LLAMA_SPLITS = {
    "gpt-2": LlamaSplit("gpt2"),
    "smollm": LlamaSplit("gpt2", "single"),
    "llama-bpe": LlamaSplit("cl100k", ignore_merges=True),
    "smaug-bpe": LlamaSplit("cl100k"),
    "qwen2": LlamaSplit("qwen"),
    "qwen35": LlamaSplit("qwen3.5"),
    "deepseek-v3": LlamaSplit("deepseek"),
    "kimi-k2": LlamaSplit("kimi", differs=_NEAR_CASE),
    "gpt-4o": LlamaSplit("o200k", differs=_NEAR_CASE),
    "tekken": LlamaSplit("tekken", ignore_merges=True, differs=_NEAR_CASE),
}


def llama_pre_tokenizer(model: BpeModel) -> tuple[str | None, str | None]:
    """The name that gives the model's IDs, if any does, and what else there is to know."""
    rules = model.pre_tokenizer
    fitting = [
        name
        for name, split in LLAMA_SPLITS.items()
        if (split.pattern, split.digits) == (rules.pattern, rules.digits)
        and (split.ignore_merges == model.ignore_merges or merged_parts(model) == {1})
    ]
    if not fitting or model.add_prefix_space:
        return None, "none gives this tokenizer's IDs"
    if differs := LLAMA_SPLITS[name := fitting[0]].differs:
        return None, f"none splits the same; {name} differs at {differs}"
    if rules.normalize:
        return name, f"it does not normalize, so apply {' and '.join(rules.normalize)} first"
    return name, None
