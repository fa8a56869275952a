"""What each tool runs, in its own environment: `python programs.py FUNCTION JSON_ARGUMENTS`.

A function's result is printed as JSON. Encoders time themselves, after loading the tokenizer and
the texts, and report a digest of their IDs.
"""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

SEPARATOR = "<|endoftext|>"
_BATCH_BYTES = 4 << 20
Facts = dict[str, Any]


def train_gigabpe(plain: str, vocab_size: int, output: str) -> None:
    import gigabpe

    gigabpe.train_tokenizer(
        [plain],
        vocab_size,
        output,
        special_tokens=[SEPARATOR],
        min_frequency=2,
        pretokenizer="bytelevel",
    )


def train_gigatoken(files: list[str], vocab_size: int, output: str) -> None:
    import gigatoken

    vocab, _ = gigatoken.train_bpe(gigatoken.JsonlFileSource(files), vocab_size, [SEPARATOR])
    Path(output).write_text(json.dumps([token.hex() for token in vocab.values()]))


def train_rustbpe(files: list[str], vocab_size: int, regex: str, output: str) -> None:
    import rustbpe

    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(_texts(files), vocab_size - 1, pattern=regex)
    tokens = [bytes(token).hex() for token, _ in trainer.get_mergeable_ranks()]
    Path(output).write_text(json.dumps(tokens))


def train_tokenizers(files: list[str], vocab_size: int, regex: str, output: str) -> None:
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    split = pre_tokenizers.Split(Regex(regex), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=[SEPARATOR],
        initial_alphabet=to_bytes.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_texts(files), trainer)
    tokenizer.save(output)


def train_parity(files: list[str], parallel: list[str], merges: int, output: str) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainers.ParityBpeTrainer(merges, min_frequency=2, show_progress=False).train_from_iterator(
        tokenizer, [_texts([file]) for file in files], dev_iterators=list(map(_lines, parallel))
    )
    tokenizer.save(output)


def train_subword_nmt(lines: str, vocab_size: int, output: str) -> None:
    from subword_nmt.learn_bpe import learn_bpe

    with Path(lines).open() as text, Path(output).open("w") as codes:
        learn_bpe(text, codes, vocab_size, total_symbols=True, num_workers=os.cpu_count())


def train_sentencepiece_bpe(**arguments: Any) -> Facts:
    return _train_sentencepiece("bpe", **arguments)


def train_sentencepiece_unigram(**arguments: Any) -> Facts:
    return _train_sentencepiece("unigram", **arguments)


def _train_sentencepiece(
    kind: str, lines: str, vocab_size: int, output: str, held_out: str | None = None
) -> Facts:
    """Set up to be lossless, as ours is."""
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        input=lines,
        model_prefix=output,
        model_type=kind,
        vocab_size=vocab_size,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        max_sentence_length=1 << 16,
        num_threads=os.cpu_count(),
        minloglevel=2,
    )
    loaded = sentencepiece.SentencePieceProcessor(f"{output}.model")
    return {"tokens": sum(map(len, loaded.encode(_lines(held_out))))}


def train_wordpiece(lines: str, vocab_size: int, output: str, held_out: str | None = None) -> Facts:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    model = models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=1 << 16)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=["[UNK]", SEPARATOR],
        show_progress=False,
    )
    tokenizer.train([lines], trainer)
    tokenizer.save(output)
    return {"tokens": sum(map(len, tokenizer.encode_batch_fast(_lines(held_out))))}


def _lines(path: str | None) -> list[str]:
    return Path(path).read_text().split("\n") if path else []


def encode_bpe_spark(tokenizer: str, files: list[str]) -> Facts:
    from bpe_spark import Tokenizer
    from bpe_spark.arrays import Texts

    Tokenizer.load(tokenizer).encode("Load the machine code.")
    loaded = Tokenizer.load(tokenizer)
    loaded.encode(" ")  # builds its tables, as the peers do when they load
    batches = [Texts.of(text.encode() for text in batch) for batch in _batches(files)]
    return _timed(loaded.encode_texts, batches, lambda encoded: [encoded.ids])


def encode_gigatoken(tokenizer: str, files: list[str]) -> Facts:
    import awkward
    import gigatoken

    loaded = gigatoken.Tokenizer(tokenizer)
    loaded.encode_batch([b" "], parallel=False)
    batches = [[text.encode() for text in batch] for batch in _batches(files)]
    return _timed(
        lambda batch: loaded.encode_batch(batch, parallel=False),
        batches,
        lambda rows: [awkward.flatten(rows).to_numpy()],
    )


def encode_tokenizers(tokenizer: str, files: list[str]) -> Facts:
    import tokenizers

    tokenizers.set_max_threads(1)
    loaded = tokenizers.Tokenizer.from_file(tokenizer).compile()
    loaded.encode(" ")
    return _timed(
        lambda batch: loaded.encode_batch(batch, add_special_tokens=False),
        list(_batches(files)),
        lambda rows: [row.ids for row in rows],
    )


def encode_tiktoken(ranks: str, regex: str, files: list[str]) -> Facts:
    import base64

    import tiktoken

    lines = map(bytes.split, Path(ranks).read_bytes().splitlines())
    table = {base64.b64decode(token): int(rank) for token, rank in lines}
    loaded = tiktoken.Encoding("bench", pat_str=regex, mergeable_ranks=table, special_tokens={})
    batches = list(_batches(files))
    return _timed(lambda batch: list(map(loaded.encode_to_numpy, batch)), batches, list)


def job_gigatoken(tokenizer: str, files: list[str]) -> Facts:
    import awkward
    import gigatoken

    loaded = gigatoken.Tokenizer(tokenizer)
    started = time.perf_counter()
    rows = loaded.encode_files(gigatoken.JsonlFileSource(files))
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "tokens": int(awkward.sum(awkward.num(rows))) + len(rows)}


def job_datatrove(tokenizer: str, folder: str, output: str) -> Facts:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    writer = DocumentTokenizer(
        f"{output}/shards",
        tokenizer_name_or_path=tokenizer,
        eos_token=SEPARATOR,
        shuffle_documents=False,
    )
    pipeline, cores = [JsonlReader(folder), writer], os.cpu_count()
    LocalPipelineExecutor(pipeline, cores, cores, logging_dir=f"{output}/logs").run()
    return {"tokens": sum(file.stat().st_size for file in Path(output).glob("shards/*.ds")) // 2}


def _texts(files: Iterable[str]) -> Iterator[str]:
    try:
        from orjson import loads
    except ImportError:
        from json import loads
    for file in files:
        with Path(file).open("rb") as lines:
            yield from (loads(line)["text"] for line in lines)


def _batches(files: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in _texts(files):
        batch.append(text)
        size += len(text)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _timed(encode: Any, batches: list[Any], rows_of: Any) -> Facts:
    import numpy as np
    import xxhash

    seconds, digest = 0.0, xxhash.xxh3_64()
    for batch in batches:
        started = time.perf_counter()
        encoded = encode(batch)
        seconds += time.perf_counter() - started
        for row in rows_of(encoded):
            digest.update(np.ascontiguousarray(row, np.uint32))
    return {"seconds": seconds, "digest": digest.hexdigest()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2])) or {}))
