"""What `transformers` takes from a model's folder beside its vocabulary, carried to an export."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import orjson

from bpe_spark.tokenizer.io.hugging_face.classes import honouring
from bpe_spark.tokenizer.io.hugging_face.post_processor import (
    Tokens,
    renumbered_steps,
    surrounding,
    with_leading_tokens,
)
from bpe_spark.tokenizer.io.hugging_face.writing import READABLE
from bpe_spark.tokenizer.io.native import MODEL_FILE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE, ROLES_FILE, Origin
from bpe_spark.tokenizer.io.sentencepiece import proto
from bpe_spark.tokenizer.models.subword import Model

_TEMPLATES = "additional_chat_templates"
_COPIED = ("chat_template.jinja", "chat_template.json", ROLES_FILE)
_STEPS = ("post_processor", "decoder", "truncation", "padding")
ADDED = "added_tokens_decoder"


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
        config = {key: own for key, own in origin.config.items() if key != "vocab_size"}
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
        if added := self.config.get(ADDED):
            ids[ADDED] = {str(new_id(int(id_))): entry for id_, entry in added.items()}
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

    def end_token(self, chosen: str | None, own: str | None) -> str | None:
        """What to name as `eos_token`. The config's own stays, unless the user chose another."""
        return chosen if chosen is not None or "eos_token" in self.roles else own

    def applied_to(
        self, files: dict[str, bytes], model: Model | None, eos: str | None
    ) -> dict[str, bytes]:
        stored = orjson.loads(files[MODEL_FILE]) if proto.MODEL_FILE in files else {}
        beyond = stored.get("added_tokens")  # a `.model` lacks these, so its config must list them
        if JSON_FILE in files:
            document = orjson.loads(files[JSON_FILE]) | self.steps
            config = dict(self.config) or orjson.loads(files[CONFIG_FILE])
            config = honouring(document, model, config, set(self.roles))
            if self.config or beyond:  # so that the flags which a role has there change no ID
                config[ADDED] = by_id(document["added_tokens"])
            files = files | {JSON_FILE: orjson.dumps(self._with_last_token(document, eos))}
        elif self.config or beyond:  # its own class reads the `.model`
            special = [asdict(own) for own in model.added_tokens if own.special] if model else []
            listed = by_id([*special, *(beyond or ())]) | (self.config.get(ADDED) or {})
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
        """The model's class heeded `add_eos_token`, and the plain one needs a post-processor."""
        names = [eos] if eos is not None else self.roles.get("eos_token", [])
        last = [(t["content"], t["id"]) for t in document["added_tokens"] if t["content"] in names]
        if "post_processor" in self.steps or not (last and self.config.get("add_eos_token")):
            return document
        processor = surrounding(self.leading_tokens, last, document.get("post_processor"))
        return document | {"post_processor": processor}


def by_id(added_tokens: list[dict[str, Any]]) -> dict[str, Any]:
    return {str(entry.pop("id")): entry for entry in map(dict, added_tokens)}
