"""List and plan the files of a simulated object store, and print what each step cost as JSON.

python -m benchmarks.simulated_listing 10000000
"""

import gc
import json
import pickle
import resource
import sys
import time
from datetime import UTC, datetime
from typing import Any

import fsspec

from bpe_spark.readers.options import ReadOptions
from bpe_spark.readers.source import Source
from bpe_spark.storage import Location

_ROOT = "bucket/corpus"
_FOLDER_FILES, _FILE_BYTES = 10_000, 1_000_000


class SimulatedStore(fsspec.AbstractFileSystem):
    """Lists files with the details that s3fs gives, but with no request and no XML to parse."""

    protocol = "oss"  # an object store whose own client is not installed
    folders = 0

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if path != _ROOT:
            raise FileNotFoundError(path)
        return {"name": path, "type": "directory", "size": 0}

    def ls(self, path: str, *_: Any, **__: Any) -> list[dict[str, Any]]:
        if path == _ROOT:
            names = (f"{_ROOT}/{number:04}" for number in range(self.folders))
            return [{"name": name, "type": "directory", "size": 0} for name in names]
        first = int(path.rpartition("/")[2]) * _FOLDER_FILES
        return [
            {
                "Key": (name := f"{path}/part-{number:08}.jsonl.zst"),
                "LastModified": datetime.fromtimestamp(number, UTC),
                "ETag": f'"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"',
                "Size": (size := _FILE_BYTES + number % 1000),
                "StorageClass": "STANDARD",
                "type": "file",
                "size": size,
                "name": name,
            }
            for number in range(first, first + _FOLDER_FILES)
        ]

    def find(self, path: str, **_: Any) -> dict[str, dict[str, Any]]:
        folders = [entry["name"] for entry in self.ls(path)] if path == _ROOT else [path]
        return {file["name"]: file for folder in folders for file in self.ls(folder)}


def main(files: int) -> None:
    SimulatedStore.folders = files // _FOLDER_FILES
    fsspec.register_implementation(SimulatedStore.protocol, SimulatedStore, clobber=True)
    gc.set_threshold(100_000)  # as the command line does
    clock = [time.process_time()]
    source = Source([Location.of(f"{SimulatedStore.protocol}://{_ROOT}")], ReadOptions())
    clock.append(time.process_time())
    fingerprint, _ = source.fingerprint, source.inputs.stored
    clock.append(time.process_time())
    splits = source.plan().splits
    clock.append(time.process_time())
    task_bytes = sum(len(pickle.dumps(splits[n : n + 8])) for n in range(0, len(splits), 8))
    clock.append(time.process_time())
    steps = ("list", "record", "plan", "pickle")
    facts = {step: clock[n + 1] - clock[n] for n, step in enumerate(steps)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    found = {"files": len(source.files), "fingerprint": fingerprint, "task_bytes": task_bytes}
    print(json.dumps({"cpu": facts, "peak_bytes": peak, **found}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
