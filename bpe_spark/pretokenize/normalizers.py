"""Change texts before they are cut: normalize them, and add or remove a leading space.

The normalizers give the results of those in `tokenizers`, whichever Unicode version Python has.
"""

import functools
import re
import unicodedata
from typing import Literal

import numpy as np

from bpe_spark.arrays import I64, Array, Texts, offsets_of
from bpe_spark.pretokenize.unicode import lowercase_mapping, regex_ranges

_FORMS: dict[str, Literal["NFC", "NFKC"]] = {"nfc": "NFC", "nfkc": "NFKC"}


def normalize_string(text: str, steps: tuple[str, ...]) -> str:
    """Normalize a short text in plain Python. This is the reference for `normalize_texts`."""
    for step in steps:
        if step == "lowercase":  # unlike `str.lower`, this has no final sigma
            text = text.translate(lowercase_mapping())
        elif not unicodedata.is_normalized(_FORMS[step], text):
            parts = _normalizing_run().split(text)
            parts[1::2] = (unicodedata.normalize(_FORMS[step], part) for part in parts[1::2])
            text = "".join(parts)
    return text


@functools.cache
def _normalizing_run() -> re.Pattern[str]:
    """Return a regex for the runs of characters that `tokenizers` normalizes.

    It goes by Unicode 9, and neither changes nor moves a later character.
    """
    return re.compile(f"([{regex_ranges('normalizing')}]+)")


def normalize_texts(texts: Texts, steps: tuple[str, ...]) -> tuple[Texts, I64]:
    """Return the normalized texts, and the indices of those that changed."""
    if not steps or ("lowercase" not in steps and texts.data[: texts.nbytes].max(initial=0) < 0x80):
        return texts, np.empty(0, np.int64)
    from bpe_spark.pretokenize.normalizer_kernels import changed_texts, lowercase, to_normal_form

    result = texts
    for step in steps:
        result = lowercase(result) if step == "lowercase" else to_normal_form(result, _FORMS[step])
    changed = np.empty(0, np.int64) if result is texts else changed_texts(texts, result)
    return result if len(changed) else texts, changed


def spaces_for_signs(texts: Texts) -> tuple[Texts, I64]:
    """Replace `▁` by a space, as SentencePiece does. Also return the changed texts' indices."""
    sign, data = "▁".encode(), texts.data[: texts.nbytes].tobytes()
    if sign not in data:
        return texts, np.empty(0, np.int64)
    new = Texts.of(text.replace(sign, b" ") for text in texts.to_list())
    return new, np.flatnonzero(np.diff(new.offsets) != np.diff(texts.offsets))


def start_with_space(texts: Texts) -> Array:
    """Return, for each text, whether it starts with a space."""
    spaced: Array = texts.data[texts.offsets[:-1]] == ord(" ")
    return spaced & (np.diff(texts.offsets) > 0)


def with_prefix_space(texts: Texts, chosen: Array) -> Texts:
    """Put a space before each text whose entry in `chosen` is true."""
    data = np.insert(texts.data, texts.offsets[:-1][chosen], ord(" "))
    return Texts(data, texts.offsets + offsets_of(chosen))
