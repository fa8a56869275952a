"""What a word table and its tokenizer must agree on, and who has said what."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.patterns import canonical_pattern
from bpe_spark.text.pretokenizer import PreTokenizer

SPLITTING = ("pattern", "normalize", "digits")
VOCABULARY = ("special_tokens", "reserved_tokens", "initial_alphabet")
Rules = dict[str, Any]  # by those names; one that is left out is open
_FLAGS = {"special_tokens": "special-token"}


@dataclass(frozen=True)
class RuleOptions:
    pattern: str | None = None
    normalize: Sequence[str] | None = None
    digits: str | None = None
    special_tokens: Sequence[str] | None = None
    reserved_tokens: int | None = None
    initial_alphabet: str | None = None

    @property
    def rules(self) -> Rules:
        return {name: value for name, value in asdict(self).items() if value is not None}


def agreed_rules(claims: Iterable[tuple[str, Rules]]) -> Rules:
    """Join what each witness says, such as "x was counted with". A contradiction is refused."""
    rules: Rules = {}
    witnesses: dict[str, str] = {}
    for witness, claimed in claims:
        for name, given in claimed.items():
            value = _canonical(name, given)
            if rules.setdefault(name, value) != value:
                raise BpeSparkError(
                    f"{witness} {_spelled(name, value)}, but {witnesses[name]} "
                    f"{_spelled(name, rules[name])}. Leave the flag out, or count again with one "
                    "setting."
                )
            witnesses.setdefault(name, witness)
    return rules


def pre_tokenizer_of(rules: Rules, default_pattern: str) -> PreTokenizer:
    pattern = rules.get("pattern", default_pattern)
    return PreTokenizer(pattern, rules.get("normalize", ()), rules.get("digits"))


def vocabulary_rules(rules: Rules) -> Rules:
    return {name: rules[name] for name in VOCABULARY if name in rules}


def _canonical(name: str, value: Any) -> Any:
    if name == "pattern":
        return canonical_pattern(value)
    if name == "initial_alphabet":
        return "".join(sorted(set(value)))
    if name in ("normalize", "special_tokens"):
        return (value,) if isinstance(value, str) else tuple(value)
    return value


def _spelled(name: str, value: Any) -> str:
    flag = "--" + _FLAGS.get(name, name.replace("_", "-"))
    values = value if isinstance(value, tuple) else () if value is None else (value,)
    return " ".join(f"{flag} {each!r}" for each in values) or f"no {flag}"
