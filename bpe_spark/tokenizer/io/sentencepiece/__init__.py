"""Read and write the `.model` file of the `sentencepiece` library.

`reading.py` parses one and decides whether our kernel can run it. `writing.py` exports a trained
model, or edits a file that was read. `proto.py` is the Protocol Buffers encoding under both.
"""
