"""The config with which `AutoTokenizer` runs a tokenizer.json as it is written.

A model's own class may build the tokenizer anew from the vocabulary: `transformers` 5 does so for
most. So a class stays only where we know that it builds the same, and otherwise the plain class
gets what the other had as defaults.
"""

import re
from collections.abc import Set
from typing import Any

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.io.gpt2 import CLASSES
from bpe_spark.tokenizer.io.hugging_face.writing import PLAIN_CLASS
from bpe_spark.tokenizer.models.subword import Model

Json = dict[str, Any]
_GENERIC = (None, PLAIN_CLASS, "PreTrainedTokenizer", "TokenizersBackend")
_WITH_TOKEN_TYPES = re.compile("Albert|Bert(?!weet)|Deberta|Electra|XLNet")
_PADDING_LEFT = re.compile("Llama|CodeLlama|Gemma|Cohere|XLNet")
_MARKED = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
# The first set whose tokens are all special is taken for the class's.
_DEFAULT_ROLES = (
    _MARKED | {"pad": "<pad>", "mask": "<mask>", "cls": "<s>", "sep": "</s>"},
    {"unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]", "cls": "[CLS]", "sep": "[SEP]"},
    {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>"},
    _MARKED,
    {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
    dict.fromkeys(_MARKED, "<|endoftext|>"),
)
_QWEN_ROLES = (dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"),)


def honouring(document: Json, model: Model | None, config: Json, roles_given: set[str]) -> Json:
    """`roles_given` are those that any of the model's files name, such as `eos_token`."""
    config, named = dict(config), config.get("tokenizer_class")
    config.pop("auto_map", None)
    if isinstance(config.get("extra_special_tokens"), list):  # version 4 takes only a mapping there
        listed = config.get("additional_special_tokens") or []
        extra = [token for token in config.pop("extra_special_tokens") if token not in listed]
        config["additional_special_tokens"] = listed + extra
    if "add_prefix_space" in (document["pre_tokenizer"] or {}):  # else the config's would win
        config["add_prefix_space"] = document["pre_tokenizer"]["add_prefix_space"]
    if model and _builds_the_same(named, model):
        return config
    defaults: Json = {"model_input_names": ["input_ids", "attention_mask"]}
    if named not in _GENERIC:
        special = {token["content"] for token in document["added_tokens"] if token["special"]}
        defaults |= default_roles(named, special, roles_given)
        if _WITH_TOKEN_TYPES.match(str(named)):
            defaults["model_input_names"].insert(1, "token_type_ids")
        if _PADDING_LEFT.match(str(named)):
            defaults["padding_side"] = "left"
    return defaults | config | {"tokenizer_class": PLAIN_CLASS}


def default_roles(named: str | None, special: Set[str], roles_given: Set[str]) -> dict[str, str]:
    """Find the tokens that a class takes for the roles that the model's files leave open."""
    if named in _GENERIC:
        return {}
    candidates = _QWEN_ROLES if str(named).startswith("Qwen") else _DEFAULT_ROLES
    roles = next((own for own in candidates if special >= {*own.values()}), {})
    return {f"{r}_token": token for r, token in roles.items() if f"{r}_token" not in roles_given}


def _builds_the_same(named: str | None, model: Model) -> bool:
    if named not in CLASSES or not model.traits.of_bytes or model.ignore_merges:
        return False
    return bool(model.pre_tokenizer == PreTokenizer(*CLASSES[named]))
