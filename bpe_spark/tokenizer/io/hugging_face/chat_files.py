from bpe_spark.tokenizer.io.hugging_face.model_setup import ChatFiles as ChatFiles
