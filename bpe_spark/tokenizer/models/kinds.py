"""The kinds of model. Other code asks a kind for its traits, and never goes by its name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bpe_spark.registry import Registry

# The encoder packs two IDs and a rank into 64 bits, and keeps the top value of each for "none".
ID_BITS, RANK_BITS = 21, 22
MAX_VOCAB_SIZE, MAX_MERGES = (1 << ID_BITS) - 1, (1 << RANK_BITS) - 1

BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE = "byte-bpe", "char-bpe", "sentencepiece-bpe"
WORDPIECE, UNIGRAM = "wordpiece", "unigram"
MERGES, LONGEST_MATCHES, SCORES = "merges", "longest matches", "scores"
END_OF_WORD = ("separate", "attached", "none")
SPACE_SIGN = "▁"
# Which texts between added tokens get a space first. The last two skip one that has a space.
NEVER, ALWAYS, IF_MISSING, IF_FIRST = "never", "always", "if missing", "if first"


class Kind(NamedTuple):
    """The traits of one kind of model, such as `byte-bpe` or `wordpiece`."""

    pattern: str  # the default pattern
    learner: str  # how it is trained: a name in `trainers.learners`
    method: str  # how a word is cut into tokens: a name in `encoder/word_models.py`
    options: Mapping[str, Any]  # the training options that only some kinds take, with defaults
    unknown: str | None = "<unk>"  # None if the base symbols are bytes, and not characters
    keeps_spaces: bool = True  # if not, whitespace only separates words
    marks_start: bool = False  # whether a word's first token differs from the same text inside it

    @property
    def of_bytes(self) -> bool:
        return self.unknown is None

    @property
    def marks_end(self) -> bool:
        return "end_of_word" in self.options

    @property
    def has_space_sign(self) -> bool:
        """Whether other libraries spell its spaces as ▁."""
        return self.keeps_spaces and not self.of_bytes


_BPE = {"ties": "ids", "max_pairs": None}
_ADAPTING = {"extend": None, "shrink": None}
_OF_BYTES = _ADAPTING | {"superwords_from": None}
_SPACED = {"byte_fallback": True, "character_coverage": 0.9995}
_CLASSIC = _BPE | {"end_of_word": "separate", "character_coverage": 1.0}
_SCORED = {"score": "likelihood", "character_coverage": 1.0}

KINDS = Registry(
    "model",
    {
        BYTE_BPE: Kind("o200k", "merging", MERGES, _BPE | _OF_BYTES, unknown=None),
        CHAR_BPE: Kind("whitespace", "merging", MERGES, _CLASSIC, keeps_spaces=False),
        SENTENCEPIECE_BPE: Kind("sentencepiece", "merging", MERGES, _BPE | _SPACED | _ADAPTING),
        WORDPIECE: Kind(
            "bert",
            "merging",
            LONGEST_MATCHES,
            _SCORED,
            "[UNK]",
            keeps_spaces=False,
            marks_start=True,
        ),
        UNIGRAM: Kind("sentencepiece", "pruning", SCORES, _SPACED),
    },
)
