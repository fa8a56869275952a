"""GPT-2's vocab.json and merges.txt, which hold no pattern. tokenizer.json has the same lists."""

import re
from collections.abc import Sequence

import orjson

from bpe_spark.errors import BpeSparkError, Message
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.common import (
    Obstacles,
    TokenizerFile,
    expect,
    first_obstacle,
    lines,
    lost_preparation,
    tokens_by_id,
)
from bpe_spark.tokenizer.files.native import pattern_for
from bpe_spark.tokenizer.models.alphabet import BYTE_ORDER, spell, unspell
from bpe_spark.tokenizer.models.byte_bpe import AddedToken, BpeModel

VOCAB_FILE, MERGES_FILE = "vocab.json", "merges.txt"
BYTE_NAMES = frozenset(spell(BYTE_ORDER))
_HEADER = "#version"


def read(file: TokenizerFile) -> BpeModel | None:
    """These files mark no special tokens, so they are the marker-like ones that no merge makes."""
    ids = file.json
    if not (file.location and ids and all(isinstance(id_, int) for id_ in ids.values())):
        return None
    rows = (file.location.parent / MERGES_FILE).read_bytes().decode("utf-8-sig").splitlines()
    if rows and rows[0].startswith(_HEADER):
        del rows[0]
    pairs = [row.split(" ") for row in rows if row]
    if len(BYTE_NAMES & ids.keys()) < 128 or any(r.endswith("</w>") for *_, r in pairs[:99]):
        raise BpeSparkError("It is not byte-level BPE. Name the tokenizer's tokenizer.json.")
    made = reachable_names(pairs)
    unmade = ids.keys() - made
    special = {name for name in unmade if re.fullmatch(r"<.+>|\[.+\]", name) or not unspell(name)}
    for name in sorted(unmade - special):
        if any(name[:cut] in made and name[cut:] in made for cut in range(1, len(name))):
            raise BpeSparkError(
                f"No merge makes the token {name!r}, so merges.txt may be cut short. "
                "Copy it again, or name the tokenizer's tokenizer.json."
            )
    added = tuple(AddedToken(ids[name], name) for name in sorted(special, key=ids.__getitem__))
    rules = PreTokenizer(pattern_for(file) or "gpt2")
    return BpeModel(read_tokens(ids, special), read_merges(pairs, ids), rules, added)


def reachable_names(pairs: Sequence[Sequence[str]]) -> set[str]:
    """The tokens that a piece's bytes and the merges can give or use."""
    return set(map("".join, pairs)).union(BYTE_NAMES, *pairs)


def read_tokens(ids: dict[str, int], hidden: set[str]) -> tuple[bytes, ...]:
    return tokens_by_id(
        (b"" if name in hidden else expect(bytes, unspell(name)), id_) for name, id_ in ids.items()
    )


def read_merges(pairs: Sequence[Sequence[str]], ids: dict[str, int]) -> tuple[tuple[int, int], ...]:
    """A merge that is listed twice ranks by its last place, as in `tokenizers`."""
    listed = [(ids.get(left, -1), ids.get(right, -1)) for left, right in pairs]
    return tuple(dict.fromkeys(reversed(listed)))[::-1]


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


def obstacle(model: BpeModel) -> Message | None:
    header = _HEADER.encode()
    return first_obstacle(
        lost_steps(model)
        | {
            f"readers would take a merge that starts with {_HEADER} for the header": any(
                model.tokens[left].startswith(header) for left, _ in model.merges
            ),
            "the format has no ignore_merges": model.ignore_merges and not follows_merges(model),
        }
    )


def lost_steps(model: BpeModel) -> Obstacles:
    return lost_preparation(model.pre_tokenizer) | {
        "the format cannot put a space before the text": model.add_prefix_space,
        "the format has no added tokens that are not special": not all(
            token.special for token in model.added_tokens
        ),
    }


def follows_merges(model: BpeModel) -> bool:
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
