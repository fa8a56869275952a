"""The options of `evaluate`: what to measure and what to show."""

from typing import Any

from bpe_spark.errors import Message, refusal
from bpe_spark.options import a_path, option, some_text
from bpe_spark.tokenizer.options import SpecialOptions
from bpe_spark.weights import a_weight, by_name

OWN_PATTERN = "own"


class EvaluateOptions(SpecialOptions):
    group_field: str | None = option(
        None,
        "The field to group by. Default: each input is a group.",
        "NAME",
        check=some_text,
        if_repeated=Message("Give one."),
    )
    baseline: str | None = option(
        None, "The group that costs compare with. Default: English, if any.", "GROUP"
    )
    group_weights: tuple[str, ...] = option(
        (),
        "A group's share of the bytes that you will train on. Default: as in the input.",
        "GROUP=WEIGHT",
        check=a_weight(0, 1e100, needs_name=True),
        flag="group_weight",
    )
    parity_texts: tuple[Any, ...] = option(
        (), "The same lines in each of several languages.", "FILE", check=a_path, flag="parity_text"
    )
    cost_per: str = option(
        "word", "The unit of cost.", choices=("word", "character", "byte", "document")
    )
    max_groups: int = option(40, "Groups to show; smaller ones are added up as one.", ge=1)
    model_width: int = option(4096, "Parameters in a token's embedding.", ge=1)
    samples: tuple[str, ...] = option(
        (), "Your own texts to show in pieces.", "TEXT", flag="sample"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.parity_texts) == 1:
            raise refusal("Parity is between languages. Give a {parity_texts} for two or more.")
        by_name("group_weights", self.group_weights)  # refuses a repeated name, and all zeros

    @property
    def weight_of(self) -> dict[str, float]:
        """Maps each group that has a weight to it."""
        named = by_name("group_weights", self.group_weights)
        return {name: float(weight) for name, weight in named.items()}

    @property
    def named_groups(self) -> set[str]:
        """The groups that the user has named, which the report must keep."""
        return {*self.weight_of, *([] if self.baseline is None else [self.baseline])}
