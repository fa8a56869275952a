"""What each tool runs, in its own environment: `python programs.py FUNCTION JSON_ARGUMENTS`.

A function's result is printed as JSON. Encoders time themselves, after loading the tokenizer and
the texts, from Python strings to one NumPy array a batch, and report a digest of their IDs.
"""

import gc
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

SEPARATOR = "<|endoftext|>"
_BATCH_TEXTS, _BATCH_FILES = 1000, 8
Facts = dict[str, Any]
Encoder = Callable[[list[str]], Any]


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


def train_ffbpe(files: list[str], vocab_size: int, output: str) -> None:
    import ffbpe

    model = ffbpe.train_bpe(_texts(files), vocab_size=vocab_size, special_tokens=[SEPARATOR])
    Path(output).write_text(json.dumps([bytes(token).hex() for token in model.vocab]))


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


def encode(tool: str, files: list[str], threads: int = 1, **tokenizer: Any) -> Facts:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import numpy as np
    import xxhash

    started = time.perf_counter()
    encoder = globals()[f"_{tool}_encoder"](**tokenizer)
    encoder(["Build the tables.", "Этого нет в корпусе."])
    loading = time.perf_counter() - started
    texts, seconds, digest = list(_texts(files)), 0.0, xxhash.xxh3_64()
    for first in range(0, len(texts), _BATCH_TEXTS):
        batch, started = texts[first : first + _BATCH_TEXTS], time.perf_counter()
        ids = encoder(batch)
        seconds += time.perf_counter() - started
        digest.update(np.ascontiguousarray(ids, np.uint32))
    return {"seconds": seconds, "loading": loading, "digest": digest.hexdigest()}


def _bpe_spark_encoder(tokenizer: str, allow_special: bool = True) -> Encoder:
    from bpe_spark import Tokenizer

    loaded, threads = Tokenizer.load(tokenizer), len(os.sched_getaffinity(0))
    return lambda batch: loaded.encode_flat(batch, threads=threads, allow_special=allow_special)[0]


def _gigatoken_encoder(tokenizer: str) -> Encoder:
    import gigatoken

    loaded = gigatoken.Tokenizer(tokenizer)
    return lambda batch: loaded.encode_batch(batch, parallel=False).layout.content.data


def _snaptokens_encoder(tokenizer: str) -> Encoder:
    import numpy as np
    import snaptokens

    loaded = snaptokens.Tokenizer.from_file(tokenizer)
    return lambda batch: np.frombuffer(loaded.encode_batch_flat(batch)[0], np.uint32)


def _fastokens_encoder(tokenizer: str) -> Encoder:
    import fastokens
    import numpy as np

    loaded = fastokens.Tokenizer.from_file(tokenizer)
    return lambda batch: np.frombuffer(loaded.encode_batch_flat(batch)[0], np.uint32)


def _tokie_encoder(tokenizer: str) -> Encoder:
    import tokie

    loaded = tokie.Tokenizer.from_json(tokenizer)
    return lambda batch: loaded.encode_batch_flat(batch, add_special_tokens=False)[0]


def _tokenizers_encoder(tokenizer: str) -> Encoder:
    import numpy as np
    import tokenizers

    tokenizers.set_max_threads(1)
    loaded = tokenizers.Tokenizer.from_file(tokenizer).compile()
    return lambda batch: np.concatenate(
        [row.ids for row in loaded.encode_batch(batch, add_special_tokens=False)]
    )


def _tiktoken_encoder(tokenizer: str, regex: str | None, nfc: bool) -> Encoder:
    """Without a regex, its own spelling of GPT-2's."""
    import unicodedata

    import numpy as np
    import tiktoken
    from tiktoken_ext.openai_public import r50k_pat_str

    ranks = {bytes.fromhex(t): n for t, n in json.loads(Path(tokenizer).read_text()).items()}
    loaded = tiktoken.Encoding(
        "bench", pat_str=regex or r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
    )
    return lambda batch: np.concatenate(
        [loaded.encode_to_numpy(unicodedata.normalize("NFC", t) if nfc else t) for t in batch]
    )


