"""Other ways to cut a piece into tokens than the model's own."""

from dataclasses import dataclass

from bpe_spark.errors import BpeSparkError
from bpe_spark.tokenizer.models.kinds import BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE

SEGMENTATIONS = ("default", "shortest")
DEFAULT, SHORTEST = SEGMENTATIONS
_BPE_KINDS = (BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE)


@dataclass(frozen=True)
class Mode:
    dropout: float = 0.0
    seed: int = 0
    segmentation: str = DEFAULT

    def __post_init__(self) -> None:
        if not 0 <= self.dropout <= 1:
            raise BpeSparkError(f"--dropout must be from 0 to 1, not {self.dropout}.")
        if not 0 <= self.seed < 2**64:
            raise BpeSparkError(f"--seed must be at least 0 and below 2**64, not {self.seed}.")
        if self.segmentation not in SEGMENTATIONS:
            raise BpeSparkError(
                f"There is no --segmentation {self.segmentation!r}. "
                f"Choose from {', '.join(SEGMENTATIONS)}."
            )
        if self.dropout and self.segmentation == SHORTEST:
            raise BpeSparkError(
                "--dropout skips merges, and --segmentation shortest uses none. Give one of them."
            )

    def check(self, kind: str, engine: str = "kernel") -> None:
        """Refuse a tokenizer that cannot encode this way."""
        if engine != "kernel" and (self.dropout or self.segmentation != DEFAULT):
            flag = "--dropout" if self.dropout else "--segmentation"
            raise BpeSparkError(
                f"This tokenizer runs on the tokenizers library, and {flag} needs bpe-spark's "
                f"kernel. Leave {flag} out."
            )
        if self.dropout and kind not in _BPE_KINDS:
            raise BpeSparkError(
                f"--dropout skips merges, and a {kind} model does not encode by merging. "
                "Leave --dropout out, or use a BPE model."
            )
