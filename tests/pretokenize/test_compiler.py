"""The compiler and its fallback, held to the engines that patterns are written for."""

import os
import random

import pytest
import regex
import tiktoken
from tokenizers import Regex, normalizers, pre_tokenizers

from bpe_spark.arrays import Texts
from bpe_spark.errors import BpeSparkError
from bpe_spark.pretokenize import unicode
from bpe_spark.pretokenize.patterns import FAMILIES, PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.pretokenize.regex import parser
from bpe_spark.pretokenize.regex.dialects import ONIGURUMA, PYTHON, TIKTOKEN
from bpe_spark.pretokenize.regex.spelling import listed
from bpe_spark.pretokenize.regex.tree import PatternError, may_be_empty
from bpe_spark.pretokenize.scanners import backtracking
from tests.pretokenize.support import ASCII, WIDE, every_character, library_pieces, random_texts

pytestmark = pytest.mark.kernel
PATTERN_COUNT = int(os.environ.get("RANDOM_PATTERNS", "60"))
LETTERS = [*"aabbsStkK12  \n\n\r-é中ſß²_😀\u200d\u212a"]
ATOMS = [
    *"aabbs1 .é中😀",
    *[r"\n", r"\s", r"\S", r"\d", r"\w", r"\W", r"\-", r"\x61", r"\x{4e2d}", r"\U0001F600"],
    *[r"\p{L}", r"\P{L}", r"\p{N}", r"\p{Lu}", r"\p{Han}", r"\p{Script=Latin}", r"\p{^Ll}", r"\pL"],
    *["[ab]", "[^a]", "[a-k]", r"[^\s\d]", r"[\w-]", "[]a]", "[^]a]", r"[\r\n]", "[a[1b]]"],
    *[r"[\p{L}&&[^a]]", "[^a-z&&[b-t]]", r"[\w&&\D&&[^s]]", "(?i:k)", "(?i:s)", "(?i:[st])"],
]
ANCHORS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B"]
GROUPS = [*["(?:"] * 5, "(", "(?>", "(?i:", "(?s:", "(?m:", "(?-i:"]
COUNTS = ["?", "*", "+", "+", "{2}", "{1,3}", "{2,}", "{,2}"]


def random_pattern(rng, depth=0):
    def part():
        draw = rng.random()
        if draw < 0.05:
            return rng.choice(ANCHORS)
        if draw < 0.15:
            body = rng.choice(ATOMS) if depth or draw < 0.13 else random_pattern(rng, 2)
            return f"{rng.choice(['(?=', '(?!', '(?!', '(?<=', '(?<!'])}{body})"
        atom = rng.choice(ATOMS)
        if draw < 0.3 and depth < 2:
            atom = f"{rng.choice(GROUPS)}{random_pattern(rng, depth + 1)})"
        quantifier = rng.choice(COUNTS) + rng.choice(["", "", "?", "+"])
        return atom + quantifier if rng.random() < 0.5 else atom

    choices = range(rng.randint(1, 2 if depth else 4))
    return "|".join("".join(part() for _ in range(rng.randint(1, 3))) for _ in choices)


def random_cases(dialect):
    """Yield random patterns that we accept, with texts. Check that enough of them compile."""
    rng, cases = random.Random(dialect), []
    while len(cases) < PATTERN_COUNT:
        pattern = f"{rng.choice(['', '', '', '(?i)', '(?s)'])}(?:{random_pattern(rng)})"
        if parser.parsed(pattern, dialect) and (dialect != PYTHON or is_valid_in_python(pattern)):
            texts = [text[:24] for text in random_texts(LETTERS, 40, rng.random())]
            cases.append((PreTokenizer(pattern, dialect=dialect), texts))
            yield cases[-1]
    assert sum(splitter.unsupported_reason is None for splitter, _ in cases) > 0.4 * len(cases)


def is_valid_in_python(pattern):
    return "\\x{" not in pattern


def oniguruma(*patterns):
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return lambda text: library_pieces(pre_tokenizers.Sequence(steps), text)


