"""Encode and parse Protocol Buffers, for the fields of sentencepiece_model.proto that we use."""

import struct
from collections import defaultdict
from typing import Any

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
UNIGRAM, BPE = 1, 2
MODEL_FILE = "tokenizer.model"

_FIELD_NUMBERS = {
    **{"pieces": 1, "trainer_spec": 2, "normalizer_spec": 3, "denormalizer_spec": 5},
    **{"piece": 1, "score": 2, "type": 3},
    **{"model_type": 3, "vocab_size": 4, "treat_whitespace_as_suffix": 24, "byte_fallback": 35},
    **{"unk_id": 40, "bos_id": 41, "eos_id": 42, "pad_id": 43},
    **{"unk_surface": 44, "bos_piece": 46, "eos_piece": 47, "pad_piece": 48},
    **{"name": 1, "precompiled_charsmap": 2, "add_dummy_prefix": 3},
    **{"remove_extra_whitespaces": 4, "escape_whitespaces": 5},
}
_INTEGER, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5


def message(**fields: int | float | str | bytes | None) -> bytes:
    """Encode a message. Each field is written as its number and type, and then its value."""
    written = b""
    for name, value in fields.items():
        tag = _FIELD_NUMBERS[name] << 3
        if isinstance(value, int):
            written += _varint(tag | _INTEGER) + _varint(value % (1 << 64))
        elif isinstance(value, float):
            written += _varint(tag | _FLOAT) + struct.pack("<f", value)
        elif value is not None:
            data = value.encode() if isinstance(value, str) else value
            written += _varint(tag | _BYTES) + _varint(len(data)) + data
    return written


class Fields:
    """The fields of one parsed message, by name. A damaged message raises ValueError."""

    def __init__(self, data: bytes) -> None:
        self._values: dict[int, list[Any]] = defaultdict(list)
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            value: Any
            if tag & 7 == _INTEGER:
                value, at = _read_varint(data, at)
            else:
                size = {_FLOAT: 4, _DOUBLE: 8}.get(tag & 7, 0)
                if tag & 7 == _BYTES:
                    size, at = _read_varint(data, at)
                value, at = data[at : at + size], at + size
                if at > len(data):
                    raise ValueError("it is cut short")
                value = struct.unpack("<f", value)[0] if tag & 7 == _FLOAT else value
            self._values[tag >> 3].append(value)

    def all(self, name: str) -> list[Any]:
        return self._values[_FIELD_NUMBERS[name]]

    def get(self, name: str, default: Any) -> Any:
        """Return a field's value. If it was written twice, the last value counts."""
        return (self.all(name) or [default])[-1]


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise ValueError("it is cut short")
