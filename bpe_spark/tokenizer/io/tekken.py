"""Mistral's tekken.json: ranks as tiktoken has them, after a block of special tokens."""

from base64 import b64decode
from dataclasses import replace
from typing import Any

from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import TIKTOKEN
from bpe_spark.tokenizer.io.common import TokenizerFile
from bpe_spark.tokenizer.io.tiktoken import model_of_ranks
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel

FILE = "tekken.json"
BOS, _EOS = "<s>", "</s>"
# Files from before version 7 do not list theirs.
_EARLY_SPECIAL_TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
[TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE]
[SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]""".split()  # noqa: SIM905


def is_tekken(document: dict[str, Any]) -> bool:
    return isinstance(document.get("vocab"), list) and "config" in document


def read(file: TokenizerFile) -> BpeModel | None:
    document = file.json
    if not is_tekken(document):
        return None
    config = document["config"]
    first, size = config["default_num_special_tokens"], config["default_vocab_size"]
    entries = document["vocab"][: size - first]
    ids = {b64decode(e["token_bytes"], validate=True): first + e["rank"] for e in entries}
    model = model_of_ranks(ids, PreTokenizer(config["pattern"], dialect=TIKTOKEN))
    listed = {entry["rank"]: entry["token_str"] for entry in document.get("special_tokens") or ()}
    names = listed or dict(enumerate(_EARLY_SPECIAL_TOKENS))
    added = tuple(AddedToken(id_, names.get(id_, f"<SPECIAL_{id_}>")) for id_ in range(first))
    has_eos = any(token.content == _EOS for token in added)
    return replace(model, added_tokens=added, eos=_EOS if has_eos else None)
