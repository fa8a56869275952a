"""Superwords (Liu and others, 2025): plain BPE up to a size, then its extension over phrases."""

from collections.abc import Callable
from dataclasses import replace

from bpe_spark.pretokenize.patterns import SUPERWORD
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.trainers.spec import TrainerSpec


def plain_spec(spec: TrainerSpec) -> TrainerSpec | None:
    """The first stage. There is none if the tokenizer to extend is that large already."""
    size = spec.options.superwords_from or 0
    if spec.extension and size <= spec.extension.size:
        return None
    plain = replace(
        spec.options, vocab_size=(size,), superwords_from=None, max_words_per_token=None
    )
    return replace(spec, options=plain)


def superword_spec(spec: TrainerSpec, plain: BpeModel) -> TrainerSpec:
    """The second stage. The new special tokens leave the first one's model, to come last again."""
    options, old = spec.options, spec.parent
    rules = replace(spec.pre_tokenizer, pattern=SUPERWORD, dialect=None, before=())
    parent = replace(
        plain,
        pre_tokenizer=rules,
        added_tokens=old.added_tokens if old else (),
        eos=old.eos if old else None,
    )
    settled = replace(
        options, special_tokens=spec.special_tokens, reserved_tokens=None, eos=spec.eos
    )
    return TrainerSpec(settled, rules, parent, most_words=options.most_words, sources=spec.sources)


def within_limits(most_words: int, also: Callable[[bytes], bool] | None, token: bytes) -> bool:
    """A word is a run of anything but spaces. A colon and a space often end a prompt."""
    words = sum(map(bool, token.split(b" ")))
    return words <= most_words and b": " not in token and (also is None or also(token))
