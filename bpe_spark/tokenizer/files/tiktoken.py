"""tiktoken's rank file: a line for each token, in base64, with its ID. It holds no pattern."""

import re
from base64 import b64decode
from binascii import b2a_base64

from bpe_spark.errors import Message, refusal
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.common import TokenizerFile, first_obstacle, tokens_by_id
from bpe_spark.tokenizer.files.gpt2 import follows_merges, lost_steps
from bpe_spark.tokenizer.files.native import pattern_for
from bpe_spark.tokenizer.models.byte_bpe import BpeModel


def read(file: TokenizerFile) -> BpeModel | None:
    """tiktoken joins the neighbours that make the lowest ID: every cut of a token is a merge."""
    if not re.match(rb"\s*[\w+/=]+ \d+\s", file.data):
        return None
    if (pattern := pattern_for(file)) is None:
        raise refusal("A tiktoken file holds no pattern. Name one with {pattern}.")
    ids: dict[bytes, int] = {}
    for number, line in enumerate(file.data.splitlines(), 1):
        if line.strip():
            try:
                token, rank = line.split()
                ids[b64decode(token, validate=True)] = int(rank)
            except ValueError:
                raise ValueError(f"line {number} is not a base64 token and a rank") from None
    if any(bytes([byte]) not in ids for byte in range(256)):
        raise ValueError("some bytes have no token")
    tokens = tokens_by_id(ids.items())
    merges = tuple(
        (left, right)
        for token in tokens
        for cut in range(1, len(token))
        if (left := ids.get(token[:cut])) is not None
        and (right := ids.get(token[cut:])) is not None
    )
    return BpeModel(tokens, merges, PreTokenizer(pattern), ignore_merges=True)


def write(model: BpeModel) -> bytes:
    return b"".join(
        b"%s %d\n" % (b2a_base64(token, newline=False), id_) for token, id_ in model.ids.items()
    )


def obstacle(model: BpeModel) -> Message | None:
    return first_obstacle(
        lost_steps(model)
        | {
            "tiktoken needs a token for every byte": sum(len(t) == 1 for t in model.ids) < 256,
            "tiktoken would make tokens that the merges do not": not follows_merges(model),
            "tiktoken merges in the order of the IDs": model.merged_ids != sorted(model.merged_ids),
        }
    )
