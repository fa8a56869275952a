"""Where a tokenizer came from, and what the files beside it say."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.tokenizer.io.hub import download
from bpe_spark.tokenizer.models.byte_bpe import AddedToken

JSON_FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
ROLES_FILE = "special_tokens_map.json"
BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Origin:
    """Where a tokenizer's file is, and what the files beside it say.

    With no `file`, there is nothing beside it. A Hub model's files are fetched as they are read.
    """

    file: Location | None = None
    hub_name: str | None = None

    def read(self, name: str) -> bytes | None:
        """Return the content of a file beside the tokenizer's, or None if there is none."""
        if self.file is None:
            return None
        hub_name, options = self.hub_name, self.file.options
        place = download(hub_name, name, options) if hub_name else self.file.parent / name
        return place.read_bytes().removeprefix(BOM) if place and place.exists() else None

    def json(self, name: str) -> dict[str, Any]:
        """Parse a JSON file beside the tokenizer's. A missing file gives an empty dict."""
        try:
            return dict(orjson.loads(self.read(name) or b"{}"))
        except (ValueError, TypeError) as error:
            raise BpeSparkError(
                f"The {name} beside {self.file} is damaged: {error}. Copy it again."
            ) from error

    def names_in(self, folder: str) -> list[str]:
        """List the files in a subfolder beside the tokenizer's file. The Hub's are not listed."""
        if self.file is None or self.hub_name:
            return []
        return [f"{folder}/{name}" for name in (self.file.parent / folder).files()]

    @property
    def loadable_name(self) -> str | None:
        """The name by which `AutoTokenizer.from_pretrained` loads the same tokenizer, if any."""
        file = self.file
        if file is None or file.name not in (JSON_FILE, "bpe-spark.json"):
            return None
        is_whole = file.is_local and all(
            (file.parent / name).exists() for name in (JSON_FILE, CONFIG_FILE)
        )
        return self.hub_name or (str(file.parent) if is_whole else None)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json(CONFIG_FILE)

    @cached_property
    def tokenizer_class(self) -> str | None:
        """The class that `AutoTokenizer` would use: the config's, or that of the model's type."""
        if class_name := self.config.get("tokenizer_class"):
            return str(class_name)
        known = {"gpt2": "GPT2", "gpt_neo": "GPT2", "gptj": "GPT2", "opt": "GPT2"}
        kind = self.json("config.json").get("model_type")
        return f"{known.get(kind) or str(kind).capitalize()}Tokenizer" if kind else None

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        """The tokens that the config gives each role, such as `eos_token`."""
        roles = {}
        for role, value in (self.json(ROLES_FILE) | self.config).items():
            if role.endswith(("_token", "special_tokens")) and isinstance(value, str | dict | list):
                entries = value if isinstance(value, list) else [value]
                names = (
                    entry.get("content") if isinstance(entry, dict) else entry for entry in entries
                )
                roles[role] = list(filter(None, names))
        return roles

    @cached_property
    def listed_tokens(self) -> list[dict[str, Any]]:
        """The added tokens of the config or of added_tokens.json, in tokenizer.json's form."""
        special = {token for tokens in self.roles.values() for token in tokens}
        entries = self.config.get("added_tokens_decoder") or {
            id_: {"content": text} for text, id_ in self.json("added_tokens.json").items()
        }
        listed = []
        for id_, entry in entries.items():
            is_special = bool(entry.get("special")) or entry["content"] in special
            flags = {name: bool(entry.get(name)) for name in ("single_word", "lstrip", "rstrip")}
            flags |= {"normalized": entry.get("normalized", not is_special), "special": is_special}
            listed.append({"id": int(id_), "content": entry["content"], **flags})
        return sorted(listed, key=lambda entry: entry["id"])

    @cached_property
    def added_tokens(self) -> tuple[AddedToken, ...]:
        """The same tokens as `AddedToken`s. One that matches only whole words is refused."""
        for entry in self.listed_tokens:
            if entry["single_word"]:
                raise BpeSparkError(
                    f"Its added token {entry['content']!r} matches whole words only. "
                    "Name the tokenizer's tokenizer.json."
                )
        return tuple(map(read_added_token, self.listed_tokens))


def read_added_token(entry: dict[str, Any]) -> AddedToken:
    """Read an added token from our model file or a tokenizer.json, which have the same fields."""
    return AddedToken(*(expect(field.type, entry[field.name]) for field in fields(AddedToken)))


def expect(kind: Any, value: Any) -> Any:
    """Return the value if it has exactly this type, and else raise TypeError."""
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value
