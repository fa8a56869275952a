from bpe_spark.tokenizer.exports import LLAMA_SPLITS as LLAMA_SPLITS
from bpe_spark.tokenizer.exports import llama_pre_tokenizer as llama_pre_tokenizer
