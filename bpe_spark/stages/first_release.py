"""Go on with, or accept, what the first release wrote, as that release read its arguments.

It took every regex for Python's, and left more files to `tokenizers`. Runs record both.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.destination import RUN
from bpe_spark.storage.manifest import MANIFEST_NAME, unsealed
from bpe_spark.text.patterns import FAMILIES, PATTERNS, PYTHON
from bpe_spark.text.pretokenizer import PreTokenizer
from bpe_spark.tokenizer.files.common import without_randomness
from bpe_spark.tokenizer.files.native import write_model
from bpe_spark.tokenizer.models.byte_bpe import BpeModel
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.spec import TrainerSpec


def spec_as_begun(spec: TrainerSpec, output: Location) -> TrainerSpec:
    pattern, rules = spec.options.pattern, spec.pre_tokenizer
    if pattern is None or pattern in PATTERNS or pattern in FAMILIES or spec.parent:
        return spec
    recorded = _identity(output)
    if recorded.get("pattern") != pattern or "dialect" in recorded:
        return spec
    return replace(spec, pre_tokenizer=PreTokenizer(pattern, rules.normalize, rules.digits, PYTHON))


def tokenizer_as_begun(tokenizer: Tokenizer, output: Location) -> Tokenizer:
    recorded = _identity(output)
    if recorded and tokenizer.sha256 not in str(recorded):
        with suppress(BpeSparkError):
            for data in _earlier_forms(tokenizer):
                if hashlib.sha256(data).hexdigest() in str(recorded):
                    return Tokenizer.deserialize(data)
    return tokenizer


def _earlier_forms(tokenizer: Tokenizer) -> Iterator[bytes]:
    model, file = tokenizer.model, tokenizer.origin.file
    if not isinstance(model, BpeModel) or model.pre_tokenizer.dialect == PYTHON or file is None:
        return
    rules = model.pre_tokenizer
    if "&&" not in rules.regex and not rules.traits.before:  # with that, its IDs were wrong
        in_python = replace(rules, pattern=rules.regex, dialect=PYTHON)
        yield write_model(replace(model, pre_tokenizer=in_python))
    if file.name.endswith(".json") and "pre_tokenizer" in (
        found := tokenizer.origin.json(file.name)
    ):
        yield without_randomness(found)


def _identity(output: Location) -> dict[str, Any]:
    for name in (MANIFEST_NAME, RUN) if output.is_folder() else ():
        if (output / name).exists():
            return (unsealed((output / name).read_bytes()) or {}).get("identity") or {}
    return {}
