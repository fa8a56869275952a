"""Check that the types of a table's or a DataFrame's columns suit a template and a condition."""

from collections.abc import Mapping

import pyarrow as pa

from bpe_spark.errors import Message, named
from bpe_spark.readers.filter.columns import holds_text
from bpe_spark.readers.options import ReadOptions


def type_problem(options: ReadOptions, types: Mapping[str, pa.DataType]) -> Message | None:
    """Return why columns of these types cannot serve the template or the condition, or None."""
    for name in types.keys() & options.template.fields:
        kind = types[name]
        if not _can_give_text(kind, options):
            wanted = "messages" if options.messages_field else "strings"
            cause = f"the field {name!r} holds {kind}, not {wanted}"
            return Message("{}. Choose another with {}", cause, named(options.text_option))
    if options.where and (cause := options.condition.type_error(types)):
        shown = ", ".join(
            f"{name} is {'string' if holds_text(types[name]) else types[name]}"
            for name in options.condition.fields
            if types.get(name, pa.null()) != pa.null()
        )
        return Message("{where} does not fit its fields: {} ({}). Mend it, or cast", shown, cause)
    return None


def _can_give_text(kind: pa.DataType, options: ReadOptions) -> bool:
    """Return whether a column of this type can give a document its text or its messages."""
    if options.messages_field:
        return holds_text(kind) or not (pa.types.is_primitive(kind) or pa.types.is_struct(kind))
    if options.text_template or options.conversations:
        return not pa.types.is_nested(kind)
    return holds_text(kind)
