"""The command line: it parses flags, calls `bpe_spark.commands`, and prints the results.

Start with `spark_commands.py`. Commands import what they need when they run, so `--help` is fast.

    main                the entry point, signals and exit codes
    spark_commands      count, train, encode, mix, run and evaluate
    tool_commands       inspect, decode, verify, convert and compile, which need no Spark
    tokenize_command    tokenize, with `tokenize_text` for conversations and `--explain`
    flags               makes flags from a command's declared options
    config              reads their defaults from a TOML file
    help_text           groups them in `--help`
    inspect             collects a folder's facts, which `inspect_text` formats
    summaries           the text of a dry run, and the table that `evaluate` prints
    next_steps          says how to read what a command wrote
    terminal            quotes tokens and aligns tables
"""
