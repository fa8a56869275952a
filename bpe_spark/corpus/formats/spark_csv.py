r"""The CSV that Spark writes. Inside quotes it has \" and \\, and outside them \ is itself.

Python's `csv` and Arrow take an escape character everywhere, so lines are respelled for them.
"""

import re

_QUOTED = re.compile(r'"((?:[^"\\]++|\\.?)*+)("|\Z)', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')


class SparkQuoting:
    """Follows a file's lines. `first_escape` is the first that RFC 4180 would read otherwise."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self.is_open = False
        self.is_possible = True  # whether Spark could have written the lines so far
        self.first_escape = 0

    def respell(self, line: str, number: int) -> str:
        """As RFC 4180 has it."""
        if not self.is_open and '"' not in line:
            return line
        reopening = '"' * self.is_open
        return _QUOTED.sub(lambda cell: self._cell(cell, number), reopening + line)[
            len(reopening) :
        ]

    def _cell(self, cell: re.Match[str], number: int) -> str:
        line, (start, end) = cell.string, cell.span()
        self.is_open = not cell[2]
        neighbours = line[start - 1 : start] + line[end : end + 1]
        if neighbours.strip(self._delimiter + "\r\n"):
            self.is_possible = False
        if "\\" not in cell[1]:
            return cell[0]
        if "\\" in _ESCAPE.sub("", cell[1]):
            self.is_possible = False
        self.first_escape = self.first_escape or number
        return '"' + _ESCAPE.sub(lambda escape: escape[1].replace('"', '""'), cell[1]) + cell[2]