def tiktoken_matches(pattern, text):
    """With a token for every substring of the text, each match is one token."""
    ends = range(len(text) + 1)
    tokens = {text[start:end].encode() for start in ends for end in ends[start + 1 :]}
    ranks = {token: rank for rank, token in enumerate(tokens | {b"a"})}
    encoding = tiktoken.Encoding("any", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return [encoding.decode([id_]) for id_ in encoding.encode_ordinary(text)]


def pieces_of(chunks, texts):
    bounds = (chunk.tolist() for chunk in chunks)
    data = texts.data.tobytes()
    return [data[b[i] : b[i + 1]].decode() for b in bounds for i in range(len(b) - 1)]


def fallback_pieces(splitter, texts):
    batch = Texts.of(map(str.encode, texts))
    return pieces_of(backtracking.scan(splitter.pattern, splitter.dialect, batch), batch)


def scanned_pieces(splitter, texts):
    batch = Texts.of(map(str.encode, texts))
    return pieces_of(splitter.chunks(batch), batch)


def test_random_patterns_split_as_oniguruma_does():
    for splitter, texts in random_cases(ONIGURUMA):
        split = oniguruma(splitter.regex)
        expected = [piece for text in texts for piece in split(text)]
        assert scanned_pieces(splitter, texts) == expected, splitter
        assert splitter.is_named or fallback_pieces(splitter, texts) == expected, splitter


def test_random_patterns_split_as_tiktoken_does_and_are_exported_so():
    for splitter, texts in random_cases(TIKTOKEN):
        split = oniguruma(*splitter.regexes_in(ONIGURUMA))
        assert scanned_pieces(splitter, texts) == [
            piece for text in texts for piece in split(text)
        ], splitter
        if not may_be_empty(parser.parse(splitter.regex, TIKTOKEN)):  # tiktoken fails on those
            total = PreTokenizer(rf"{splitter.regex}|[\s\S]", dialect=TIKTOKEN)
            for text in texts[:4]:
                assert total.split(text) == tiktoken_matches(total.regex, text), (total, text)


def test_random_patterns_of_the_first_release_keep_their_pieces():
    for splitter, texts in random_cases(PYTHON):
        assert scanned_pieces(splitter, texts) == fallback_pieces(splitter, texts), splitter


def test_random_chains_split_as_tokenizers_does():
    rng = random.Random(1)
    runs = [r"\p{N}{1,3}", r"\p{Han}+", r"\s", "[ab]{1,2}", "a+b", r"\s+(?!\S)"]
    for last, texts in random_cases(ONIGURUMA):
        before = tuple(rng.choices(runs, k=rng.randint(1, 3)))
        splitter, split = (
            PreTokenizer(last.regex, dialect=ONIGURUMA, before=before),
            oniguruma(*before, last.regex),
        )
        assert scanned_pieces(splitter, texts) == [
            piece for text in texts for piece in split(text)
        ], splitter


def matched_by_tiktoken(pattern, text):
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("any", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return bytes(encoding.encode_ordinary(text)).decode()


def unmatched_by_oniguruma(pattern, text):
    return normalizers.Replace(Regex(pattern), "").normalize_str(text)


def members(codes):
    return "".join(map(chr, unicode.mask_of(codes).nonzero()[0].tolist()))


def assert_the_engines_agree(pattern, dialects=(TIKTOKEN, ONIGURUMA), among=unicode.ANYTHING):
    for dialect in dialects:
        codes = parser.parse(pattern, dialect).codes
        if dialect == TIKTOKEN:
            assert matched_by_tiktoken(pattern, members(among)) == members(codes & among), pattern
        else:
            rest = unmatched_by_oniguruma(pattern, members(among))
            assert rest == members(among & ~codes), pattern


@pytest.mark.parametrize("pattern", [r"\w", r"[\w]", r"\s", r"\d", r"\p{Cn}", r"\p{Alphabetic}"])
def test_a_class_has_the_engines_code_points(pattern):
    assert_the_engines_agree(pattern)


def test_every_category_and_script_has_the_engines_code_points():
    """All that is assigned has one of each, so a set that is too small here makes another fail."""
    for kind, *names in unicode._paragraphs():
        if kind in ("gc", "script"):
            codes = unicode.named_set(names[0], kind)
            edges = unicode.ANYTHING & (codes ^ codes << 1 | codes ^ codes >> 1)
            assert_the_engines_agree(rf"\p{{{names[0]}}}", among=edges | codes & (1 << 0x33000) - 1)
            for alias in names[1:]:
                assert_the_engines_agree(rf"\p{{{alias}}}", among=edges)


def test_every_cased_character_folds_as_in_the_engines():
    cased = unicode.named_set("LC") | unicode.set_of((c, c) for c in unicode._cases()[0].tolist())
    codes = [ord(character) for character in members(cased)]
    for bit in range(17):  # any two characters differ in some bit
        chosen = unicode.set_of((code, code) for code in codes if code >> bit & 1)
        assert_the_engines_agree(f"(?i:{listed(chosen)})", [TIKTOKEN], cased)
        simple = chosen & ~unicode.in_any_case(parser.string_folds()[0])
        assert_the_engines_agree(f"(?i:{listed(simple)})", [ONIGURUMA], cased)


COMPILED = [name for name, pattern in PATTERNS.items() if not pattern.is_plain]


@pytest.mark.parametrize("name", COMPILED)
def test_a_family_splits_as_tokenizers_does(name):
    splitter = PreTokenizer(name)
    texts = [
        *random_texts([*ASCII, *WIDE, *"あア\x00\u200b"], 1500, seed=8),
        "".join(every_character()),
    ]
    split = oniguruma(*splitter.regexes)
    assert scanned_pieces(splitter, texts) == [piece for text in texts for piece in split(text)]
    assert len(splitter._passes) == 1 and splitter._passes[0].unsupported_reason is None


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("a*b|a", "a" * 200_000 + " " + "a" * 100_000 + "b"),
        ("x", "a" * 200_000 + "x" + "é" * 100_000),
        (r"\s*\n|\s+(?!\S)|\S+", " " * 300_000 + "x"),
    ],
    ids=["undecided cuts", "long gaps", "long pieces"],
)
def test_what_outlasts_a_chunk(pattern, text):
    splitter = PreTokenizer(f"(?:{pattern})")
    expected = {
        "a*b|a": [*"a" * 200_000, " ", "a" * 100_000 + "b"],
        "x": ["a" * 200_000, "x", "é" * 100_000],
    }.get(pattern, [" " * 299_999, " ", "x"])
    assert (
        splitter.unsupported_reason is None
        and scanned_pieces(splitter, ["", text, "", text]) == expected * 2
    )


