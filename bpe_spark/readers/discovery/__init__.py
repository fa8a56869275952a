"""Find the files that the inputs stand for, and plan which task reads which.

One rule decides what is read from a folder, a glob or an archive:

1. If the folder has an index of its live files, as a Delta table has, the index decides.
2. A short list of names is never data: markers, metadata, READMEs, logs and backups. Such a file
   is left unread, but refused if it turns out to hold records.
3. The rest must be one dataset: one kind of file, no file in two forms, and one split. Otherwise
   the input is refused, with the `include` that reads each group of files.

Start at `files.list_files`. Step 1 is `indexes.py`, and step 2 is `non_data.py`. In step 3,
`kinds.py` and `subsets.py` group the files, and `choices.py` refuses. `plan.py` then cuts the
files into input splits.
"""
