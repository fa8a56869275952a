"""The driver's side of each command, which the command line and the Python API both call.

A command's file reads from top to bottom as its steps: open the inputs, claim the output folder,
give tasks to a `Runner`, and write the manifest. The logic of each step is in its feature's folder.
Start with `encode.py`.

    count, train, encode, mix, evaluate, convert    one command each
    import_tokens   `import`
    build           encode and mix as a recipe says, with `recipe`, `build_plan`, `build_preview`
    append          `encode` into a finished folder
    write_shards    the steps that `encode` and `append` share
    run             count, train and encode in turn
    dry_run         what a command would read and write
    arguments       the options that each command takes
    inputs          opens the sources, tokenizers and destinations that the arguments name
    precompile      compiles kernels before a job needs them
"""
