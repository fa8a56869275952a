"""How `tokenizers` spells our rules, and where its regex engine, Oniguruma, differs from ours."""

import re

NORMALIZER_TYPES = {"nfc": "NFC", "nfkc": "NFKC", "lowercase": "Lowercase"}
DIGIT_TRIPLES = r"\p{N}{1,3}"

_ATOM = re.compile(r"\\[pPx]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{\d*,?\d*\}\+|.", re.DOTALL)
_ANCHORS = {"^": r"\A", "$": r"\Z", r"\Z": r"\z"}
_PLAIN_GROUP = r"\(\?(?![:=!>]|<[=!]|i:)"
_UNCERTAIN = re.compile(
    rf"\\(?![pP]\{{|[sSdDrntf])[A-Za-z]|&&|\[:|\[[^\]]*(?<!\\)\[|{_PLAIN_GROUP}"
)


def for_oniguruma(pattern: str) -> str:
    """Respell anchors, which it ties to lines, and `{m,n}+`, which it takes for a repeat."""
    atoms: list[str] = []
    opened: list[int] = []
    multiline = re.search(r"\(\?[a-z]*m", pattern)
    for atom in _ATOM.findall(pattern):
        if atom == "(":
            opened.append(len(atoms))
        if atom == ")" and opened:
            start = opened.pop()
            atoms[start:] = ["".join(atoms[start:]) + atom]
        elif atom.startswith("{") and atom.endswith("}+") and atoms:
            atoms[-1] = f"(?>{atoms[-1]}{atom[:-1]})"
        else:
            atoms.append(atom if multiline and atom in "^$" else _ANCHORS.get(atom, atom))
    return "".join(atoms)


def reads_alike(pattern: str) -> bool:
    """Whether it keeps to constructs that mean the same to both."""
    return for_oniguruma(pattern) == pattern and not _UNCERTAIN.search(pattern)
