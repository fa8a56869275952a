"""GPT-2's order of the 256 bytes, and its spelling of each as a visible character."""

import codecs

_VISIBLE = bytes([*range(33, 127), *range(161, 173), *range(174, 256)])
_INVISIBLE = bytes(byte for byte in range(256) if byte not in _VISIBLE)

BYTE_ORDER = _VISIBLE + _INVISIBLE  # the byte of IDs 0 to 255

_CHARACTERS = "".join(
    chr(byte if byte in _VISIBLE else 256 + _INVISIBLE.index(byte)) for byte in range(256)
)
_BYTES = {ord(character): byte for byte, character in enumerate(_CHARACTERS)}


def spell(token: bytes) -> str:
    """How tokenizer.json writes a token: b" a" is "Ġa"."""
    return codecs.charmap_decode(token, "strict", _CHARACTERS)[0]


def unspell(spelling: str) -> bytes | None:
    """The bytes that `spell` writes this way, if there are any."""
    try:
        return codecs.charmap_encode(spelling, "strict", _BYTES)[0]
    except UnicodeEncodeError:
        return None
