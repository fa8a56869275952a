"""Make a tokenizer's config, post-processor and chat templates follow its changed tokens."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, replace
from typing import Any

import orjson

from bpe_spark.errors import refusal
from bpe_spark.tokenizer.io.hugging_face.chat_files import is_template_file
from bpe_spark.tokenizer.io.hugging_face.classes import default_roles
from bpe_spark.tokenizer.io.hugging_face.post_processor import renamed, renamed_steps
from bpe_spark.tokenizer.io.hugging_face.settings import ADDED, Settings, by_id
from bpe_spark.tokenizer.io.hugging_face.writing import READABLE
from bpe_spark.tokenizer.models.byte_bpe import AddedToken

_JINJA_SYNTAX = re.compile(r"""['"\\{}\n]""")


def settings_with_tokens(
    settings: Settings,
    old_special: Set[str],
    changes: Sequence[AddedToken],
    renames: Mapping[str, str],
    keeps_templates: bool,
) -> Settings:
    """Follow the changes. Templates that are about to be replaced are left as they are."""
    if not changes:
        return settings
    plain = {token.content for token in changes if not token.special}
    # A class would add a token of the old name for a role that the config leaves to it.
    named = settings.config.get("tokenizer_class")
    defaults = default_roles(named, old_special, settings.roles.keys())
    roles = renamed({role: [token] for role, token in defaults.items()} | settings.roles, renames)
    for role, names in roles.items():
        if role.endswith("_token") and plain.intersection(names):
            problem = f"{names[0]!r} is the tokenizer's {role}, so it must stay special"
            raise refusal("{}. Leave it out of {added_tokens}.", problem)
    in_templates = renames if keeps_templates else {}

    def edited(old: dict[str, Any]) -> dict[str, Any]:
        config: dict[str, Any] = renamed(old, renames)
        for key, value in config.items():
            if key == "chat_template":
                config[key] = _respelt(value, in_templates)
            elif key.endswith("special_tokens") and isinstance(value, list):
                config[key] = [entry for entry in value if _name_in(entry) not in plain]
        return config

    config, copied = edited(defaults | settings.config), dict(settings.copied)
    if config:
        config[ADDED] = (config.get(ADDED) or {}) | by_id(list(map(asdict, changes)))
    for name, data in settings.copied.items():
        if name.endswith(".json"):
            copied[name] = orjson.dumps(edited(orjson.loads(data)), option=READABLE)
        elif is_template_file(name):
            source = _respelt(data.decode(errors="surrogateescape"), in_templates)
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


def _respelt(template: Any, renames: Mapping[str, str]) -> Any:
    """Put the new names into a template, or a config's list of them, so that it keeps its IDs."""

    def new_name(found: re.Match[str]) -> str:
        old, new = found[0], renames[found[0]]
        if not re.fullmatch(r"<.+>|\[.+\]", old) or _JINJA_SYNTAX.search(old + new):
            raise refusal(
                "The chat template spells {!r}, and {!r} in its place might break it. "
                "Give the template with the new name to {chat_template}.",
                *(old, new),
            )
        return new

    if isinstance(template, list):
        return [entry | {"template": _respelt(entry["template"], renames)} for entry in template]
    if not (renames and isinstance(template, str)):
        return template
    longest_first = sorted(renames, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), new_name, template)
