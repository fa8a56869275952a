"""What `transformers` takes from a model's folder beside its vocabulary, carried to an export."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import orjson

from bpe_spark.tokenizer.files.hugging_face.classes import honouring
from bpe_spark.tokenizer.files.hugging_face.post_processor import (
    Tokens,
    renumbered_steps,
    with_leading_tokens,
)
from bpe_spark.tokenizer.files.hugging_face.writing import READABLE
from bpe_spark.tokenizer.files.origin import CONFIG_FILE, JSON_FILE, Origin
from bpe_spark.tokenizer.models.subword import Model

_ROLES_FILE, _TEMPLATES = "special_tokens_map.json", "additional_chat_templates"
_COPIED = ("chat_template.jinja", "chat_template.json", _ROLES_FILE)
_STEPS = ("post_processor", "decoder", "truncation", "padding")
_OF_THE_VOCABULARY = ("vocab_size", "added_tokens_decoder")


@dataclass(frozen=True)
class Settings:
    """The post-processor, chat templates, roles of tokens, and the rest of the config."""

    steps: dict[str, Any]
    config: dict[str, Any]
    roles: dict[str, list[str]]
    copied: dict[str, bytes]
    leading_tokens: Tokens

    @classmethod
    def of(cls, origin: Origin, leading_tokens: Tokens) -> Self:
        is_json = origin.file is not None and origin.file.name.endswith(".json")
        old = origin.json(origin.file.name) if origin.file and is_json else {}
        old = old if "post_processor" in old else origin.json(JSON_FILE)
        config = {key: own for key, own in origin.config.items() if key not in _OF_THE_VOCABULARY}
        if origin.tokenizer_class:
            config["tokenizer_class"] = origin.tokenizer_class
        names = (*_COPIED, *origin.names_in(_TEMPLATES))
        copied = {name: data for name in names if (data := origin.read(name)) is not None}
        steps = {step: old[step] for step in _STEPS if old.get(step)}
        return cls(steps, config, origin.roles, copied, leading_tokens)

    def renumbered(self, new_id: Callable[[int], int]) -> Self:
        def mapped(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(mapped, value))
            return new_id(value) if type(value) is int else value

        ids = {
            k: mapped(v) for k, v in self.config.items() if k.endswith(("token_id", "token_ids"))
        }
        return replace(
            self,
            steps=renumbered_steps(self.steps, new_id),
            config=self.config | ids,
            leading_tokens=[(name, new_id(id_)) for name, id_ in self.leading_tokens],
        )

    def ids_in(self, model: Model) -> set[int]:
        """Those that it names, by number or by text."""
        names = {name for tokens in self.roles.values() for name in tokens}
        found = {id_ for id_, name in enumerate(model.names) if name in names}

        def noted(id_: int) -> int:
            found.add(id_)
            return id_

        self.renumbered(noted)
        return found

    def applied_to(
        self, files: dict[str, bytes], model: Model | None, eos: str | None
    ) -> dict[str, bytes]:
        if JSON_FILE not in files:
            return with_leading_tokens(files, self.leading_tokens)
        document, copied = orjson.loads(files[JSON_FILE]) | self.steps, dict(self.copied)
        config = dict(self.config) or orjson.loads(files[CONFIG_FILE])
        config = honouring(document, model, config, set(self.roles))
        if self.config:  # so that the flags which a role has there change no ID
            entries = map(dict, document["added_tokens"])
            config["added_tokens_decoder"] = {str(entry.pop("id")): entry for entry in entries}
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
