"""Write shards for the tests into the folder given. It runs in bpe-spark's own environment."""

import json
import sys
from pathlib import Path

import tokenizers

from bpe_spark.spark.classic import ClassicRunner
from bpe_spark.spark.options import SparkOptions
from bpe_spark.stages.encode import encode_source
from bpe_spark.storage.destination import Destination

sys.path.insert(0, str(Path(__file__).parents[1]))

from bpe_spark.corpus.options import ReadOptions
from bpe_spark.corpus.source import Source
from bpe_spark.shards.options import EncodeOptions
from bpe_spark.storage import Location
from tests.shards.building import EOS, make_texts, make_tokenizer, write_jsonl


def main(root):
    texts = [text.replace(EOS, "end") for text in make_texts(300)]
    source = Source([Location.of(write_jsonl(root / 'a,"b.jsonl', texts))], ReadOptions())
    with ClassicRunner.launch(SparkOptions(master="local[2]")) as runner:
        for dtype, vocab_size in [("uint16", 65_536), ("uint32", 65_700)]:
            tokenizer, shard_documents = make_tokenizer(vocab_size), {}
            for form in ("megatron", "nanotron", "olmo", "parquet", "mds"):
                output = Location.of(root / dtype / form)
                options = EncodeOptions(format=form, shard_tokens=2000)
                manifest = encode_source(runner, source, tokenizer, Destination(output), options)
                shard_documents[form] = [shard["documents"] for shard in manifest["shards"]]
            for form in ("nanotron", "olmo", "mds"):
                options = EncodeOptions(format=form, shard_tokens=2000, pack=16, packing="best-fit")
                output = Destination(Location.of(root / dtype / f"{form}-rows"))
                encode_source(runner, source, tokenizer, output, options)
            # As if `mds` were overwritten.
            options = EncodeOptions(format="mds", shard_tokens=2000, shuffle=True)
            output = Destination(Location.of(root / dtype / "mds-shuffled"))
            encode_source(runner, source, tokenizer, output, options)
            judge = tokenizers.Tokenizer.from_str(tokenizer.tokenizer_json().decode())
            eos = judge.token_to_id(EOS)
            expected = {
                "texts": texts,
                "documents": [[*judge.encode(text).ids, eos] for text in texts],
                "eos": eos,
                "shard_documents": shard_documents,
            }
            (root / dtype / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
