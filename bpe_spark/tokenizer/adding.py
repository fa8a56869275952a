from bpe_spark.tokenizer.editing import token_changes as token_changes
from bpe_spark.tokenizer.editing import with_tokens as with_tokens
