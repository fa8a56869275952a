"""Patterns, texts that are hard to split or normalize, and the reference steps of `tokenizers`."""

import functools
import random
import sys

from tokenizers import Regex, normalizers, pre_tokenizers

from bpe_spark.pretokenize.pretokenizer import PreTokenizer

ASCII = [*"aabstdmSTDAZ019  \n\n\r\t\v\x1c\0//.,'-_", "re", "ve", "ll", "LL", "    ", "1234567"]
WIDE = [*"éÉǅʰ中字。，ſ\u0301\u093eक٣½²\x85\xa0\u2028\u3000😀\U0001d400\U00020000’한", "'ſ"]
UNSTABLE = [
    *"ΣΑİI@[`{<=\u0338\u0323\u0307\u0345\u0334\u0344\u0f73\u0f71\u212b\u1e9bﬁﷺ˘ͺ㈱ｶﾞ\u3099",
    *"\u1100\u1161\u11a7\u11a8가ㄱㅏ\u0928\u093c\u094d\u0b47\u0b3e\u0dd9\u0dcf\u0dca\u0958Ⱥ",
    *"\u1df6\u32ff\U00011935\U00011930\U0001d15e\U00010400\U00011de0",
]
LIBRARY_NORMALIZERS = {
    "nfc": normalizers.NFC(),
    "nfkc": normalizers.NFKC(),
    "lowercase": normalizers.Lowercase(),
}


@functools.cache
def every_character():
    return [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


@functools.cache
def characters_of_used_planes():
    return every_character()[:0x33500] + every_character()[0xDF800:0xDFA00]


def random_texts(alphabet, count, seed):
    generator = random.Random(seed)
    for _ in range(count):
        few = generator.sample(alphabet, generator.randint(2, len(alphabet)))
        yield "".join(generator.choices(few, k=generator.randint(0, 150)))


def library_pieces(step, text):
    return [piece for piece, _ in step.pre_tokenize_str(text)]


def split_step(pattern):
    return pre_tokenizers.Split(Regex(PreTokenizer(pattern).regex), "isolated")


def oniguruma_pieces(pattern, text):
    return library_pieces(split_step(pattern), text)
