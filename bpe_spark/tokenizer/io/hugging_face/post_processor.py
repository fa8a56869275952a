"""Read and edit a tokenizer.json's post-processor, which puts tokens around each text."""

import copy
from collections.abc import Callable, Mapping
from itertools import dropwhile, pairwise, takewhile
from typing import Any

import orjson

from bpe_spark.tokenizer.io.hugging_face.writing import READABLE
from bpe_spark.tokenizer.io.origin import CONFIG_FILE, JSON_FILE
from bpe_spark.tokenizer.io.sentencepiece import proto

Json = dict[str, Any]
Tokens = list[tuple[str, int]]  # each one's name and ID
_TEMPLATE = "TemplateProcessing"


def leading_tokens(processor: Json | None) -> Tokens:
    """Return the tokens that a post-processor puts before a single text."""
    tokens: Tokens = []
    for step in _steps(processor):
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            name, id_ = step["cls"]
            tokens.append((name, id_))
        elif step["type"] == _TEMPLATE:
            for part in takewhile(lambda part: "SpecialToken" in part, step["single"]):
                entry = step["special_tokens"][part["SpecialToken"]["id"]]
                tokens += zip(entry["tokens"], entry["ids"], strict=False)
    return tokens


def with_leading_tokens(files: dict[str, bytes], tokens: Tokens) -> dict[str, bytes]:
    """Edit a tokenizer's files so that they put these tokens before each text.

    Both files must say so: `transformers` 5 heeds only the post-processor, and some classes of
    version 4 only the config.
    """
    if not tokens:
        if proto.MODEL_FILE in files and CONFIG_FILE not in files:  # alone, it may declare one
            return files | {CONFIG_FILE: orjson.dumps({"add_bos_token": False}, option=READABLE)}
        return files
    config = orjson.loads(files.get(CONFIG_FILE, b"{}"))
    if len(tokens) == 1 and config.setdefault("bos_token", tokens[0][0]) == tokens[0][0]:
        config.setdefault("add_bos_token", True)
    if JSON_FILE not in files:
        return files | {CONFIG_FILE: orjson.dumps(config, option=READABLE)}
    document = orjson.loads(files[JSON_FILE])
    if leading_tokens(document.get("post_processor")):
        return files
    document["post_processor"] = surrounding(tokens, [], document.get("post_processor"))
    written = {
        JSON_FILE: orjson.dumps(document),
        CONFIG_FILE: orjson.dumps(config, option=READABLE),
    }
    return files | written


def renumbered_steps(document: Json, new_id: Callable[[int], int]) -> Json:
    """Return a tokenizer.json with new IDs in its post-processor and its padding."""
    copies = copy.deepcopy({name: document.get(name) for name in ("post_processor", "padding")})
    for step in _steps(copies["post_processor"]):
        for role in step.keys() & {"cls", "sep"}:
            step[role][1] = new_id(step[role][1])
        for entry in step.get("special_tokens", {}).values():
            entry["ids"] = list(map(new_id, entry["ids"]))
    if copies["padding"]:
        copies["padding"]["pad_id"] = new_id(copies["padding"]["pad_id"])
    return document | {name: step for name, step in copies.items() if step}


def renamed_steps(document: Json, renames: Mapping[str, str]) -> Json:
    """Return a tokenizer.json with new names in its post-processor and its padding."""
    steps = (name for name in ("post_processor", "padding") if name in document)
    return document | {name: renamed(document[name], renames) for name in steps}


def renamed(value: Any, renames: Mapping[str, str]) -> Any:
    """Replace each string of a JSON value that is a token's old name."""
    if isinstance(value, dict):
        return {renames.get(key, key): renamed(inner, renames) for key, inner in value.items()}
    if isinstance(value, list):
        return [renamed(inner, renames) for inner in value]
    return renames.get(value, value) if isinstance(value, str) else value


def starting_with(name: str, id_: int, processor: Json | None) -> Json:
    """Make a post-processor put this token first, in place of any that it put there."""
    if processor is None or not leading_tokens(processor):
        return surrounding([(name, id_)], [], processor)
    processor = copy.deepcopy(processor)
    for step in _steps(processor):
        if "cls" in step:
            step["cls"] = [name, id_]
        elif step["type"] == _TEMPLATE:
            old = [*takewhile(lambda part: "SpecialToken" in part, step["single"])]
            first = {"SpecialToken": {"id": name, "type_id": 0}}
            for form in ("single", "pair"):
                step[form] = [first, *dropwhile(lambda part: "SpecialToken" in part, step[form])]
            # Llama's starts the second text of a pair as it does the first.
            for before, part in pairwise(step["pair"][1:]):
                mark = before.get("SpecialToken")
                if "Sequence" in part and mark and mark["id"] == old[0]["SpecialToken"]["id"]:
                    mark["id"] = name
            step["special_tokens"][name] = {"id": name, "ids": [id_], "tokens": [name]}
    return processor


def _steps(processor: Json | None) -> list[Json]:
    """Flatten a post-processor into a list of its steps."""
    if processor is None:
        return []
    if processor["type"] == "Sequence":
        return [step for part in processor["processors"] for step in _steps(part)]
    return [processor]


def surrounding(before: Tokens, after: Tokens, processor: Json | None) -> Json:
    """Make a post-processor put these tokens before and after each text.

    The library cannot run one template after another, so an existing template is extended.
    """
    steps = _steps(processor)
    if all(step["type"] != _TEMPLATE for step in steps):
        first, second = (
            {"Sequence": {"id": id_, "type_id": type_id}} for type_id, id_ in enumerate("AB")
        )
        parts = {"single": [first], "pair": [first, second], "special_tokens": {}}
        steps.append({"type": _TEMPLATE, **parts})
    template = next(step for step in steps if step["type"] == _TEMPLATE)
    for form in ("single", "pair"):
        template[form] = [new for part in template[form] for new in _around(part, before, after)]
    for name, id_ in (*before, *after):
        template["special_tokens"][name] = {"id": name, "ids": [id_], "tokens": [name]}
    return {"type": "Sequence", "processors": steps} if len(steps) > 1 else template


def _around(part: Json, before: Tokens, after: Tokens) -> list[Json]:
    """Put the tokens around one part of a template, if that part stands for a text."""
    if "Sequence" not in part:
        return [part]
    type_id = part["Sequence"]["type_id"]
    marks = [{"SpecialToken": {"id": name, "type_id": type_id}} for name, _ in (*before, *after)]
    return [*marks[: len(before)], part, *marks[len(before) :]]
