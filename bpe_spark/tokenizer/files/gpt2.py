"""Byte-level BPE as GPT-2's vocab.json and merges.txt, and as tiktoken's ranks.

Neither holds the pattern, so their readers must be given it.
"""

from binascii import b2a_base64

import orjson

from bpe_spark.tokenizer.files.common import first_obstacle, lines, lost_preparation
from bpe_spark.tokenizer.models.alphabet import spell
from bpe_spark.tokenizer.models.byte_bpe import BpeModel

_HEADER = "#version"


def vocabulary(model: BpeModel) -> dict[str, int]:
    """With the added tokens, or `tokenizers` would number them anew."""
    ids = {spell(token): id_ for token, id_ in model.ids.items()}
    return ids | {token.content: token.id for token in model.added_tokens}


def merges(model: BpeModel) -> list[tuple[str, str]]:
    return [(spell(model.tokens[left]), spell(model.tokens[right])) for left, right in model.merges]


def write_vocabulary(model: BpeModel) -> bytes:
    return orjson.dumps(vocabulary(model))


def write_merges(model: BpeModel) -> bytes:
    return lines([f"{_HEADER}: 0.2", *map(" ".join, merges(model))])


def write_ranks(model: BpeModel) -> bytes:
    return b"".join(
        b"%s %d\n" % (b2a_base64(token, newline=False), id_) for token, id_ in model.ids.items()
    )


def merges_obstacle(model: BpeModel) -> str | None:
    header = _HEADER.encode()
    return first_obstacle(
        _lost_steps(model)
        | {
            f"readers would take a merge that starts with {_HEADER} for the header": any(
                model.tokens[left].startswith(header) for left, _ in model.merges
            ),
            "the format has no ignore_merges": model.ignore_merges and not _follows_merges(model),
        }
    )


def ranks_obstacle(model: BpeModel) -> str | None:
    return first_obstacle(
        _lost_steps(model)
        | {
            "tiktoken needs a token for every byte": sum(len(t) == 1 for t in model.ids) < 256,
            "tiktoken would make tokens that the merges do not": not _follows_merges(model),
            "tiktoken merges in the order of the IDs": model.merged_ids != sorted(model.merged_ids),
        }
    )


def _lost_steps(model: BpeModel) -> dict[str, object]:
    return lost_preparation(model.pre_tokenizer) | {
        "the format cannot put a space before the text": model.add_prefix_space,
        "the format has no added tokens that are not special": not all(
            token.special for token in model.added_tokens
        ),
    }


def _follows_merges(model: BpeModel) -> bool:
    """Whether each token is what its own bytes merge to.

    Then any neighbours that spell a token are its merge, and the vocabulary alone says it all.
    A merge that training counted has shown this, but an inherited one has not.
    """
    made = dict(zip(model.merged_ids, range(len(model.merges)), strict=True))
    if not len(made) == len(model.merges) == sum(len(token) > 1 for token in model.ids):
        return False
    if model.counts and all(model.counts):
        return True
    ranks = {pair: rank for rank, pair in enumerate(model.merges)}

    def parts_stay_apart(rank: int) -> bool:
        """Undo the merges on both sides of the seam, the latest first. None may cross sooner."""
        (left, right), deadline = model.merges[rank], rank
        while ranks.get((left, right), deadline) >= deadline:
            left_rank, right_rank = made.get(left, -1), made.get(right, -1)
            if max(left_rank, right_rank) >= rank:
                return False
            if left_rank > right_rank:
                left, deadline = model.merges[left_rank][1], left_rank
            elif right_rank >= 0:  # of equal merges the leftmost wins
                right, deadline = model.merges[right_rank][0], right_rank + 1
            else:
                return True
        return False

    return all(map(parts_stay_apart, range(len(model.merges))))
