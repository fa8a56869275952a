"""The formats by name. Each is imported when asked for, since some take long to load."""

from importlib import import_module

from bpe_spark.shards.formats.base import Format


def format_named(name: str) -> Format:
    """`name` is one of `options.FORMATS`; its module has a class of that name."""
    found: Format = getattr(import_module(f"{__package__}.{name}"), name.capitalize())()
    return found
