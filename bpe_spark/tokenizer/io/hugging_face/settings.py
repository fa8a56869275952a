"""Carry a source's `transformers` settings over to an export: its config, roles and templates.

`Settings.of` reads them, `settings_with_tokens` follows renamed tokens, and `Settings.applied_to`
writes them into the export's files.
"""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import orjson

from bpe_spark.errors import refusal
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.io.gpt2 import CLASSES
from bpe_spark.tokenizer.io.hugging_face.model_setup import is_template_file
from bpe_spark.tokenizer.io.hugging_face.post_processor import (
    Tokens,
    renamed,
    renamed_steps,
    renumbered_steps,
    surrounding,
    with_leading_tokens,
)
from bpe_spark.tokenizer.io.hugging_face.writing import PLAIN_CLASS, READABLE
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE, ROLES_FILE, Origin
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.models.byte_bpe import AddedToken
from bpe_spark.tokenizer.models.subword import Model

_TEMPLATES = "additional_chat_templates"
_COPIED = ("chat_template.jinja", "chat_template.json", ROLES_FILE)
_STEPS = ("post_processor", "decoder", "truncation", "padding")
ADDED = "added_tokens_decoder"

Json = dict[str, Any]
# What the classes of `transformers` do by default, by their names.
_GENERIC = (None, PLAIN_CLASS, "PreTrainedTokenizer", "TokenizersBackend")
_WITH_TOKEN_TYPES = re.compile("Albert|Bert(?!weet)|Deberta|Electra|XLNet")
_PADDING_LEFT = re.compile("Llama|CodeLlama|Gemma|Cohere|XLNet")
_MARKED = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
# A class is assumed to use the first of these sets whose tokens are all special.
_DEFAULT_ROLES = (
    _MARKED | {"pad": "<pad>", "mask": "<mask>", "cls": "<s>", "sep": "</s>"},
    {"unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]", "cls": "[CLS]", "sep": "[SEP]"},
    {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>"},
    _MARKED,
    {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
    dict.fromkeys(_MARKED, "<|endoftext|>"),
)
_QWEN_ROLES = (dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"),)
_JINJA_SYNTAX = re.compile(r"""['"\\{}\n]""")


@dataclass(frozen=True)
class Settings:
    """All that `transformers` reads from a model's folder, apart from the vocabulary."""

    steps: dict[str, Any]  # tokenizer.json's post-processor, decoder, truncation and padding
    config: dict[str, Any]  # tokenizer_config.json
    roles: dict[str, list[str]]  # the tokens of each role, such as `eos_token`
    copied: dict[str, bytes]  # chat templates and special_tokens_map.json, by file name
    leading_tokens: Tokens

    @classmethod
    def of(cls, origin: Origin, leading_tokens: Tokens) -> Self:
        """Read the settings from the tokenizer's file and the files beside it."""
        is_json = origin.file is not None and origin.file.name.endswith(".json")
        old = origin.json(origin.file.name) if origin.file and is_json else {}
        old = old if "post_processor" in old else origin.json(JSON_FILE)
        config = {key: value for key, value in origin.config.items() if key != "vocab_size"}
        if origin.tokenizer_class:
            config["tokenizer_class"] = origin.tokenizer_class
        names = (*_COPIED, *origin.names_in(_TEMPLATES))
        copied = {name: data for name in names if (data := origin.read(name)) is not None}
        steps = {step: old[step] for step in _STEPS if old.get(step)}
        return cls(steps, config, origin.roles, copied, leading_tokens)

    def renumbered(self, new_id: Callable[[int], int]) -> Self:
        """Return the settings with each token ID mapped through `new_id`."""

        def mapped(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(mapped, value))
            return new_id(value) if type(value) is int else value

        ids = {
            key: mapped(value)
            for key, value in self.config.items()
            if key.endswith(("token_id", "token_ids"))
        }
        if added := self.config.get(ADDED):
            ids[ADDED] = {str(new_id(int(id_))): entry for id_, entry in added.items()}
        return replace(
            self,
            steps=renumbered_steps(self.steps, new_id),
            config=self.config | ids,
            leading_tokens=[(name, new_id(id_)) for name, id_ in self.leading_tokens],
        )

    def ids_in(self, model: Model) -> set[int]:
        """Return the IDs of the tokens that the settings name, by number or by text."""
        names = {name for tokens in self.roles.values() for name in tokens}
        ids = {id_ for id_, name in enumerate(model.names) if name in names}

        def noted(id_: int) -> int:
            ids.add(id_)
            return id_

        self.renumbered(noted)
        return ids

    def end_token(self, chosen: str | None, model_eos: str | None) -> str | None:
        """Return the `eos_token` to write: the user's choice, or else the model's.

        It is None if the user chose none and the config already names one, which then stays.
        """
        return chosen if chosen is not None or "eos_token" in self.roles else model_eos

    def applied_to(
        self, files: dict[str, bytes], model: Model | None, eos: str | None
    ) -> dict[str, bytes]:
        """Return an export's files with these settings written in, and `eos` as the end token."""
        stored = orjson.loads(files[MODEL_FILE]) if proto.MODEL_FILE in files else {}
        config_tokens = stored.get("added_tokens")  # not in the `.model`, so the config lists them
        if JSON_FILE in files:
            document = orjson.loads(files[JSON_FILE]) | self.steps
            config = dict(self.config) or orjson.loads(files[CONFIG_FILE])
            config = config_for_auto_tokenizer(document, model, config, set(self.roles))
            if self.config or config_tokens:  # else a role's flags in the config could change IDs
                config[ADDED] = by_id(document["added_tokens"])
            files = files | {JSON_FILE: orjson.dumps(self._with_last_token(document, eos))}
        elif self.config or config_tokens:  # the model's class reads the `.model`
            special = (
                [asdict(token) for token in model.added_tokens if token.special] if model else []
            )
            listed = by_id([*special, *(config_tokens or ())]) | (self.config.get(ADDED) or {})
            config = self.config | {ADDED: listed}
        else:
            return with_leading_tokens(files | self.copied, self.leading_tokens)
        copied = dict(self.copied)
        if eos is not None:
            config["eos_token"] = eos
            config.pop("eos_token_id", None)  # which `transformers` finds by the token
            if ROLES_FILE in copied:
                roles = orjson.loads(copied[ROLES_FILE]) | {"eos_token": eos}
                copied[ROLES_FILE] = orjson.dumps(roles, option=READABLE)
        written = {CONFIG_FILE: orjson.dumps(config, option=READABLE)}
        return with_leading_tokens(files | written | copied, self.leading_tokens)

    def _with_last_token(self, document: dict[str, Any], eos: str | None) -> dict[str, Any]:
        """Turn `add_eos_token` into a post-processor, since the plain class ignores that key."""
        names = [eos] if eos is not None else self.roles.get("eos_token", [])
        last = [
            (token["content"], token["id"])
            for token in document["added_tokens"]
            if token["content"] in names
        ]
        if "post_processor" in self.steps or not (last and self.config.get("add_eos_token")):
            return document
        processor = surrounding(self.leading_tokens, last, document.get("post_processor"))
        return document | {"post_processor": processor}


def by_id(added_tokens: list[dict[str, Any]]) -> dict[str, Any]:
    """Key added tokens by their IDs, as the config's `added_tokens_decoder` does."""
    return {str(entry.pop("id")): entry for entry in map(dict, added_tokens)}


def config_for_auto_tokenizer(
    document: Json, model: Model | None, config: Json, named_roles: set[str]
) -> Json:
    """Return a config with which `AutoTokenizer` runs the tokenizer.json as it is written.

    A model's class may build the tokenizer anew from the vocabulary, as most do in `transformers`
    5. So a class stays only where we know that it builds the same. Otherwise the config names the
    plain class, and spells out the other's defaults.

    `named_roles` are the roles that any of the model's files name, such as `eos_token`.
    """
    config, class_name = dict(config), config.get("tokenizer_class")
    config.pop("auto_map", None)
    if isinstance(config.get("extra_special_tokens"), list):  # version 4 takes only a mapping there
        listed = config.get("additional_special_tokens") or []
        extra = [token for token in config.pop("extra_special_tokens") if token not in listed]
        config["additional_special_tokens"] = listed + extra
    if "add_prefix_space" in (document["pre_tokenizer"] or {}):  # else the config's would win
        config["add_prefix_space"] = document["pre_tokenizer"]["add_prefix_space"]
    if model and _builds_the_same(class_name, model):
        return config
    defaults: Json = {"model_input_names": ["input_ids", "attention_mask"]}
    if class_name not in _GENERIC:
        special = {token["content"] for token in document["added_tokens"] if token["special"]}
        defaults |= default_roles(class_name, special, named_roles)
        if _WITH_TOKEN_TYPES.match(str(class_name)):
            defaults["model_input_names"].insert(1, "token_type_ids")
        if _PADDING_LEFT.match(str(class_name)):
            defaults["padding_side"] = "left"
    return defaults | config | {"tokenizer_class": PLAIN_CLASS}


def default_roles(
    class_name: str | None, special: Set[str], named_roles: Set[str]
) -> dict[str, str]:
    """Find the tokens that a class takes for the roles that the model's files leave open."""
    if class_name in _GENERIC:
        return {}
    candidates = _QWEN_ROLES if str(class_name).startswith("Qwen") else _DEFAULT_ROLES
    roles = next((role_set for role_set in candidates if special >= {*role_set.values()}), {})
    return {
        f"{role}_token": token
        for role, token in roles.items()
        if f"{role}_token" not in named_roles
    }


def _builds_the_same(class_name: str | None, model: Model) -> bool:
    """Whether this class of `transformers` is known to build the model's rules for words."""
    if class_name not in CLASSES or not model.traits.of_bytes or model.ignore_merges:
        return False
    return bool(model.pre_tokenizer == PreTokenizer(*CLASSES[class_name]))


def settings_with_tokens(
    settings: Settings,
    old_special: Set[str],
    changes: Sequence[AddedToken],
    renames: Mapping[str, str],
    keeps_templates: bool,
) -> Settings:
    """Update the config, post-processor and chat templates for renamed or changed tokens.

    Without `keeps_templates`, the templates are about to be replaced, and are left as they are.
    """
    if not changes:
        return settings
    not_special = {token.content for token in changes if not token.special}
    # A class would add a token of the old name for a role that the config leaves to it.
    class_name = settings.config.get("tokenizer_class")
    defaults = default_roles(class_name, old_special, settings.roles.keys())
    roles = renamed({role: [token] for role, token in defaults.items()} | settings.roles, renames)
    for role, names in roles.items():
        if role.endswith("_token") and not_special.intersection(names):
            problem = f"{names[0]!r} is the tokenizer's {role}, so it must stay special"
            raise refusal("{}. Leave it out of {added_tokens}.", problem)
    template_renames = renames if keeps_templates else {}

    def updated(old: dict[str, Any]) -> dict[str, Any]:
        config: dict[str, Any] = renamed(old, renames)
        for key, value in config.items():
            if key == "chat_template":
                config[key] = _template_with_names(value, template_renames)
            elif key.endswith("special_tokens") and isinstance(value, list):
                config[key] = [entry for entry in value if _name_in(entry) not in not_special]
        return config

    config, copied = updated(defaults | settings.config), dict(settings.copied)
    if config:
        config[ADDED] = (config.get(ADDED) or {}) | by_id(list(map(asdict, changes)))
    for name, data in settings.copied.items():
        if name.endswith(".json"):
            copied[name] = orjson.dumps(updated(orjson.loads(data)), option=READABLE)
        elif is_template_file(name):
            source = _template_with_names(data.decode(errors="surrogateescape"), template_renames)
            copied[name] = source.encode(errors="surrogateescape")
    return replace(
        settings,
        steps=renamed_steps(settings.steps, renames),
        config=config,
        roles=roles,
        copied=copied,
        leading_tokens=[(renames.get(name, name), id_) for name, id_ in settings.leading_tokens],
    )


def _name_in(entry: Any) -> Any:
    return entry.get("content") if isinstance(entry, dict) else entry


def _template_with_names(template: Any, renames: Mapping[str, str]) -> Any:
    """Put the new names into a template, or a config's list of them, so that it keeps its IDs."""

    def new_name(match: re.Match[str]) -> str:
        old, new = match[0], renames[match[0]]
        if not re.fullmatch(r"<.+>|\[.+\]", old) or _JINJA_SYNTAX.search(old + new):
            raise refusal(
                "The chat template spells {!r}, and {!r} in its place might break it. "
                "Give the template with the new name to {chat_template}.",
                old,
                new,
            )
        return new

    if isinstance(template, list):
        return [
            entry | {"template": _template_with_names(entry["template"], renames)}
            for entry in template
        ]
    if not (renames and isinstance(template, str)):
        return template
    longest_first = sorted(renames, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), new_name, template)
