"""Read and write tokenizer.json and the other files of `tokenizers` and `transformers`.

`reading.py` and `writing.py` deal with what decides a text's IDs, and leave Llama 2's kind of BPE
to `space_bpe.py`. The rest is what a model needs around those IDs: `settings.py` carries a source's
config over to an export, `model_setup.py` handles chat templates and the tokens that a user chose,
and `post_processor.py` the tokens around each text.
"""
