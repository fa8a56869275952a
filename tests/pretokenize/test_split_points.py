import pytest

from bpe_spark.pretokenize.patterns import PATTERNS
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from tests.pretokenize.support import ASCII, UNSTABLE, WIDE, every_character, random_texts

pytestmark = pytest.mark.kernel
each_pattern = pytest.mark.parametrize("pattern", [name for name in PATTERNS if name != "none"])


def assert_split_points_change_no_piece(splitter, text):
    """Cut at every safe split point, and return how many there are."""

    def pieces(data):
        return splitter.split(splitter.normalize_string(data.decode()))

    data, start, cut_pieces, cuts = text.encode(), 0, [], 0
    while (split_point := splitter.find_split_point(data, start)) is not None:
        cut_pieces += pieces(data[start:split_point])
        start, cuts = split_point, cuts + 1
    assert cut_pieces + pieces(data[start:]) == pieces(data)
    return cuts


@each_pattern
@pytest.mark.parametrize(
    ("normalize", "digits"),
    [
        ([], None),
        (["nfc"], "single"),
        (["nfkc", "lowercase"], "triples"),
        (["lowercase", "nfc"], "runs"),
        (["nfkc"], None),
    ],
)
def test_cutting_at_split_points_changes_no_piece(pattern, normalize, digits):
    splitter = PreTokenizer(pattern, normalize, digits)
    texts = random_texts([*ASCII * 2, *WIDE, *UNSTABLE, "a=\u0338", "ΑΣ.", ".Α"], 450, seed=3)
    assert sum(assert_split_points_change_no_piece(splitter, text) for text in texts) > 1000


@each_pattern
def test_no_character_that_nfkc_changes_spoils_the_split_point_after_it(pattern):
    splitter = PreTokenizer(pattern, ["nfkc"])
    changing = [c for c in every_character()[:0xF800] if splitter.normalize_string(c) != c]
    text = "".join(f"{char}  {char}\n" for char in changing)
    assert assert_split_points_change_no_piece(splitter, text) > 1000


@pytest.mark.parametrize("pattern", ["none", r"\p{L}+"])
def test_no_split_point_is_known_for_whole_texts_or_a_regex(pattern):
    assert PreTokenizer(pattern).find_split_point is None
