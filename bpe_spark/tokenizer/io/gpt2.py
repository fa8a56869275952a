"""Read and write GPT-2's vocab.json and merges.txt, which hold no pattern.

A tokenizer.json has the same two lists, so its reader and writer use the helpers here.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError, Message, refusal
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex.dialects import ONIGURUMA
from bpe_spark.tokenizer.io.common import (
    Reasons,
    TokenizerFile,
    first_unsupported_reason,
    lines,
    preparation_reasons,
    tokens_by_id,
)
from bpe_spark.tokenizer.io.origin import expect
from bpe_spark.tokenizer.io.overrides import rules_for, with_overrides
from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER, AddedToken, BpeModel, spell, unspell

VOCAB_FILE, MERGES_FILE = "vocab.json", "merges.txt"
BYTE_NAMES = frozenset(spell(BYTE_ORDER))
_HEADER = "#version"
# A symbol and then a letter or a line break (Ċ), which GPT-2's pattern always keeps apart.
_NOT_OF_GPT2 = re.compile(r"[!-&(-/:-@\[-`{-~][A-Za-zĊ]")
# The classes of `transformers` that read these files, with their pattern and normalizers.
CLASSES = {
    f"{name}Tokenizer{speed}": rules
    for names, rules in [
        ("GPT2 Roberta Bart Longformer LED Mvp Deberta CodeGen Whisper", ("gpt2", ())),
        ("GPTNeoX", ("gpt2", ("nfc",))),
        ("Qwen2", ("qwen", ("nfc",))),
        ("Qwen3_5", ("qwen3.5", ("nfc",))),
    ]
    for name in names.split()
    for speed in ("", "Fast")
}


def read(file: TokenizerFile) -> BpeModel | None:
    """Read a vocab.json and the merges.txt beside it.

    Tokens like `<s>` that no merge makes are special, unless the config says otherwise.
    """
    ids = file.json
    if not (file.origin.file and ids and all(isinstance(id_, int) for id_ in ids.values())):
        return None
    if (merges_file := file.origin.read(MERGES_FILE)) is None:
        raise BpeSparkError(f"There is no {MERGES_FILE} beside it. Copy that too.")
    rows = merges_file.decode().splitlines()
    if rows and rows[0].startswith(_HEADER):
        del rows[0]
    pairs = [row.split(" ") for row in rows if row]
    if len(BYTE_NAMES & ids.keys()) < 128 or any(
        right.endswith("</w>") for *_, right in pairs[:99]
    ):
        raise BpeSparkError("It is not byte-level BPE. Name the tokenizer's tokenizer.json.")
    made = reachable_names(pairs)
    unmade = ids.keys() - made - {""}  # Whisper has an empty token, which no text gives
    special = {name for name in unmade if re.fullmatch(r"<.+>|\[.+\]", name) or not unspell(name)}
    special |= unmade & {token.content for token in file.origin.added_tokens}
    for name in sorted(unmade - special):
        if any(name[:cut] in made and name[cut:] in made for cut in range(1, len(name))):
            raise BpeSparkError(
                f"No merge makes the token {name!r}, so merges.txt may be cut short. "
                "Copy it again, or name the tokenizer's tokenizer.json."
            )
    added = tuple(AddedToken(ids[name], name) for name in sorted(special, key=ids.__getitem__))
    tokens, add_space = read_tokens(ids, special), file.origin.config.get("add_prefix_space")
    tokens += (b"",) * (ids.get("", 0) + 1 - len(tokens))
    model = BpeModel(
        tokens, read_merges(pairs, ids), _rules(file, made), added, add_prefix_space=bool(add_space)
    )
    return with_overrides(model, file)


def _rules(file: TokenizerFile, names: set[str]) -> PreTokenizer:
    """Choose the pattern and normalizers: the user's, the config's class's, or GPT-2's."""
    class_name = file.origin.tokenizer_class
    class_rules = CLASSES.get(class_name or "GPT2Tokenizer")
    if rules := rules_for(file):
        return replace(rules, normalize=class_rules[1]) if class_rules else rules
    if class_rules is None:
        raise refusal(
            "Its config is for a {}, whose pattern bpe-spark does not know. Give {pattern}, or "
            "name the tokenizer's tokenizer.json.",
            class_name,
        )
    config_regex = file.origin.config.get("pretokenize_regex")
    if not (class_name or config_regex) and (
        impossible := list(filter(_NOT_OF_GPT2.search, names))
    ):
        raise refusal(
            "No config names its pattern, and GPT-2's could not make its token {!r}. Give "
            "{pattern}, or name the tokenizer's tokenizer.json.",
            min(impossible),
        )
    return PreTokenizer(config_regex or class_rules[0], class_rules[1], dialect=ONIGURUMA)


def reachable_names(pairs: Sequence[Sequence[str]]) -> set[str]:
    """Return the names of the byte tokens, and of all tokens that a merge makes or uses."""
    return set(map("".join, pairs)).union(BYTE_NAMES, *pairs)


def read_tokens(ids: dict[str, int], hidden: set[str]) -> tuple[bytes, ...]:
    """Return each ID's bytes. The `hidden` names get b"", so that no piece encodes to them."""
    return tokens_by_id(
        (b"" if name in hidden else expect(bytes, unspell(name)), id_) for name, id_ in ids.items()
    )


def read_merges(pairs: Sequence[Sequence[str]], ids: dict[str, int]) -> tuple[tuple[int, int], ...]:
    """Return the merges as IDs. One that is listed twice has its last rank, as in `tokenizers`."""
    listed = [(ids.get(left, -1), ids.get(right, -1)) for left, right in pairs]
    return tuple(dict.fromkeys(reversed(listed)))[::-1]


def vocabulary(model: BpeModel) -> dict[str, int]:
    """Return each name's ID. Added tokens are included, or `tokenizers` would number them anew."""
    ids = {name: id_ for id_, name in enumerate(model.spelt_tokens) if name}
    return ids | {token.content: token.id for token in model.added_tokens}


def write_vocabulary(model: BpeModel) -> bytes:
    return orjson.dumps(vocabulary(model))


def write_merges(model: BpeModel) -> bytes:
    return lines([f"{_HEADER}: 0.2", *map(" ".join, model.named_merges)])


def unsupported_reason(model: BpeModel) -> Message | None:
    header = _HEADER.encode()
    return first_unsupported_reason(
        bare_vocabulary_reasons(model)
        | {
            f"readers would take a merge that starts with {_HEADER} for the header": any(
                model.tokens[left].startswith(header) for left, _ in model.merges
            ),
            "the format has no ignore_merges": model.ignore_merges and max(merged_parts(model)) > 1,
        }
    )


def bare_vocabulary_reasons(model: BpeModel) -> Reasons:
    """Return the reasons against a format that holds only a vocabulary and special tokens."""
    return preparation_reasons(model.pre_tokenizer) | {
        "the format cannot put a space before the text": model.add_prefix_space,
        "the format has no added tokens that are not special": not all(
            token.special for token in model.added_tokens
        ),
    }


@functools.lru_cache(maxsize=1)
def merged_parts(model: BpeModel) -> set[int]:
    """Merge each token's bytes, and return the numbers of tokens that result.

    The answer is {1} if the merges rebuild every token. Merges that training counted always do, so
    only inherited ones need the test.
    """
    if all(model.counts) and len(model.counts) == sum(len(token) > 1 for token in model.ids):
        return {1}
    from bpe_spark.tokenizer.encoder.piece_encoder import word_encoder

    encoded = word_encoder(replace(model, ignore_merges=False)).encode(Texts.of(model.ids))
    return set(np.diff(encoded.offsets).tolist())
