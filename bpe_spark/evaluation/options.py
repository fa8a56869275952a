"""What to measure and show. The command line has a flag for each field."""

from collections.abc import Sequence
from dataclasses import dataclass

from bpe_spark.errors import BpeSparkError, require_at_least

COST_UNITS = ("word", "character", "byte", "document")
OWN_PATTERN = "own"


@dataclass(frozen=True)
class EvaluateOptions:
    group_field: str | None = None
    baseline: str | None = None
    cost_per: str = "word"
    max_groups: int = 40
    model_width: int = 4096
    samples: Sequence[str] = ()
    allow_special: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, max_groups=1, model_width=1)
        if self.cost_per not in COST_UNITS:
            raise BpeSparkError(
                f"--cost-per cannot be {self.cost_per!r}. Use one of {', '.join(COST_UNITS)}."
            )
        samples = (self.samples,) if isinstance(self.samples, str) else tuple(self.samples)
        if any("\ud800" <= character <= "\udfff" for text in samples for character in text):
            raise BpeSparkError("A --sample is not valid Unicode. Retype it.")
        object.__setattr__(self, "samples", samples)
