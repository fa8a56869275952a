from bpe_spark.tokenizer.io.hugging_face.settings import (
    settings_with_tokens as settings_with_tokens,
)
