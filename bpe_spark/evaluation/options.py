"""What to measure and show."""

from bpe_spark.options import option, some_text
from bpe_spark.tokenizer.options import SpecialOptions

OWN_PATTERN = "own"


class EvaluateOptions(SpecialOptions):
    group_field: str | None = option(
        None, "The field to group by. Default: each input is a group.", "NAME", check=some_text
    )
    baseline: str | None = option(
        None, "The group that costs compare with. Default: the largest.", "GROUP"
    )
    cost_per: str = option(
        "word", "The unit of cost.", choices=("word", "character", "byte", "document")
    )
    max_groups: int = option(40, "Groups to show; smaller ones are added up as one.", ge=1)
    model_width: int = option(4096, "Parameters in a token's embedding.", ge=1)
    samples: tuple[str, ...] = option(
        (), "Your own texts to show in pieces.", "TEXT", flag="sample"
    )
