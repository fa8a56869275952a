"""A model's chat templates, and the special tokens that they know by role."""

from typing import NamedTuple, Self

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.io.origin import Origin, expect

TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}


def is_template_file(name: str) -> bool:
    return name.startswith(("chat_template.", "additional_chat_templates/"))


class ChatFiles(NamedTuple):
    templates: dict[str, str]  # by the names of `TEMPLATE_FILES`
    roles: dict[str, str]  # such as `eos_token`

    @classmethod
    def of(cls, origin: Origin) -> Self:
        """As in `transformers`, a template's own file counts before the config."""
        roles = {
            role: own[0] for role, own in origin.roles.items() if role.endswith("_token") and own
        }
        found = {name: origin.read(file) for name, file in TEMPLATE_FILES.items()}
        try:
            templates = {name: data.decode() for name, data in found.items() if data}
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
