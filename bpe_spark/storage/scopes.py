"""Decide which store gets each storage option, so that a secret goes only where it was meant.

A scope is a protocol, such as `s3`, or one with a host or bucket, such as `https://a.example`.
A job's options are all put under scopes when it starts. A path that turns up later, as in a
table's log, then gets only the options of a scope that it is in.

>>> options = scoped({"token": "A", "hf.token": "B"}, ["s3://bucket/in", "hf://maker/model"])
>>> options_for("s3a://other/out", options), options_for("gs://bucket/part-0", options)
({'token': 'A'}, {})
>>> options_for("hf://maker/model", options)
{'token': 'B'}
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bpe_spark.errors import refusal

StorageOptions = Mapping[str, Any]

HUB = "hf"
_ALIAS_GROUPS = [("s3", "s3a"), ("gs", "gcs"), ("az", "abfs", "abfss"), ("sftp", "ssh")]
# https also gets the options for http, but not the reverse: that would send secrets in the clear.
_ALIASES = {name: group for group in _ALIAS_GROUPS for name in group} | {"https": ("https", "http")}
# With these protocols each host is a store, whereas one endpoint serves all of S3's buckets.
_BY_HOST = {"http", "https", "ftp", "sftp", "ssh", "smb", "webhdfs"}
_NOT_REMOTE = {"file", "local", "memory"}
_URL = re.compile(r"(?P<protocol>\w[\w+-]+)(:/+(?P<user>[^/?#]*@)?(?P<host>[^/?#]*)|$)")


def scoped(options: StorageOptions | None, paths: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """Group the options by scope. Unscoped ones go to the one remote store among `paths`."""
    if not options:
        return {}
    by_scope, unscoped = _by_scope(options)
    # The last link of a chained URL is the store; the others cache or unpack it.
    urls = (os.fspath(p).rpartition("::")[2] for p in paths if isinstance(p, str | os.PathLike))
    stores = {store: url for url in urls if (store := _remote_store(url, by_scope))}
    if unscoped and len(stores) > 1:
        name = min(unscoped)
        examples = " or ".join(option_example(store, name) for store in stores)
        raise refusal(
            "The paths are on several stores ({}), and {storage_options} does not say which of "
            "them may see {}. Put the store before each name, as in {}.",
            *(", ".join(stores), ", ".join(map(repr, sorted(unscoped))), examples),
        )
    for store, url in stores.items() if unscoped else ():
        by_scope[store] = unscoped | options_for(url, by_scope)
    return by_scope


def options_for(url: str, by_scope: StorageOptions) -> dict[str, Any]:
    """Return the options of the URL's narrowest scope. A wider one's may be for another server."""
    return next((dict(by_scope[scope]) for scope in _scopes(url) if scope in by_scope), {})


def option_example(scope: str, name: str) -> str:
    """Show how to write an option for one store, for an error message."""
    return f'{scope}={{"{name}": …}}' if "://" in scope else f"{scope}.{name}"


def _by_scope(options: StorageOptions) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    import fsspec

    protocols = {*fsspec.available_protocols(), *fsspec.registry}
    by_scope: dict[str, dict[str, Any]] = {}
    unscoped = {}
    for name, value in options.items():
        protocol, dot, rest = name.partition(".")
        if "://" in name or name.lower() in protocols:
            scope = (_scopes(name) or [name])[0]
            if not isinstance(value, Mapping):
                example = option_example(scope, "token")
                raise refusal("In {storage_options}, {} is a store. Write {}.", scope, example)
            by_scope.setdefault(scope, {}).update(value)
        elif dot and protocol.lower() in protocols:
            by_scope.setdefault(protocol.lower(), {})[rest] = value
        else:
            unscoped[name] = value
    return by_scope, unscoped


def _scopes(url: str) -> list[str]:
    """List the scopes that a URL is in, the narrowest first."""
    if not (parts := _URL.match(url)):
        return []
    protocol, host = parts["protocol"].lower(), (parts["host"] or "").lower()
    protocols = [protocol, *_ALIASES.get(protocol, ())]
    return [f"{name}://{host}" for name in protocols if host] + protocols


def _remote_store(url: str, by_scope: StorageOptions) -> str | None:
    """Name the URL's store by a scope, if it is one that may get unscoped options."""
    parts = _URL.match(url)
    if not parts or parts["host"] is None:
        return None
    if (protocol := parts["protocol"].lower()) in (HUB, *_NOT_REMOTE):
        return None
    usual_name = _ALIASES.get(protocol, [protocol])[0]
    if protocol in _BY_HOST or parts["user"]:  # Azure's container@account too
        return f"{usual_name}://{parts['host'].lower()}"
    return next((scope for scope in _scopes(url) if scope in by_scope), usual_name)
