"""A text template, such as `<file_sep>{path}\\n{content}`. It names fields, and runs no code."""

import re
from collections.abc import Iterable
from string import Formatter
from typing import NamedTuple, Self

_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\r": "\r", "\\\\": "\\"}
_WANTED = r"text with fields in braces, such as '{title}\n{body}', and {{ or }} for a brace itself"


class Template(NamedTuple):
    """Its own text, the *markup*, stands before each field and after the last."""

    markup: tuple[str, ...]
    fields: tuple[str, ...]

    @classmethod
    def parse(cls, template: str, needs_field: bool = True) -> Self:
        try:
            parts = list(Formatter().parse(template))
        except ValueError:
            raise ValueError(_WANTED) from None
        markup, fields = [""], []
        for text, name, format_spec, conversion in parts:
            if name == "" or format_spec or conversion:
                raise ValueError(_WANTED)
            markup[-1] += re.sub(r"\\[ntr\\]", lambda escape: _ESCAPES[escape[0]], text)
            if name:
                fields.append(name)
                markup.append("")
        if needs_field and not fields:
            raise ValueError(_WANTED)
        return cls(tuple(markup), tuple(fields))

    def spelled(self, tokens: Iterable[str]) -> list[str]:
        """Those that stand in its markup."""
        return [token for token in tokens if any(token in own for own in self.markup)]


def a_template(template: str) -> str:
    Template.parse(template)
    return template
