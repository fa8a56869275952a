"""Print a command's last lines, which say how to read what it wrote.

For shards, each format has a function that gives the settings for its trainer or loader.
"""

import json
import re
import shlex
from collections.abc import Iterator

from bpe_spark.evaluation.folder import PAGE_NAME
from bpe_spark.progress import log
from bpe_spark.shards import manifest as shards
from bpe_spark.shards.folder import ShardFolder
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import MANIFEST_NAME, Manifest
from bpe_spark.tokenizer.io.origin import JSON_FILE
from bpe_spark.trainers import folder as trained
from bpe_spark.wordcount import table

_MOST_PREFIXES = 8  # that are spelled out for Megatron-LM
Splits = dict[str, Location]  # the folder of each split that has shards


def trainer_lines(folder: ShardFolder) -> Iterator[str]:
    root, names = folder.location, folder.manifest.splits
    splits = {
        name: root / name if len(names) > 1 else root for name in names if folder.shards(name)
    }
    if "train" in splits:
        yield from _LINES[folder.layout.format](folder, splits)


def _literal(place: Location) -> str:
    """Quote a path as a Python string."""
    return json.dumps(str(place), ensure_ascii=False)


def _megatron(folder: ShardFolder, splits: Splits) -> Iterator[str]:
    """Name each split's shards. With `--data-path`, Megatron-LM would make its own splits."""
    flags = {"train": "--train-data-path", "validation": "--valid-data-path"}
    yield "Or in Megatron-LM: " + " ".join(f"{flags[s]} {_blend(folder, s)}" for s in splits)


def _blend(folder: ShardFolder, split: str) -> str:
    """List shards weighted by their tokens. Without weights, several give at most one epoch."""
    root, shards = folder.location, folder.shards(split)
    prefixes = [shlex.quote(str(root / shard.name)) for shard in shards]
    if len(shards) == 1:
        return prefixes[0]
    if len(shards) > _MOST_PREFIXES and root.is_local and re.fullmatch(r"[\w./-]+", str(root)):
        query = f'.shards[] | select(.split == "{split}") | .tokens, "{root}/" + .name'
        return f"$(jq -r '{query}' {root / MANIFEST_NAME})"
    return " ".join(f"{s.tokens} {prefix}" for s, prefix in zip(shards, prefixes, strict=True))


def _parquet(folder: ShardFolder, splits: Splits) -> Iterator[str]:
    layout, source = folder.layout, _literal(folder.location)
    if not folder.location.is_local:
        files = {name: str(place / "shard-*.parquet") for name, place in splits.items()}
        source = f'"parquet", data_files={json.dumps(files, ensure_ascii=False)}'
    yield f"Or with datasets: data = datasets.load_dataset({source})"
    if not layout.revision and (layout.has_mask or layout.pack):
        yield "These shards lack trl's columns, so it would learn every token. `mix` adds them."
    elif layout.has_mask or layout.pack:
        held_out = ', eval_dataset=data["validation"]' * ("validation" in splits)
        config = "trl.SFTConfig(max_length=None)"  # or it cuts each row after 1,024 tokens
        yield f'Then in trl: trl.SFTTrainer(model, {config}, train_dataset=data["train"]{held_out})'


def _nanotron(_: ShardFolder, splits: Splits) -> Iterator[str]:
    yield f"Or in nanotron's config: dataset_folder: {_literal(splits['train'])}"


def _llmc(folder: ShardFolder, splits: Splits) -> Iterator[str]:
    train, *held_out = (shlex.quote(str(place / "shard-*.bin")) for place in splits.values())
    if folder.layout.dtype == "uint16":
        yield f"Or in llm.c: -i {train}" + "".join(f" -j {files}" for files in held_out)
    else:
        flags = f"--input_bin {train}" + "".join(f" --input_val_bin {files}" for files in held_out)
        yield f"Or in llm.c's train_llama3.py: {flags} --overfit_single_batch 0"


