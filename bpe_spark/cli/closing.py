"""A command's last lines: how to read what it wrote."""

import json
import shlex
from collections.abc import Iterator

from bpe_spark.evaluation.folder import PAGE_NAME
from bpe_spark.progress import log
from bpe_spark.shards import folder as shards
from bpe_spark.storage import Location
from bpe_spark.storage.manifest import Manifest
from bpe_spark.tokenizer.files.origin import JSON_FILE
from bpe_spark.training import folder as trained
from bpe_spark.words import table


def tell_how_to_read(manifest: Manifest, folder: Location) -> None:
    for line in _lines(manifest, folder):
        log.info(line)


def _lines(manifest: Manifest, folder: Location) -> Iterator[str]:
    match manifest["format"]:
        case shards.FORMAT:
            pack = manifest["layout"]["pack"]
            length = f", sequence_length={pack}" if pack else ""
            yield f"Read it in Python: bpe_spark.ShardReader({_in_python(folder)}{length})"
            if manifest["splits"]["train"]["documents"]:
                yield _for_its_trainer(manifest, folder)
        case trained.FORMAT:
            yield f"Load it in Python: bpe_spark.Tokenizer.load({_in_python(folder)})"
            if folder.is_local and any(file["name"] == JSON_FILE for file in manifest["files"]):
                yield f"Or with transformers: AutoTokenizer.from_pretrained({_in_python(folder)})"
        case table.FORMAT:
            words = f"--words {shlex.quote(str(folder))}"
            yield f"Train on it: bpe-spark train {words} --vocab-size 32k --output tokenizer"
        case _:
            yield f"Open the report in a browser: {folder / PAGE_NAME}"


def _for_its_trainer(manifest: Manifest, root: Location) -> str:
    """The training split, as the format's own loader takes it."""
    folder, layout = root / "train" if len(manifest["splits"]) > 1 else root, manifest["layout"]
    names = [shard["name"] for shard in manifest["shards"] if shard["split"] == "train"]
    first, last = (name.rpartition("-")[2] for name in (names[0], names[-1]))
    numbers = first if first == last else f"{{{first}..{last}}}"
    place, each = _in_python(folder), _in_python(folder / "shard-*.npy")
    masks = f", label_mask_paths=[{_in_python(folder / 'shard-*.mask')}]"
    masks = masks if layout.get("has_mask") else ""
    kind = "local" if root.is_local else "remote"
    return {
        "megatron": f"Or in Megatron-LM: --data-path {shlex.quote(str(folder))}/shard-{numbers}",
        "parquet": f"Or with pyarrow: pyarrow.parquet.read_table({place})",
        "nanotron": f"Or in nanotron's config: dataset_folder: {place}",
        "llmc": f"Or in llm.c: -i {shlex.quote(str(folder / 'shard-*.bin'))}",
        "olmo": f"Or in OLMo-core's dataset config: paths=[{each}]{masks}, expand_glob=True",
        "npy": f"Or a shard with NumPy: numpy.load({_in_python(root / f'{names[0]}.npy')})",
        "mds": f"Or with Streaming: StreamingDataset({kind}={place})",
        "megatron-bridge": f"Or in Megatron-Bridge: packed_train_data_path={place}",
    }[layout["format"]]


def _in_python(place: Location) -> str:
    return json.dumps(str(place), ensure_ascii=False)
