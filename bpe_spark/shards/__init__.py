"""Token shards: how they are encoded, written, read back and checked.

To follow `encode`, start at `commands/write_shards.py`. To follow reading, start at `reader`.

    options, encode_setup, separators   turn the user's options into a `layout`
    encoding, framing, loss_mask        turn an input split into `batches` of tokens, in a task
    estimate                            samples the input, to plan the job or for a dry run
    shuffle, packing                    order the documents, and pack them into rows
    writing/                            writes batches into staged shards
    formats/                            has each trainer's file format, and says how to add one
    provenance                          stores where each document came from
    checks, publish, append, summary    finish a folder, or add to a finished one
    manifest, folder, shard, opened     describe and open what is stored
    reader, sampler, decode, verify     read a folder, for training or for a person
    keys, holdout                       compare stored documents, for `dedup` and `mixing`
"""
