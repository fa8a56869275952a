"""What the exports share."""

from collections import Counter
from collections.abc import Iterable, Mapping

from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.models.subword import SubwordModel


def lines(rows: Iterable[str]) -> bytes:
    return "".join(f"{row}\n" for row in rows).encode()


def first_obstacle(obstacles: Mapping[str, object]) -> str | None:
    """The first reason whose condition holds."""
    return next((reason for reason, holds in obstacles.items() if holds), None)


def lost_preparation(rules: PreTokenizer) -> dict[str, object]:
    """The obstacles for a file that says nothing of what comes before the pattern."""
    return {
        "the format has no --normalize": rules.normalize,
        "the format has no --digits": rules.digits,
    }


def shared_name(model: SubwordModel) -> dict[str, object]:
    """The obstacle for a file that knows its tokens by name, as `▁` is known for a space."""
    name, count = Counter(model.names).most_common(1)[0]
    return {f"two tokens would have the name {name!r}": count > 1}
