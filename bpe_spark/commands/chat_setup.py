"""Read and check what `train` and `convert` are told of the model that will use a tokenizer.

MERGED: Settle the options for conversations and loss masks against a tokenizer.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.options import ALL, ChatOptions, ConversationOptions
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.errors import refusal
from bpe_spark.options import Options
from bpe_spark.readers.options import ReadOptions
from bpe_spark.storage import Location
from bpe_spark.storage.commit import STAGING
from bpe_spark.storage.destination import RUN, read_run
from bpe_spark.storage.manifest import MANIFEST_NAME, read_manifest
from bpe_spark.storage.options import StoreOptions
from bpe_spark.tokenizer.io.hugging_face.model_setup import ModelSetup
from bpe_spark.tokenizer.options import SetupOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MARKER = re.compile(r"<[|\uff5c][\w▁./:-]+[|\uff5c]>")  # DeepSeek's bars are fullwidth


def read_setup(options: SetupOptions, store: StoreOptions, tokens: Collection[str]) -> ModelSetup:
    """Read the template. `tokens` are the special and added ones that the tokenizer will have."""
    if options.chat_template is None:
        return ModelSetup(options.bos, options.pad)
    file = store.location(options.chat_template)
    template = read_template(file)
    if missing := [name for name in _MARKER.findall(template) if name not in tokens]:
        raise refusal(
            "{} spells {}, which the tokenizer would cut into pieces. Add each with "
            "{special_tokens} or {added_tokens}.",
            *(file, " ".join(dict.fromkeys(missing))),
        )
    return ModelSetup(options.bos, options.pad, template)


def read_template(file: Location) -> str:
    from bpe_spark.chat.sandbox import Sandbox

    data = file.read_bytes()
    try:
        template = data.decode("utf-8-sig")
        variables = Sandbox(template, datetime.min, len(data)).variables
    except Exception as error:  # also from Python's compiler
        place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
        problem = f"{file} is not valid{place}: {str(error).rstrip('.')}"
        raise refusal("{}. Give {chat_template} a Jinja template in UTF-8.", problem) from None
    if "messages" not in variables:
        raise refusal("{} never reads `messages`. Give {chat_template} a chat template.", file)
    return template


def reading_of(arguments: Options) -> ReadOptions:
    """Take a command's options for reading, with those that say where its conversations are."""
    reading, conversations = arguments.only(ReadOptions), arguments.only(ConversationOptions)
    if not conversations.chat_fields:
        return reading
    if reading.text_template or reading.text_field != "text":
        raise refusal("A conversation makes the text. Leave out {text_template} and {text_field}.")
    return replace(reading, conversations=conversations)


def reading_for(
    reading: ReadOptions, options: ChatOptions, settings: ChatSettings | None = None
) -> ReadOptions:
    """Add what is to be learned."""
    if reading.conversations:
        return replace(reading, chat=settings, loss_on=options.learned)
    if options.learned in ((), (ALL,)):
        return reading
    if not reading.text_template:
        raise refusal("{loss_on} needs roles or fields. Add {chat_field} or {text_template}.")
    for name in set(options.learned) - set(reading.template.fields):
        raise refusal(
            "{loss_on} cannot be {!r}. Give all, or one of the template's fields: {}.",
            *(name, ", ".join(dict.fromkeys(reading.template.fields))),
        )
    return replace(reading, loss_on=options.learned)


def chat_settings(
    tokenizer: Tokenizer,
    options: ChatOptions,
    store: StoreOptions,
    most_characters: int,
    allow_special: bool,
    output: Location | None = None,
) -> ChatSettings:
    """A date that a run in `output` has recorded stays, so that a rerun is the same run."""
    from bpe_spark.chat.rendering import Renderer

    templates, roles = tokenizer.chat_files
    if options.chat_template is not None:
        templates = {"default": read_template(store.location(options.chat_template))}
    if "default" not in templates:
        raise refusal(
            "The tokenizer has no chat template. Name the model's instruction-tuned one with "
            "{tokenizer}, or a Jinja file with {chat_template}."
        )
    variables = _own_roles(tokenizer) | roles | dict(options.template_variables)
    special, day = tuple(tokenizer.special_tokens), None
    if any("strftime_now" in template for template in templates.values()):
        day = options.chat_date or (output and _recorded_date(output)) or date.today().isoformat()
    ordinary = () if allow_special else tuple(sorted(tokenizer.added_tokens.keys() - special))
    settings = ChatSettings(
        *(templates, variables, special, options.learned, day, most_characters, ordinary),
        sample_per_answer=options.sample_per_answer,
        may_drop=options.may_drop,
    )
    try:
        used = Renderer(settings).variables
    except (ConversationError, UndecidedError) as error:
        raise refusal(
            "Cannot use {}: {}.", options.chat_template or "the tokenizer", error.message
        ) from None
    for name in options.template_variables.keys() - used:
        raise refusal(
            "The chat template has no variable {!r}; it has {}. Check {template_variables}.",
            *(name, ", ".join(sorted(used))),
        )
    return settings


def _own_roles(tokenizer: Tokenizer) -> dict[str, Any]:
    """For a tokenizer that has no config."""
    first = [name for name, _ in tokenizer.leading_tokens]
    roles = {"bos_token": first[0] if first else None, "eos_token": tokenizer.eos}
    return {role: token for role, token in roles.items() if token}


def _recorded_date(output: Location) -> str | None:
    folders = (output / STAGING, output) if output.is_folder() else ()
    records = [read_run(folder) for folder in folders if (folder / RUN).exists()]
    records += [read_manifest(folder) for folder in folders if (folder / MANIFEST_NAME).exists()]
    dates = ((record["identity"] or {}).get("chat_date") for record in records)
    return next(filter(None, dates), None)
