"""Settle what an `encode` run will write before it starts: its layout, identity and chat files."""

from dataclasses import replace

from bpe_spark.chat.settings import ChatSettings
from bpe_spark.errors import Message
from bpe_spark.progress import log
from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source, reading_identity
from bpe_spark.shards.checks import require_readable
from bpe_spark.shards.folder import TOKENIZER_FOLDER
from bpe_spark.shards.layout import Layout
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.shards.separators import config_names_separator, layout_for
from bpe_spark.storage import Location
from bpe_spark.storage.identity import Identity, fingerprint, identity_of
from bpe_spark.tokenizer.exports import carried_settings
from bpe_spark.tokenizer.io.hugging_face.model_setup import ChatFiles
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel
from bpe_spark.tokenizer.options import RuleOverrides
from bpe_spark.tokenizer.tokenizer import Tokenizer


def with_end_token(tokenizer: Tokenizer, eos_id: int | None, spelling: str) -> Tokenizer:
    """Give a bare rank file a token for `eos_id`, if that ID lies beyond its vocabulary."""
    model = tokenizer.model
    if not isinstance(model, BpeModel) or model.added_tokens:
        return tokenizer
    if eos_id is None or eos_id < model.vocab_size:
        return tokenizer
    notice = f"The tokenizer has no special tokens, so the ID {eos_id} is named {spelling}"
    log.warning(Message("{}. For its true name, use {special_tokens}.", notice))
    return Tokenizer.from_model(replace(model, added_tokens=(AddedToken(eos_id, spelling),)))


def choose_layout(
    options: EncodeOptions,
    tokenizer: Tokenizer,
    reading: ReadOptions,
    output: Location,
    tokenizer_folder: Location | None,
) -> Layout:
    """Return the layout of a new folder, and refuse one that its trainer could not read.

    nanotron's files name the tokenizer. That name is where it came from, if loading it from there
    gives the right end token, and else the copy beside the shards.
    """
    copy = output / TOKENIZER_FOLDER
    name = tokenizer_folder or tokenizer.origin.loadable_name or copy
    layout = layout_for(options, tokenizer, str(name), reading)
    if not config_names_separator(tokenizer, layout):
        layout = layout_for(options, tokenizer, str(copy), reading)
    require_readable(layout, tokenizer, options)
    return layout


def encode_identity(
    arguments: EncodeOptions, source: Source, tokenizer: Tokenizer, layout: Layout
) -> Identity:
    """Return the run's identity, with each option as it was resolved and not as it was given."""
    reading = source.options
    return identity_of(
        arguments,
        **reading_identity([source]),
        **layout.settled,
        **(reading.chat.settled if reading.chat else {}),
        loss_on=reading.loss_on,
        tokenizer=tokenizer.sha256,
        tokenizer_config=fingerprint((tokenizer.leading_tokens, carried_settings(tokenizer))),
        **dict.fromkeys(RuleOverrides.declared),  # the tokenizer's fingerprint covers them
        eos=layout.eos_id,
        no_eos=layout.eos_id is None,
        bos=layout.bos_id,
        **dict.fromkeys(("eos_id", "bos_id", "no_bos")),  # other ways to give those
        allow_special=bool(arguments.allow_special),
        dropout=float(arguments.dropout or 0),
        seed=arguments.seed if arguments.shuffle or arguments.dropout else 0,
    )


def log_templates(reading: ReadOptions, tokenizer: Tokenizer) -> None:
    """Log the chat template's date, and the special tokens that a text template spells.

    A mistyped special token becomes ordinary text, and nothing else would show it.
    """
    if reading.chat and reading.chat.date:
        log.info(
            Message("The chat template prints the date {}; {chat_date} sets it.", reading.chat.date)
        )
    if reading.text_template:
        spelled = reading.template.spelled(tokenizer.special_tokens)
        log.info(f"Special tokens in the template: {' '.join(spelled) or 'none'}")


def chat_files_of(chat: ChatSettings | None) -> ChatFiles | None:
    """Return the templates and roles to export with the shards' tokenizer."""
    if chat is None:
        return None
    tokens = {role: chat.variables.get(role) for role in ("bos_token", "eos_token")}
    roles = {role: token for role, token in tokens.items() if isinstance(token, str)}
    return ChatFiles(chat.templates, roles)
