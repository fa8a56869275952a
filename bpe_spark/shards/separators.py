"""Choose the separators, the pad token and the IDs' width, and check them against documents."""

import re

import numpy as np

from bpe_spark.arrays import offsets_of
from bpe_spark.errors import Message, dead_end, named, refusal
from bpe_spark.readers.batch import Batch
from bpe_spark.readers.options import ReadOptions
from bpe_spark.shards.batches import lengths_of, tokens_of
from bpe_spark.shards.layout import BRIDGE, MASKED_FORMATS, REVISION, Layout
from bpe_spark.shards.loss_mask import has_prompt
from bpe_spark.shards.options import EncodeOptions, ShardOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer

_ENDING = re.compile(r"end.?of.?(text|sentence)|eo[sd]|</s>|\[SEP\]", re.IGNORECASE)
_NO_WORD = re.compile(r"[\s\0-\x1f]+|<.+>|\[.+\]")
_TRAINERS_THAT_CUT_AT_EOS = {"olmo": "OLMo-core", "nanotron": "nanotron"}


def layout_for(
    options: EncodeOptions, tokenizer: Tokenizer, saved_as: str, reading: ReadOptions
) -> Layout:
    """Make the layout for `encode`. `saved_as` is where the tokenizer can be loaded from."""
    options.check(tokenizer.kind, tokenizer.engine)
    eos_id = _given_id(tokenizer, options, "eos")
    if eos_id is None and not options.no_eos:
        eos_id = _default_eos_id(tokenizer)
    bos_id = _given_id(tokenizer, options, "bos")
    if bos_id is None and not options.no_bos and tokenizer.bos_id != eos_id:
        bos_id = tokenizer.bos_id
    has_mask, has_prompts = reading.has_mask, bool(reading.loss_on)
    return layout_around(bos_id, eos_id, options, tokenizer, saved_as, has_mask, has_prompts)


def layout_around(
    bos_id: int | None,
    eos_id: int | None,
    options: ShardOptions,
    tokenizer: Tokenizer,
    saved_as: str,
    has_mask: bool,
    has_prompts: bool,
) -> Layout:
    """Make a layout with these separators, and refuse options that do not fit the tokenizer."""
    if has_mask and options.format not in MASKED_FORMATS:
        raise refusal(
            "The loader of {} shards knows no loss mask, and would train on the prompts too. "
            "If that is what you want, add {loss_on:all}. Else choose a {format} from {}.",
            *(options.format, ", ".join(MASKED_FORMATS)),
        )
    narrowest = "uint16" if tokenizer.vocab_size <= 2**16 else "uint32"
    if narrowest == "uint32":
        options.check_wide_ids()
        if options.dtype == "uint16":
            raise refusal(
                "The tokenizer's highest ID, {:,}, does not fit in {dtype:uint16}. Use uint32.",
                tokenizer.vocab_size - 1,
            )
    pad_id = _given_id(tokenizer, options, "pad") if options.has_pad else eos_id
    if options.pack and pad_id is None:
        raise refusal("There is no separator to fill packed rows. Name a token with {pad}.")
    name = options.tokenizer_name or saved_as
    if options.format == "nanotron" and ("|" in name or not name.isprintable()):
        raise refusal("nanotron's metadata cannot hold {!r}. Give {tokenizer_name}.", name)
    return Layout(
        format=options.format,
        dtype=options.dtype or narrowest,
        vocab_size=tokenizer.vocab_size,
        bos_id=bos_id,
        packing=options.packing_for(has_prompts),
        eos_id=eos_id,
        pack=options.pack,
        pad_id=pad_id if options.pack else None,
        tokenizer_name=name if options.format == "nanotron" else None,
        has_mask=has_mask or options.format == BRIDGE,
        pad_multiple=options.pad_multiple,
        revision=REVISION,
    )


