"""Read and write files on any store, and manage the folders that commands write.

Start with `location.py` for a file, and with `output.py` for an output folder.

    location      a path on any fsspec store, with retries and atomic writes
    retries       retries a request, and waits out a rate limit
    hub           pins a dataset on the Hugging Face Hub to a commit
    hub_client    makes the requests for such a dataset
    local         syncs local files to disk
    remote        reads ahead in remote files, and copies Azure blobs
    scopes        decides which store gets each storage option
    options       the flags for storage and for the output folder
    pickling      pickles locations and the records that hold them quickly
    walk, globs   find the files below a folder or a glob
    row_groups    fetches and reads Parquet row groups, and checks that no rows are missing

    output        claims, resumes and finishes an output folder
    destination   where a command writes, and the record of an unfinished run
    lock          lets one run at a time write a folder
    identity      the options and fingerprints that make two runs the same
    inputs        the list of files that a run read
    markers       record finished tasks, so that a rerun skips them
    manifest      marks a folder as finished, and holds its checksums
    commit        moves finished files into place
    migrations    upgrades the JSON that older releases stored
"""

from bpe_spark.storage.location import Location, PathLike
from bpe_spark.storage.scopes import StorageOptions

__all__ = ["Location", "PathLike", "StorageOptions"]
