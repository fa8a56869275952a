"""Where a tokenizer came from, and what the files beside it say."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import orjson

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.tokenizer.models.byte_bpe import AddedToken

JSON_FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Origin:
    """With no `file` it has nothing beside it. A Hub model's files are fetched as they are read."""

    file: Location | None = None
    hub_name: str | None = None

    def read(self, name: str) -> bytes | None:
        if self.file is None:
            return None
        place = download(self.hub_name, name) if self.hub_name else self.file.parent / name
        return place.read_bytes().removeprefix(BOM) if place and place.exists() else None

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(orjson.loads(self.read(name) or b"{}"))
        except (ValueError, TypeError) as error:
            raise BpeSparkError(
                f"The {name} beside {self.file} is damaged: {error}. Copy it again."
            ) from error

    def names_in(self, folder: str) -> list[str]:
        if self.file is None or self.hub_name:
            return []
        return [f"{folder}/{name}" for name in (self.file.parent / folder).files()]

    @property
    def loadable_name(self) -> str | None:
        """What `AutoTokenizer.from_pretrained` would load the same tokenizer by, if anything."""
        file = self.file
        if file is None or file.name not in (JSON_FILE, "bpe-spark.json"):
            return None
        is_whole = file.is_local and all(
            (file.parent / n).exists() for n in (JSON_FILE, CONFIG_FILE)
        )
        return self.hub_name or (str(file.parent) if is_whole else None)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json(CONFIG_FILE)

    @cached_property
    def tokenizer_class(self) -> str | None:
        """As `AutoTokenizer` finds it: by name, or else by the type of the model."""
        if named := self.config.get("tokenizer_class"):
            return str(named)
        known = {"gpt2": "GPT2", "gpt_neo": "GPT2", "gptj": "GPT2", "opt": "GPT2"}
        kind = self.json("config.json").get("model_type")
        return f"{known.get(kind) or str(kind).capitalize()}Tokenizer" if kind else None

    @cached_property
    def roles(self) -> dict[str, list[str]]:
        """The tokens that the config gives each role, such as `eos_token`."""
        roles = {}
        for role, value in (self.json("special_tokens_map.json") | self.config).items():
            if role.endswith(("_token", "special_tokens")) and isinstance(value, str | dict | list):
                entries = value if isinstance(value, list) else [value]
                found = (e.get("content") if isinstance(e, dict) else e for e in entries)
                roles[role] = list(filter(None, found))
        return roles

    @cached_property
    def added_tokens(self) -> tuple[AddedToken, ...]:
        """Those that the config lists, or in older folders added_tokens.json."""
        special = {token for tokens in self.roles.values() for token in tokens}
        entries = self.config.get("added_tokens_decoder") or {
            id_: {"content": text} for text, id_ in self.json("added_tokens.json").items()
        }
        tokens = []
        for id_, entry in entries.items():
            if entry.get("single_word"):
                raise BpeSparkError(
                    f"Its added token {entry['content']!r} matches whole words only. "
                    "Name the tokenizer's tokenizer.json."
                )
            is_special = bool(entry.get("special")) or entry["content"] in special
            usual = {"lstrip": False, "rstrip": False, "normalized": not is_special}
            tokens.append(read_added_token(usual | entry | {"id": int(id_), "special": is_special}))
        return tuple(sorted(tokens, key=lambda token: token.id))


def read_added_token(entry: dict[str, Any]) -> AddedToken:
    """Our file and those of `tokenizers` use the same names."""
    return AddedToken(*(expect(field.type, entry[field.name]) for field in fields(AddedToken)))


def expect(kind: Any, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value


def download(model: str, name: str) -> Location | None:
    """None if the model has no such file."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise BpeSparkError(
            f"The tokenizer {model} does not exist as a path. "
            "To load it from the Hugging Face Hub: pip install 'bpe-spark[hub]'."
        ) from None
    try:
        return Location.of(hf_hub_download(model, name))
    except errors.EntryNotFoundError:
        return None
    except Exception as error:  # the Hub's HTTP client has exceptions of its own
        raise BpeSparkError(
            f"The tokenizer {model} does not exist as a path, and the Hugging Face Hub did not "
            f"supply its {name} ({type(error).__name__}). "
            "Check the name, the network and your login."
        ) from error
