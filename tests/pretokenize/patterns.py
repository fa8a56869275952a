from bpe_spark.pretokenize.patterns import PATTERNS

# The regexes that have dedicated scanners: all, OpenAI's kind, and those of adjacent characters.
ALL_PATTERNS = {name: pattern.regex for name, pattern in PATTERNS.items() if pattern.is_plain}
NAMED_PATTERNS = {
    name: regex for name, regex in ALL_PATTERNS.items() if not PATTERNS[name].is_adjacent
}
SIMPLE_PATTERNS = {
    name: regex for name, regex in ALL_PATTERNS.items() if PATTERNS[name].is_adjacent
}
