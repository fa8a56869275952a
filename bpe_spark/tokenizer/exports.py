"""What other tools need to use a loaded tokenizer: its files, and its name in llama.cpp."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.progress import log
from bpe_spark.tokenizer.io.gpt2 import merged_parts
from bpe_spark.tokenizer.io.hugging_face.model_setup import TEMPLATE_FILES, ChatFiles
from bpe_spark.tokenizer.io.hugging_face.post_processor import with_leading_tokens
from bpe_spark.tokenizer.io.hugging_face.writing import READABLE, config_with
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.tokenizer import Tokenizer

_CARRIED_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")

_NEAR_CASE = "combining marks, and at capitals inside a word"


def vocabulary_files(tokenizer: Tokenizer, roles: Mapping[str, str | None]) -> dict[str, bytes]:
    """Return our model file and the files that a trainer loads. The config names `roles`."""
    files = {MODEL_FILE: tokenizer.serialize()}
    if exported := tokenizer.tokenizer_json():
        files |= {JSON_FILE: exported, CONFIG_FILE: config_with({**roles})}
    if original := tokenizer.proto():
        files[proto.MODEL_FILE] = original
    return files


def portable_files(
    tokenizer: Tokenizer, chat: ChatFiles | None = None, **roles: int | None
) -> dict[str, bytes]:
    """Return the files of a shard folder's `_tokenizer/`, by name.

    `roles`, such as `eos_token`, replace those in the tokenizer's config. `chat` has the templates
    that made the shards, and the tokens that they printed.
    """
    templates, configured = carried_settings(tokenizer, warn=chat is None)
    if chat:
        templates, configured = chat.templates, configured | chat.roles
    names = {role: tokenizer.token_name(id_) for role, id_ in roles.items() if id_ is not None}
    end_tokens = names.get("eos_token"), tokenizer.eos
    if "pad_token" in configured and names.get("pad_token") in end_tokens:
        names.pop("pad_token", None)  # a collator that pads with the end token never learns it
    replaced = {role: old for role, old in configured.items() if names.get(role, old) != old}
    templates = {name: _with_fixed_roles(replaced, source) for name, source in templates.items()}
    config: dict[str, Any] = configured | names
    files = with_leading_tokens(vocabulary_files(tokenizer, config), tokenizer.leading_tokens)
    if chat or templates.keys() == {"default"}:
        files |= {TEMPLATE_FILES[name]: source.encode() for name, source in templates.items()}
    elif templates:  # in the config, so that one template's file can replace them all
        config["chat_template"] = [
            {"name": name, "template": source} for name, source in templates.items()
        ]
    if configured or templates:
        config |= orjson.loads(files.get(CONFIG_FILE, b"{}"))
        files[CONFIG_FILE] = orjson.dumps(config, option=READABLE)
    return files


def _with_fixed_roles(roles: Mapping[str, str], template: str) -> str:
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


class LlamaSplit(NamedTuple):
    """The rules that llama.cpp applies under one name of `tokenizer.ggml.pre`."""

    pattern: str
    digits: str | None = None
    ignore_merges: bool = False  # llama.cpp takes this from the name too
    differs: str | None = None  # where llama.cpp cuts otherwise than the pattern, if it does


# `make llama` compares each of these with llama-tokenize.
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
    """Return the llama.cpp pre-tokenizer that gives the model's IDs, and a caveat.

    Either may be None. With no name, the caveat says why none fits.
    """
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
