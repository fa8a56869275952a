"""The kinds of model, by the names that `--model` takes."""

KINDS = ("byte-bpe", "char-bpe", "sentencepiece-bpe", "wordpiece", "unigram")
BYTE_BPE, CHAR_BPE, SENTENCEPIECE_BPE, WORDPIECE, UNIGRAM = KINDS
SPACE_KEEPING = (BYTE_BPE, SENTENCEPIECE_BPE, UNIGRAM)
END_OF_WORD = ("separate", "attached", "none")
DEFAULT_PATTERNS = {
    BYTE_BPE: "o200k",
    CHAR_BPE: "whitespace",
    SENTENCEPIECE_BPE: "sentencepiece",
    WORDPIECE: "bert",
    UNIGRAM: "sentencepiece",
}


def unknown_token(kind: str) -> str:
    return "[UNK]" if kind == WORDPIECE else "<unk>"
