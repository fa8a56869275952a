"""Tell which of a mix's sources each document belongs to, from its provenance.

Say that a document has the source `el`, and lies in the folder named `web`. It goes by the first of
these names that has a weight: that of a selection that it matches, `web.el`, `el`, and `web`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bpe_spark.arrays import I64, Array
from bpe_spark.errors import dead_end
from bpe_spark.readers.batch import Batch, to_numpy
from bpe_spark.readers.options import condition_of
from bpe_spark.shards.provenance import FOLDER


@dataclass(frozen=True)
class SourceNames:
    """The names that a mix's options give."""

    weighted: frozenset[str]
    folders: frozenset[str]
    selections: Mapping[str, str]  # the condition of each that has a weight above 0

    @property
    def columns(self) -> set[str]:
        """The provenance columns that decide a document's name."""
        conditions = map(condition_of, self.selections.values())
        return {"source", FOLDER, *(name for sql in conditions for name in sql.fields)}

    def is_whole(self, folder: str | None) -> bool:
        """Whether all of this folder's documents go by its name."""
        return folder in self.weighted and self.weighted <= self.folders

    def of(self, rows: Batch) -> tuple[list[str], I64]:
        """Return the sources' names, and each row's index into them."""
        folders, sources = (rows[name].dictionary_encode() for name in (FOLDER, "source"))
        folder_names, source_names = folders.dictionary.to_pylist(), sources.dictionary.to_pylist()
        pairs = to_numpy(folders.indices).astype(np.int64) * len(source_names)
        pairs, codes = np.unique(pairs + to_numpy(sources.indices), return_inverse=True)
        numbers = (divmod(pair, len(source_names)) for pair in pairs.tolist())
        names = [self.name_of(folder_names[f], source_names[s]) for f, s in numbers]
        for name, condition in reversed(list(self.selections.items())):
            codes[matches(condition, rows)] = len(names)
            names.append(name)
        return names, codes

    def name_of(self, folder: str, source: str) -> str:
        """Name a document that is in no selection. A name that lacks a weight is refused later."""
        if f"{folder}.{source}" in self.weighted:
            return f"{folder}.{source}"
        if source in self.weighted and not (source in self.folders or source in self.selections):
            return source
        if folder in self.weighted:
            return folder
        if any(name.startswith(f"{folder}.") for name in self.weighted):
            return f"{folder}.{source}"
        return folder if self.weighted and folder in self.folders else source


def matches(sql: str, rows: Batch) -> Array:
    """Tell which rows of a provenance table meet a condition."""
    from bpe_spark.readers.filter.condition import MATCHES, UNDECIDED

    condition = condition_of(sql)
    verdicts = condition.verdicts({name: rows[name] for name in condition.fields})
    for row in np.flatnonzero(verdicts == UNDECIDED)[:1].tolist():
        record = {name: rows[name][row : row + 1] for name in condition.fields}
        values = ", ".join(f"{name} is {value[0].as_py()!r}" for name, value in record.items())
        raise dead_end(
            "Cannot evaluate {!r} for a document whose {}: {}. Mend the condition.",
            *(sql, values, condition.cause(record)),
        )
    return np.asarray(verdicts == MATCHES)