def short_calls(tool: str, tokenizer: str, files: list[str]) -> Facts:
    """Time one call for each line or document, on one core. Encoding meets each line once."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import numpy as np
    import xxhash

    encode_one, decode_one = _single_calls(tool, tokenizer)
    documents, digest, facts = list(_texts(files))[::8], xxhash.xxh3_64(), {}

    def timed(name: str, call: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        gc.disable()
        started = time.perf_counter()
        for item in items:
            call(item)
        facts[name] = (time.perf_counter() - started) / len(items)
        gc.enable()
        return list(map(call, items))

    lines = [line for text in documents for line in text.splitlines() if line.strip()][:200_000]
    decode_one(list(encode_one("Build the tables. Этого нет в корпусе.")) * 200_000)
    rows = [list(map(int, ids)) for ids in timed("line", encode_one, lines)]
    facts["is_right"] = timed("decode line", decode_one, rows) == lines
    rows = [list(map(int, encode_one(text))) for text in documents]
    facts["is_right"] &= timed("decode lists", decode_one, rows) == documents
    arrays = [np.array(ids, np.uint32) for ids in rows]
    decode_one(arrays[0])
    facts["is_right"] &= timed("decode arrays", decode_one, arrays) == documents
    digest.update(np.concatenate(arrays))
    return facts | {"digest": digest.hexdigest()}


def _single_calls(tool: str, path: str) -> tuple[Callable[[str], Any], Callable[[Any], str]]:
    """Return a tool's calls from a string to a list of IDs, and back to a string."""
    if tool == "bpe_spark":
        from bpe_spark import Tokenizer

        ours = Tokenizer.load(path)
        return lambda text: ours.encode(text, allow_special=True), lambda ids: ours.decode(ids)
    module = importlib.import_module(tool)
    if tool == "gigatoken":
        giga = module.Tokenizer(path)
        return lambda text: giga.encode(text).tolist(), lambda ids: giga.decode(ids).decode()
    loaded = module.Tokenizer.from_file(path)
    if tool == "tokenizers":
        loaded = loaded.compile()
    return (
        lambda text: loaded.encode(text, add_special_tokens=False).ids,
        lambda ids: loaded.decode(ids, skip_special_tokens=False),
    )


def job_gigatoken(tokenizer: str, files: list[str], output: str) -> None:
    """A few files at a time, so that its memory is bounded, to files that outlast a crash."""
    import gigatoken

    loaded, is_parquet = gigatoken.Tokenizer(tokenizer), files[0].endswith(".parquet")
    source = gigatoken.ParquetFileSource if is_parquet else gigatoken.JsonlFileSource
    Path(output).mkdir()
    for first in range(0, len(files), _BATCH_FILES):
        rows = loaded.encode_files(source(files[first : first + _BATCH_FILES])).layout
        for suffix, array in ("bin", rows.content.data), ("idx", rows.offsets.data):
            with Path(output, f"{first:06}.{suffix}").open("wb") as file:
                array.tofile(file)
                os.fsync(file)


def map_chats(files: list[str], model: str, bos: str, template: str | None, cache: str) -> Facts:
    """From the first import to the last row on disk."""
    started = time.perf_counter()
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model, bos_token=bos)
    options = {"chat_template": template and Path(template).read_text(), "return_dict": True}

    def encode(batch: Facts) -> Facts:
        encoded = tokenizer.apply_chat_template(
            batch["messages"], return_assistant_tokens_mask=True, **options
        )
        return {name: encoded[name] for name in ("input_ids", "assistant_masks")}

    records = load_dataset("json", data_files=files, split="train", cache_dir=cache)
    encoded = records.map(encode, batched=True, num_proc=os.cpu_count(), remove_columns="messages")
    seconds = time.perf_counter() - started
    batches = encoded.data.table.to_batches(1000)
    return {"seconds": seconds, "digest": digest_of_chats(batches, "assistant_masks")}


def digest_of_chats(batches: Iterable[Any], mask: str) -> list[str]:
    import xxhash

    digests = {name: xxhash.xxh3_64() for name in ("input_ids", mask)}
    for batch in batches:
        for name, digest in digests.items():
            digest.update(batch[name].flatten().to_numpy().astype("int32").tobytes())
    return [digest.hexdigest() for digest in digests.values()]


def _texts(files: Iterable[str]) -> Iterator[str]:
    try:
        from orjson import loads
    except ImportError:
        from json import loads
    for file in files:
        with Path(file).open("rb") as lines:
            yield from (loads(line)["text"] for line in lines)


def read_windows(folders: list[str], in_order: bool) -> dict[str, Any]:
    """Read windows from all over a run. Mapped files are the page cache's, and are not counted."""
    import random

    import psutil

    from bpe_spark import ShardReader

    reader, process, peak = ShardReader(folders, sequence_length=2048), psutil.Process(), 0
    numbers = random.Random(0).sample(range(len(reader)), 2000)
    for number in sorted(numbers) if in_order else numbers:
        reader[number]
        peak = max(peak, (memory := process.memory_info()).rss - memory.shared)
    return {"bytes": peak}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2])) or {}))
