"""What to measure and show."""

import re
from typing import Any

from bpe_spark.errors import Message, refusal
from bpe_spark.options import a_path, option, some_text
from bpe_spark.tokenizer.options import SpecialOptions

OWN_PATTERN = "own"


def _a_weight(given: str) -> str:
    name, _, weight = given.rpartition("=")
    if not (name and re.fullmatch(r"\d*\.?\d+(e-?\d\d?)?", weight)):
        raise ValueError("a group and its weight, such as en=0.6")
    return given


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
        check=_a_weight,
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
        if len(self.weight_of) < len(self.group_weights):
            raise refusal("{group_weights} names a group twice. Give each one weight.")
        if self.group_weights and not any(self.weight_of.values()):
            raise refusal("Every {group_weights} is 0. Raise one.")

    @property
    def weight_of(self) -> dict[str, float]:
        parts = (given.rpartition("=") for given in self.group_weights)
        return {name: float(weight) for name, _, weight in parts}

    @property
    def named_groups(self) -> set[str]:
        return {*self.weight_of, *([] if self.baseline is None else [self.baseline])}
