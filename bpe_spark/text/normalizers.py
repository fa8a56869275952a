"""Changes to texts before they are cut. Each returns the new texts, and which of them changed."""

import re
import unicodedata

import numpy as np

from bpe_spark.arrays import I64, Texts, offsets_of

# `tokenizers` normalizes by Unicode 9. It neither reorders nor composes these later characters,
# so the text between them is normalized on its own, whichever Unicode version Python has.
_AFTER_UNICODE_9 = re.compile(
    "(["
    "\u05c8-\u05c9\u07fd\u0897-\u089f\u08ca-\u08d3\u09fe\u0c3c\u0d3b-\u0d3c\u0eba\u1715"
    "\u1abf-\u1af0\u1df6-\u1dfa\ua82c\U000105c9\U000105e4\U00010d24-\U00010d27"
    "\U00010d69-\U00010d6d\U00010eab-\U00010eac\U00010ecb-\U00010ecf\U00010ef0-\U00010efb"
    "\U00010efd-\U00010eff\U00010f46-\U00010f50\U00010f82-\U00010f85\U00011070\U0001133b\U00011383"
    "\U00011385\U0001138e\U00011391\U000113b8\U000113bb\U000113c2\U000113c5\U000113c7-\U000113c9"
    "\U000113ce-\U000113d0\U0001145e\U00011839-\U0001183a\U00011930\U00011938\U0001193d-\U0001193e"
    "\U00011943\U000119e0\U00011a34\U00011a47\U00011a99\U00011d42\U00011d44-\U00011d45\U00011d97"
    "\U00011f41-\U00011f42\U0001611e-\U00016129\U0001612f\U00016d67-\U00016d6a\U00016ff0-\U00016ff1"
    "\U0001d127-\U0001d128\U0001d250-\U0001d252\U0001d25b-\U0001d25c\U0001d25f\U0001d280-\U0001d281"
    "\U0001e08f\U0001e130-\U0001e136\U0001e2ae\U0001e2ec-\U0001e2ef\U0001e4ec-\U0001e4ef"
    "\U0001e5ee-\U0001e5ef\U0001e6e3\U0001e6e6\U0001e6ee-\U0001e6ef\U0001e6f5"
    "])"
)


def normalize_string(text: str, steps: tuple[str, ...]) -> str:
    for step in steps:
        if step == "lowercase":
            text = text.replace("Σ", "σ").lower()
        else:
            text = nfc(text) if step == "nfc" else unicodedata.normalize("NFKC", text)
    return text


def nfc(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return text
    parts = _AFTER_UNICODE_9.split(text)
    parts[::2] = (unicodedata.normalize("NFC", part) for part in parts[::2])
    return "".join(parts)


def normalize_texts(texts: Texts, steps: tuple[str, ...]) -> tuple[Texts, I64]:
    before = texts.to_list()
    after = [normalize_string(text.decode(), steps).encode() for text in before]
    changed = np.flatnonzero([old != new for old, new in zip(before, after, strict=True)])
    return Texts.of(after) if len(changed) else texts, changed


def add_prefix_space(texts: Texts) -> tuple[Texts, I64]:
    """Start each text with a space, unless it is empty or has one."""
    starts = texts.offsets[:-1]
    lacking = (np.diff(texts.offsets) > 0) & (texts.data[starts] != ord(" "))
    data = np.insert(texts.data, starts[lacking], ord(" "))
    return Texts(data, texts.offsets + offsets_of(lacking)), np.flatnonzero(lacking)