def test_tiktokens_own_spelling_of_cl100k_is_compiled():
    pattern = (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    )
    splitter = PreTokenizer(pattern)
    assert (splitter.unsupported_reason, splitter.may_leave_gaps) == (None, False)
    for text in random_texts(ASCII + WIDE, 60, seed=9):
        assert splitter.split(text[:40]) == tiktoken_matches(pattern, text[:40])


@pytest.mark.parametrize(
    ("pattern", "unsupported_reason"),
    [
        ("[ab]*a[ab]{24}", "too many states"),
        ("(?:(?:a{1,900}){1,900}){1,900}", "too many states"),
        (r"\d{1,3}(?=(?:\d{3})*\b)", "a look-ahead past one character"),
        (r"(a)\1", r"'\\1' at position 3"),
    ],
)
def test_what_has_no_tables_says_why(pattern, unsupported_reason, caplog):
    PreTokenizer(pattern).warn_if_slow()
    logged = " ".join(caplog.messages)  # once PySpark is imported, `caplog.text` is JSON
    assert f"The pattern has {unsupported_reason}, so the regex package runs it" in logged


@pytest.mark.parametrize(
    "pattern", ["(?i:ss)", "(?i:[ß])", r"\h+", "[[:alpha:]]", "(?:a*)*", "a(?i)b"]
)
def test_what_an_engine_may_read_otherwise_is_refused(pattern):
    with pytest.raises(BpeSparkError, match="cannot read as Oniguruma would"):
        PreTokenizer(pattern, dialect=ONIGURUMA)


def test_a_stored_regex_with_no_dialect_is_pythons():
    stored = {"pattern": r"[\p{L}&&[^a]]+|\p{L}+$|\p{L}+", "normalize": [], "digits": None}
    splitter, text = PreTokenizer.from_json(stored), "a]] a\U000323b0 b\n"
    assert [p for p in splitter.split(text) if p.strip()] == regex.findall(stored["pattern"], text)
    assert splitter.to_json().keys() == {*stored, "unicode_version"}
    with pytest.raises(PatternError):
        PreTokenizer(r"(a)\1").regexes_in(ONIGURUMA)


def test_families_have_names():
    assert {PreTokenizer(name).pattern for name in FAMILIES} <= PATTERNS.keys()
    assert PreTokenizer(PATTERNS["qwen"].regex.replace(r"\r\n", "\r\n")).pattern == "qwen"
