"""Every file that a loaded tokenizer can be written as."""

from collections.abc import Mapping
from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.progress import log
from bpe_spark.tokenizer.io.hugging_face.chat_files import TEMPLATE_FILES, ChatFiles
from bpe_spark.tokenizer.io.hugging_face.post_processor import with_leading_tokens
from bpe_spark.tokenizer.io.hugging_face.writing import READABLE, config_with
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.tokenizer import Tokenizer

_CARRIED_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")


def vocabulary_files(tokenizer: Tokenizer, roles: Mapping[str, str | None]) -> dict[str, bytes]:
    """Write our own file and those that a trainer loads, with a config that names `roles`."""
    files = {MODEL_FILE: tokenizer.serialize()}
    if exported := tokenizer.tokenizer_json():
        files |= {JSON_FILE: exported, CONFIG_FILE: config_with({**roles})}
    if original := tokenizer.proto():
        files[proto.MODEL_FILE] = original
    return files


def portable_files(
    tokenizer: Tokenizer, chat: ChatFiles | None = None, **roles: int | None
) -> dict[str, bytes]:
    """Write a shard folder's tokenizer. `roles`, such as `eos_token`, replace its config's.

    `chat` has the templates that made the shards, and the tokens that they printed.
    """
    templates, configured = carried_settings(tokenizer, warn=chat is None)
    if chat:
        templates, configured = chat.templates, configured | chat.roles
    names = {role: tokenizer.token_name(id_) for role, id_ in roles.items() if id_ is not None}
    ends = names.get("eos_token"), tokenizer.eos
    if "pad_token" in configured and names.get("pad_token") in ends:
        names.pop("pad_token", None)  # a collator that pads with the end token never learns it
    replaced = {role: old for role, old in configured.items() if names.get(role, old) != old}
    templates = {name: _printing(replaced, source) for name, source in templates.items()}
    config: dict[str, Any] = configured | names
    files = with_leading_tokens(vocabulary_files(tokenizer, config), tokenizer.leading_tokens)
    if chat or templates.keys() == {"default"}:
        files |= {TEMPLATE_FILES[name]: source.encode() for name, source in templates.items()}
    elif templates:  # in the config, so that one template's file can replace them all
        config["chat_template"] = [{"name": n, "template": t} for n, t in templates.items()]
    if configured or templates:
        config |= orjson.loads(files.get(CONFIG_FILE, b"{}"))
        files[CONFIG_FILE] = orjson.dumps(config, option=READABLE)
    return files


def _printing(roles: Mapping[str, str], template: str) -> str:
    """Make a template print these tokens, whatever the config names for their roles."""
    used = ((role, orjson.dumps(roles[role]).decode()) for role in roles if role in template)
    return "".join(f"{{% set {role} = {token} %}}\n" for role, token in used) + template


def carried_settings(tokenizer: Tokenizer, *, warn: bool = False) -> ChatFiles:
    """Read the templates and roles that `portable_files` takes from the tokenizer's config."""
    try:
        templates, roles = tokenizer.chat_files
    except BpeSparkError as error:  # plain text needs neither
        if warn:
            lost = "The shards' tokenizer gets no chat template or padding token"
            log.warning(Message("{}. {}", lost, error.message))
        return ChatFiles({}, {})
    special = tokenizer.special_tokens  # `transformers` would make any other one special
    known = {role: roles[role] for role in _CARRIED_ROLES if roles.get(role) in special}
    return ChatFiles(templates, known)
