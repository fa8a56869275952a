"""What `transformers` takes from a model's folder beside its vocabulary, carried to an export."""

from dataclasses import dataclass
from typing import Any, Self

import orjson

from bpe_spark.tokenizer.files.gpt2 import CLASSES
from bpe_spark.tokenizer.files.hugging_face.post_processor import Tokens, with_leading_tokens
from bpe_spark.tokenizer.files.hugging_face.writing import PLAIN_CLASS, READABLE
from bpe_spark.tokenizer.files.origin import CONFIG_FILE, JSON_FILE, Origin

_ROLES_FILE, _TEMPLATES = "special_tokens_map.json", "additional_chat_templates"
_COPIED = ("chat_template.jinja", "chat_template.json", _ROLES_FILE)
_STEPS = ("post_processor", "decoder", "truncation", "padding")


@dataclass(frozen=True)
class Settings:
    """The post-processor, chat templates, roles of tokens, and the rest of the config."""

    steps: dict[str, Any]
    config: dict[str, Any]
    copied: dict[str, bytes]
    leading_tokens: Tokens

    @classmethod
    def of(cls, origin: Origin, leading_tokens: Tokens) -> Self:
        is_json = origin.file is not None and origin.file.name.endswith(".json")
        old = origin.json(origin.file.name) if origin.file and is_json else {}
        old = old if "post_processor" in old else origin.json(JSON_FILE)
        config, named = dict(origin.config), origin.tokenizer_class
        if named in CLASSES:
            config["tokenizer_class"] = named
        elif config and not (old and "tokenizer_class" in config):
            config["tokenizer_class"] = PLAIN_CLASS  # its own would look for the file that it had
            config.pop("auto_map", None)
        names = (*_COPIED, *origin.names_in(_TEMPLATES))
        copied = {name: data for name in names if (data := origin.read(name)) is not None}
        steps = {step: old[step] for step in _STEPS if old.get(step)}
        return cls(steps, config, copied, leading_tokens)

    def applied_to(self, files: dict[str, bytes], eos: str | None) -> dict[str, bytes]:
        if JSON_FILE not in files:
            return with_leading_tokens(files, self.leading_tokens)
        document, copied = orjson.loads(files[JSON_FILE]) | self.steps, dict(self.copied)
        config = dict(self.config) or orjson.loads(files[CONFIG_FILE])
        if "added_tokens_decoder" in config:
            entries = map(dict, document["added_tokens"])
            listed = {str(entry.pop("id")): entry for entry in entries}
            config["added_tokens_decoder"] = listed | config["added_tokens_decoder"]
        if eos is not None:
            config["eos_token"] = eos
            if _ROLES_FILE in copied:
                roles = orjson.loads(copied[_ROLES_FILE]) | {"eos_token": eos}
                copied[_ROLES_FILE] = orjson.dumps(roles, option=READABLE)
        written = {
            JSON_FILE: orjson.dumps(document),
            CONFIG_FILE: orjson.dumps(config, option=READABLE),
        }
        return with_leading_tokens(files | written | copied, self.leading_tokens)