def config_names_separator(tokenizer: Tokenizer, layout: Layout) -> bool:
    """Whether a trainer that loads the tokenizer's own files gets our separator as `eos_token`."""
    # GPT-2's config names none, and leaves its only special token to its class.
    named_ends = tokenizer.origin.roles.get("eos_token") or tokenizer.special_tokens
    return layout.eos_id is None or list(map(tokenizer.token_id, named_ends)) == [layout.eos_id]


def is_no_word(token: str) -> bool:
    """Whether a token can only be a marker: `<pad>` or a newline, but not `0` or `none`."""
    return _NO_WORD.fullmatch(token) is not None


def _given_id(tokenizer: Tokenizer, options: ShardOptions, role: str) -> int | None:
    """Return the ID of the token that the options name for this role, by its text or its ID."""
    by_text, by_id = named(role), named(f"{role}_id")
    token, token_id = getattr(options, role), getattr(options, f"{role}_id")
    if token_id is not None and not any(tokenizer.tokens[token_id : token_id + 1]):
        raise refusal(
            "The tokenizer has no token with the {} {}. {}", by_id, token_id, _candidates(tokenizer)
        )
    if token is None:
        return token_id  # type: ignore[no-any-return]
    if (id_of_text := tokenizer.token_id(token)) is None:
        raise refusal(
            "The tokenizer has no token {!r}. Give {} one that it has, or an ID to {}. {}",
            *(token, by_text, by_id, _candidates(tokenizer)),
        )
    if id_of_text not in tokenizer.special_tokens.values() and not is_no_word(token):
        raise refusal(
            "{} takes a token's text, and {!r} is an ordinary token that documents hold too. "
            "Give an ID to {}; that token's is {}. {}",
            *(by_text, token, by_id, id_of_text, _candidates(tokenizer)),
        )
    return id_of_text


def _default_eos_id(tokenizer: Tokenizer) -> int | None:
    if tokenizer.eos is None:
        raise refusal(
            "This tokenizer does not say which token ends a document. Name it with {eos} or "
            "{eos_id}, or pass {no_eos:True}. {}",
            _candidates(tokenizer),
        )
    return tokenizer.token_id(tokenizer.eos)


def _candidates(tokenizer: Tokenizer) -> Message:
    """List the special tokens for a message, first those likeliest to end a document."""
    special = tokenizer.special_tokens
    if not special:
        return Message("It has no special tokens; {special_tokens} gives a rank file one.")
    configured = tokenizer.origin.roles.get("eos_token", [])
    ranked = sorted(special, key=lambda t: (not _ENDING.search(t), t not in configured, special[t]))
    note = ", its config's eos_token, which in a chat model ends only a message"
    shown = [f"{t} ({special[t]}{note * (t in configured and t != ranked[0])})" for t in ranked[:6]]
    return Message("Candidates: {}{}.", ", ".join(shown), " and others" * (len(ranked) > 6))


def require_one_end(batch: Batch, layout: Layout) -> None:
    """Refuse a conversation that its trainer would take for several documents.

    OLMo-core and nanotron end a document at every end token. So the separator cannot be a token
    that also ends a turn, as ChatML's `<|im_end|>` does.
    """
    if (
        layout.format not in _TRAINERS_THAT_CUT_AT_EOS
        or layout.eos_id is None
        or not layout.revision
    ):
        return
    if not (is_conversation := has_prompt(batch)).any():
        return
    places = np.flatnonzero(tokens_of(batch) == layout.eos_id)
    offsets = offsets_of(lengths_of(batch))
    rows = offsets.searchsorted(places, "right") - 1
    is_inside = (offsets[rows] < places) & (places < offsets[rows + 1] - 1)
    for row in rows[is_inside & is_conversation[rows]][:1].tolist():
        raise dead_end(
            "The separator (ID {}) also stands inside a conversation of {}, and {} would end a "
            "document there. Encode with an {eos} that ends no turn, such as the model's "
            "end-of-text token.",
            *(layout.eos_id, batch["file"][row].as_py(), _TRAINERS_THAT_CUT_AT_EOS[layout.format]),
        )
