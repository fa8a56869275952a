"""From text to pieces: normalizers, pre-tokenizers and Unicode tables."""
