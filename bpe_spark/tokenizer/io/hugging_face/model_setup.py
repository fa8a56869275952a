"""Write the first token, the padding token and the chat template that a user chose."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from bpe_spark.tokenizer.io.hugging_face.chat_files import TEMPLATE_FILES, is_template_file
from bpe_spark.tokenizer.io.hugging_face.post_processor import leading_tokens, starting_with
from bpe_spark.tokenizer.io.hugging_face.writing import READABLE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE, ROLES_FILE


class ModelSetup(NamedTuple):
    """None keeps what the tokenizer's files say."""

    bos: str | None = None
    pad: str | None = None
    template: str | None = None  # its source

    def applied_to(self, files: dict[str, bytes], ids: Mapping[str, int]) -> dict[str, bytes]:
        """Edit a tokenizer's files. `ids` has its special tokens."""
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
        steps = {}
        if self.bos:
            processor = document.get("post_processor")
            steps["post_processor"] = starting_with(self.bos, ids[self.bos], processor)
        if self.pad and (padding := document.get("padding")):
            steps["padding"] = padding | {"pad_token": self.pad, "pad_id": ids[self.pad]}
        return steps


def _starts_with_cls(document: dict[str, Any], config: dict[str, Any]) -> bool:
    """RoBERTa's class builds its post-processor anew, from `cls_token`."""
    processor = document.get("post_processor")
    if processor and "cls" in processor:
        return True
    return config.get("cls_token") in [name for name, _ in leading_tokens(processor)]
