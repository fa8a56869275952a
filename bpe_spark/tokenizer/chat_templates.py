"""Load a chat template, and check it against the tokenizer that it will be used with.

`read_setup` is for `train` and `convert`, which store a template with a tokenizer. `chat_settings`
is for `encode` and `tokenize`, which render conversations with one.
"""

import re
from collections.abc import Collection
from datetime import date, datetime
from typing import Any

from bpe_spark.chat.errors import ConversationError, UndecidedError
from bpe_spark.chat.options import ChatOptions
from bpe_spark.chat.settings import ChatSettings
from bpe_spark.errors import refusal
from bpe_spark.storage import Location
from bpe_spark.storage.commit import STAGING
from bpe_spark.storage.destination import RUN, read_run
from bpe_spark.storage.manifest import MANIFEST_NAME, Manifest
from bpe_spark.storage.migrations import recorded_option
from bpe_spark.storage.options import StoreOptions
from bpe_spark.tokenizer.io.hugging_face.model_setup import ModelSetup
from bpe_spark.tokenizer.options import SetupOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer

_MARKER = re.compile(r"<[|\uff5c][\w▁./:-]+[|\uff5c]>")  # DeepSeek's bars are fullwidth


def read_setup(options: SetupOptions, store: StoreOptions, tokens: Collection[str]) -> ModelSetup:
    """Return the first token, padding token and chat template to store with a tokenizer.

    `tokens` are the special and added tokens that it will have. The template may spell no other.
    """
    if options.chat_template is None:
        return ModelSetup(options.bos, options.pad)
    file = store.location(options.chat_template)
    template = read_template(file)
    if missing := [name for name in _MARKER.findall(template) if name not in tokens]:
        raise refusal(
            "{} spells {}, which the tokenizer would cut into pieces. Add each with "
            "{special_tokens} or {added_tokens}.",
            file,
            " ".join(dict.fromkeys(missing)),
        )
    return ModelSetup(options.bos, options.pad, template)


def read_template(file: Location) -> str:
    """Read a Jinja file, and refuse one that is not a valid chat template."""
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


def chat_settings(
    tokenizer: Tokenizer,
    options: ChatOptions,
    store: StoreOptions,
    most_characters: int,
    allow_special: bool,
    output: Location | None = None,
) -> ChatSettings:
    """Choose the template, its variables and its date, and check that they fit together.

    A date that an earlier run recorded in `output` is kept, so that a rerun gives the same text.
    """
    from bpe_spark.chat.rendering import Renderer

    templates, roles = tokenizer.chat_files
    if options.chat_template is not None:
        templates = {"default": read_template(store.location(options.chat_template))}
    if "default" not in templates:
        raise refusal(
            "The tokenizer has no chat template. Name the model's instruction-tuned one with "
            "{tokenizer}, or a Jinja file with {chat_template}."
        )
    variables = _default_roles(tokenizer) | roles | dict(options.template_variables)
    special, day = tuple(tokenizer.special_tokens), None
    if any("strftime_now" in template for template in templates.values()):
        day = options.chat_date or (output and _recorded_date(output)) or date.today().isoformat()
    ordinary = () if allow_special else tuple(sorted(tokenizer.added_tokens.keys() - special))
    settings = ChatSettings(
        templates=templates,
        variables=variables,
        special_tokens=special,
        loss_on=options.learned,
        date=day,
        most_characters=most_characters,
        ordinary_tokens=ordinary,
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
            name,
            ", ".join(sorted(used)),
        )
    return settings


def _default_roles(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the `bos_token` and `eos_token` to use where no config names them."""
    first = [name for name, _ in tokenizer.leading_tokens]
    roles = {"bos_token": first[0] if first else None, "eos_token": tokenizer.eos}
    return {role: token for role, token in roles.items() if token}


def _recorded_date(output: Location) -> str | None:
    """Return the chat template's date from an unfinished or finished run in `output`, if any."""
    folders = (output / STAGING, output) if output.is_folder() else ()
    identities = [read_run(folder).identity for folder in folders if (folder / RUN).exists()]
    identities += [
        Manifest.read(folder).identity for folder in folders if (folder / MANIFEST_NAME).exists()
    ]
    dates = (recorded_option(identity, "chat_date") for identity in identities if identity)
    return next(filter(None, dates), None)
