"""Read and write tiktoken's rank file, and read Mistral's tekken.json, which wraps such ranks.

A rank file has a line for each token, in base64, with its ID: `IHRoZQ== 279` is " the". It holds no
pattern, no merges and no special tokens.
"""

import re
from base64 import b64decode
from binascii import b2a_base64
from dataclasses import replace
from typing import Any

from bpe_spark.errors import Message, refusal
from bpe_spark.pretokenize.patterns import FAMILIES, PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import TIKTOKEN
from bpe_spark.tokenizer.io.common import (
    TokenizerFile,
    first_unsupported_reason,
    pattern_reasons,
    tokens_by_id,
)
from bpe_spark.tokenizer.io.gpt2 import bare_vocabulary_reasons, merged_parts
from bpe_spark.tokenizer.io.overrides import rules_for, with_overrides
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel

_EMPTY = b"="  # Whisper's last token, which no text gives

TEKKEN_FILE = "tekken.json"
TEKKEN_BOS, _TEKKEN_EOS = "<s>", "</s>"
# Files from before version 7 do not list their special tokens.
_EARLY_SPECIAL_TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
[TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE]
[SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]""".split()  # noqa: SIM905


def read(file: TokenizerFile) -> BpeModel | None:
    if not re.match(rb"\s*[\w+/=]+ \d+\s", file.data):
        return None
    if (rules := rules_for(file, TIKTOKEN)) is None:
        raise refusal(
            "A tiktoken file holds no pattern. Name one with {pattern}. It takes a regex, or {}.",
            ", ".join(
                [*(name for name, known in PATTERNS.items() if not known.is_adjacent), *FAMILIES]
            ),
        )
    if (
        file.overrides.pattern
        and not (rules.is_named or rules.unsupported_reason)
        and rules.may_leave_gaps
    ):
        raise refusal(
            "{pattern} leaves some text unmatched, which tiktoken would drop. Check it against the "
            "model's own, or end it with {} to encode such text a character at a time.",
            r"|[\s\S]",
        )
    ids: dict[bytes, int] = {}
    for number, line in enumerate(file.data.splitlines(), 1):
        if line.strip():
            try:
                token, rank = line.split()
                ids[b"" if token == _EMPTY else b64decode(token, validate=True)] = int(rank)
            except ValueError:
                raise ValueError(f"line {number} is not a base64 token and a rank") from None
    return with_overrides(model_of_ranks(ids, rules), file)


def model_of_ranks(ids: dict[bytes, int], rules: PreTokenizer) -> BpeModel:
    """Build the model that encodes as tiktoken does with these ranks.

    tiktoken joins the neighbours that make the lowest ID, so every cut of a token is a merge.
    """
    if any(bytes([byte]) not in ids for byte in range(256)):
        raise ValueError("some bytes have no token")
    tokens = tokens_by_id(ids.items())
    tokens += (b"",) * (ids.get(b"", 0) + 1 - len(tokens))  # its ID is taken all the same
    merges = tuple(
        (left, right)
        for token in tokens
        for cut in range(1, len(token))
        if (left := ids.get(token[:cut])) is not None
        and (right := ids.get(token[cut:])) is not None
    )
    return BpeModel(tokens, merges, rules, ignore_merges=True)


def write(model: BpeModel) -> bytes:
    return b"".join(
        b"%s %d\n" % (b2a_base64(token, newline=False), id_) for token, id_ in model.ids.items()
    )


def unsupported_reason(model: BpeModel) -> Message | None:
    rules = model.pre_tokenizer
    return first_unsupported_reason(
        bare_vocabulary_reasons(model)
        | pattern_reasons(rules, TIKTOKEN)
        | {
            "tiktoken takes one pattern, and not a chain": rules.traits.before,
            "tiktoken would drop text that the pattern does not match": rules.may_leave_gaps,
            "tiktoken needs a token for every byte": sum(len(token) == 1 for token in model.ids)
            < 256,
            "tiktoken merges in the order of the IDs": model.merged_ids != sorted(model.merged_ids),
        }
    ) or first_unsupported_reason(
        {
            "tiktoken reads the pattern otherwise": rules.regexes_in(TIKTOKEN) != [rules.regex],
            # It joins any two neighbours that spell a token, and takes a piece that is one.
            "tiktoken would make tokens that the merges do not": 2 in (parts := merged_parts(model))
            or (max(parts) > 1 and not model.ignore_merges),
        }
    )


def is_tekken(document: dict[str, Any]) -> bool:
    return isinstance(document.get("vocab"), list) and "config" in document


def read_tekken(file: TokenizerFile) -> BpeModel | None:
    """Read a tekken.json, whose special tokens take the first IDs and whose ranks follow."""
    document = file.json
    if not is_tekken(document):
        return None
    config = document["config"]
    first, size = config["default_num_special_tokens"], config["default_vocab_size"]
    entries = document["vocab"][: size - first]
    ids = {
        b64decode(entry["token_bytes"], validate=True): first + entry["rank"] for entry in entries
    }
    model = model_of_ranks(ids, PreTokenizer(config["pattern"], dialect=TIKTOKEN))
    listed = {entry["rank"]: entry["token_str"] for entry in document.get("special_tokens") or ()}
    names = listed or dict(enumerate(_EARLY_SPECIAL_TOKENS))
    added = tuple(AddedToken(id_, names.get(id_, f"<SPECIAL_{id_}>")) for id_ in range(first))
    has_eos = any(token.content == _TEKKEN_EOS for token in added)
    return replace(model, added_tokens=added, eos=_TEKKEN_EOS if has_eos else None)
