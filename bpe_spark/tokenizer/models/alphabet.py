from bpe_spark.tokenizer.models.byte_bpe import BYTE_ORDER as BYTE_ORDER
from bpe_spark.tokenizer.models.byte_bpe import spell as spell
from bpe_spark.tokenizer.models.byte_bpe import unspell as unspell