def _olmo(folder: ShardFolder, splits: Splits) -> Iterator[str]:
    layout, train = folder.layout, splits["train"]
    settings = [f"paths=[{_literal(train / 'shard-*.npy')}]", "expand_glob=True"]
    if layout.has_mask:
        settings.append(f"label_mask_paths=[{_literal(train / 'shard-*.mask')}]")
    if layout.pack:
        settings.append(f"sequence_length={layout.pack}")
    if layout.eos_id is not None:  # OLMo-core finds the documents by it
        pad_id = layout.eos_id if layout.pad_id is None else layout.pad_id
        ids = f"eos_token_id={layout.eos_id}, pad_token_id={pad_id}"
        settings.append(f"tokenizer=TokenizerConfig(vocab_size={layout.vocab_size}, {ids})")
    yield f"Or in OLMo-core's dataset config: {', '.join(settings)}"


def _npy(folder: ShardFolder, _: Splits) -> Iterator[str]:
    yield f"Or a shard with NumPy: numpy.load({_literal(folder.shards('train')[0].file('.npy'))})"


def _mds(folder: ShardFolder, splits: Splits) -> Iterator[str]:
    places = f"local={_literal(splits['train'])}"
    if not folder.location.is_local:
        # A cache keeps the first index that it saw, so each state of the folder gets a new one.
        cache = f"/tmp/streaming-{folder.manifest.checksum[:12]}"
        places = f'remote={_literal(splits["train"])}, local="{cache}"'
    yield f"Or with Streaming: StreamingDataset({places}, batch_size=batch_size)"


def _bridge(folder: ShardFolder, splits: Splits) -> Iterator[str]:
    layout, names = folder.layout, {"train": "train", "validation": "val"}
    settings = [f"packed_sequence_size={layout.pack}"]
    settings += [f"packed_{names[name]}_data_path={_literal(at)}" for name, at in splits.items()]
    if layout.pad_multiple:
        settings.append(f"pad_seq_to_mult={layout.pad_multiple}")
    yield f"Or in Megatron-Bridge: PackedSequenceSpecs({', '.join(settings)})"


def _index(folder: ShardFolder, _: Splits) -> Iterator[str]:
    format = "parquet" if folder.layout.has_mask else "megatron"
    flags = f"--shards {shlex.quote(str(folder.location))} --format {format} --output copy"
    yield f"It holds no tokens, so keep its sources. For another loader: bpe-spark mix {flags}"


_LINES = {
    "index": _index,
    "megatron": _megatron,
    "parquet": _parquet,
    "nanotron": _nanotron,
    "llmc": _llmc,
    "olmo": _olmo,
    "npy": _npy,
    "mds": _mds,
    "megatron-bridge": _bridge,
}


def tell_how_to_read(folder: Location) -> None:
    for line in _lines(Manifest.read(folder), folder):
        log.info(line)


def tell_how_to_read_stages(folder: Location) -> None:
    log.info(f"Read the stages in order, in Python: bpe_spark.ShardReader({_literal(folder)})")


def _lines(manifest: Manifest, folder: Location) -> Iterator[str]:
    match manifest.format:
        case shards.FORMAT:
            written = ShardFolder(folder, shards.read_shard_manifest(folder))
            layout = written.layout
            rows = f", sequence_length={layout.pack}" if layout.pack else ""
            rows += ", boundaries=True" * layout.is_best_fit
            yield f"Read it in Python: bpe_spark.ShardReader({_literal(folder)}{rows})"
            yield from trainer_lines(written)
        case trained.FORMAT:
            yield f"Load it in Python: bpe_spark.Tokenizer.load({_literal(folder)})"
            if folder.is_local and any(file["name"] == JSON_FILE for file in manifest.files):
                yield f"Or with transformers: AutoTokenizer.from_pretrained({_literal(folder)})"
        case table.FORMAT:
            words = f"--words {shlex.quote(str(folder))}"
            yield f"Train on it: bpe-spark train {words} --vocab-size 32k --output tokenizer"
        case _:
            yield f"Open the report in a browser: {folder / PAGE_NAME}"
