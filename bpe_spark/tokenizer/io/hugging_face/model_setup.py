"""Read a model's chat templates, and write the template and tokens that a user chose."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.io.hugging_face.post_processor import leading_tokens, starting_with
from bpe_spark.tokenizer.io.hugging_face.writing import READABLE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE, ROLES_FILE, Origin, expect

TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}


def is_template_file(name: str) -> bool:
    return name.startswith(("chat_template.", "additional_chat_templates/"))


class ChatFiles(NamedTuple):
    """A model's chat templates, and the special tokens that they refer to by role."""

    templates: dict[str, str]  # by the names of `TEMPLATE_FILES`
    roles: dict[str, str]  # such as `eos_token`

    @classmethod
    def of(cls, origin: Origin) -> Self:
        """Read the templates. As in `transformers`, a template file wins over the config."""
        roles = {
            role: tokens[0]
            for role, tokens in origin.roles.items()
            if role.endswith("_token") and tokens
        }
        contents = {name: origin.read(file) for name, file in TEMPLATE_FILES.items()}
        try:
            templates = {name: data.decode() for name, data in contents.items() if data}
            listed = templates or origin.config.get("chat_template")
            listed = listed or origin.json("chat_template.json").get("chat_template") or {}
            if isinstance(listed, list):
                listed = {entry["name"]: entry["template"] for entry in listed}
            listed = {"default": listed} if isinstance(listed, str) else listed
            return cls(
                {name: expect(str, listed[name]) for name in TEMPLATE_FILES if name in listed},
                roles,
            )
        except (ValueError, LookupError, TypeError) as error:
            problem = f"The chat template beside {origin.file} is damaged ({error})"
            raise BpeSparkError(f"{problem}. Copy it again.") from error


class ModelSetup(NamedTuple):
    """The first token, padding token and chat template that a user chose.

    None keeps what the tokenizer's files say.
    """

    bos: str | None = None
    pad: str | None = None
    template: str | None = None  # the Jinja source

    def applied_to(self, files: dict[str, bytes], ids: Mapping[str, int]) -> dict[str, bytes]:
        """Write these choices into a tokenizer's files. `ids` has its special tokens."""
        if not any(self):
            return files
        files, config = dict(files), orjson.loads(files.get(CONFIG_FILE, b"{}"))
        chosen = {"bos_token": self.bos, "pad_token": self.pad}
        roles = {role: token for role, token in chosen.items() if token}
        if JSON_FILE in files and roles:
            document = orjson.loads(files[JSON_FILE])
            if self.bos and _starts_with_cls(document, config):
                roles["cls_token"] = self.bos
            files[JSON_FILE] = orjson.dumps(document | self._steps(document, ids))
        if ROLES_FILE in files and roles:
            files[ROLES_FILE] = orjson.dumps(
                orjson.loads(files[ROLES_FILE]) | roles, option=READABLE
            )
        for role in roles:
            config.pop(f"{role}_id", None)  # which `transformers` finds by the token
        if self.bos:
            config["add_bos_token"] = True
        if self.template:  # it replaces all, or a conversation with tools would get an old one
            config.pop("chat_template", None)
            files = {name: data for name, data in files.items() if not is_template_file(name)}
            files[TEMPLATE_FILES["default"]] = self.template.encode()
        return files | {CONFIG_FILE: orjson.dumps(config | roles, option=READABLE)}

    def _steps(self, document: dict[str, Any], ids: Mapping[str, int]) -> dict[str, Any]:
        """Return the tokenizer.json's post-processor and padding, where the choices change them."""
        steps = {}
        if self.bos:
            processor = document.get("post_processor")
            steps["post_processor"] = starting_with(self.bos, ids[self.bos], processor)
        if self.pad and (padding := document.get("padding")):
            steps["padding"] = padding | {"pad_token": self.pad, "pad_id": ids[self.pad]}
        return steps


def _starts_with_cls(document: dict[str, Any], config: dict[str, Any]) -> bool:
    """Whether texts start with `cls_token`, from which RoBERTa's class rebuilds its processor."""
    processor = document.get("post_processor")
    if processor and "cls" in processor:
        return True
    return config.get("cls_token") in [name for name, _ in leading_tokens(processor)]
