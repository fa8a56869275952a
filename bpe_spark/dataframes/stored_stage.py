"""The base class of our `pyspark.ml` stages, which makes their params and saves and loads them.

A stage is stored as Spark's usual line of JSON in `metadata/`, with one more key for our version
and the stage's state. Spark writes and reads it, so a path means what it does for any other stage.
"""

import os
import re
from collections.abc import Callable
from functools import partialmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pyspark
from pyspark.ml.param import Params, TypeConverters
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)

from bpe_spark.errors import as_keyword, refusal, too_new
from bpe_spark.options import Option
from bpe_spark.spark import private

VERSION = 1
_KEY = "bpeSpark"

# By whether an option repeats, and its type.
_CONVERTERS: dict[tuple[bool, type], Callable[[Any], Any]] = {
    (False, int): TypeConverters.toInt,
    (False, float): TypeConverters.toFloat,
    (False, bool): TypeConverters.toBoolean,
    (True, str): TypeConverters.toListString,
    (True, int): TypeConverters.toInt,  # a model has one vocabulary size
    (False, dict): dict,
    (False, os.PathLike): str,
}


def as_param(name: str, value: str = "") -> str:
    """Spell an option as a param, in camel case."""
    return as_keyword(re.sub("_(.)", lambda match: match[1].upper(), name), value)


def _param(declared: Option) -> Any:
    """Make the param for an option. It also accepts and saves None, which means "not given"."""
    convert: Callable[[Any], Any] = _CONVERTERS.get(
        (declared.repeats, declared.kind), TypeConverters.toString
    )
    name, doc = as_param(declared.name), declared.help
    return private.new_param(name, doc, lambda value: None if value is None else convert(value))


class StoredStage(Params, MLWritable, MLReadable[Any]):
    """A stage with a param, a getter and a setter for each of its subclass's `options`."""

    options: ClassVar[dict[str, Option]] = {}

    def __init__(self, **params: Any) -> None:
        super().__init__()
        defaults = {as_param(n): o.default for n, o in self.options.items()}
        private.set_params(
            self, {n: None if v == () else v for n, v in defaults.items()}, as_defaults=True
        )
        self.setParams(**params)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for declared in vars(cls).get("options", {}).values():
            name = as_param(declared.name)
            title = name[0].upper() + name[1:]
            setattr(cls, name, _param(declared))
            setattr(cls, f"get{title}", partialmethod(Params.getOrDefault, name))
            setattr(cls, f"set{title}", partialmethod(cls._set_one, name))

    if TYPE_CHECKING:

        def __getattr__(self, accessor: str) -> Any: ...

    def setParams(self, **params: Any) -> Self:
        """Set params by name. None resets a param to its default."""
        for name, value in params.items():
            if not self.hasParam(name):
                raise TypeError(f"{type(self).__name__} has no param {name!r}")
            if value is None:
                self.clear(self.getParam(name))
            else:
                private.set_params(self, {name: value})
        return self

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    def _set_one(self, name: str, value: Any) -> Self:
        return self.setParams(**{name: value})

    def _state(self) -> dict[str, Any]:
        """Return the JSON to store besides the params."""
        return {}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls()


def _stored_name(stage: type[StoredStage]) -> str:
    """Return the class path that a Pipeline imports. Ours use the public name, which is stable."""
    is_ours = stage.__module__.startswith("bpe_spark.")
    return f"{'bpe_spark' if is_ours else stage.__module__}.{stage.__name__}"


def _spark_of(saver: MLWriter | MLReader[Any]) -> Any:
    return saver.sc if pyspark.__version__.startswith("3.") else saver.sparkSession


class _Writer(MLWriter):
    def __init__(self, stage: StoredStage) -> None:
        super().__init__()
        self._stage = stage

    def saveImpl(self, path: str) -> None:
        stage = self._stage
        extra = {"class": _stored_name(type(stage)), _KEY: {"version": VERSION, **stage._state()}}
        DefaultParamsWriter.saveMetadata(stage, path, _spark_of(self), extra)


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[StoredStage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> StoredStage:
        try:
            return self._restore(path, DefaultParamsReader.loadMetadata(path, _spark_of(self)))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
            raise refusal(
                "The stage saved in {} is damaged: {}. Save it again.", path, cause
            ) from error

    def _restore(self, path: str, metadata: dict[str, Any]) -> StoredStage:
        if metadata["class"] != _stored_name(self._kind):
            raise refusal(
                "{} holds a {}, not a {}. Load it with that class.",
                *(path, metadata["class"], self._kind.__name__),
            )
        if (version := metadata[_KEY]["version"]) > VERSION:
            raise too_new(f"The stage saved in {path}", version, VERSION)
        stage = self._kind._from_state(metadata[_KEY])
        DefaultParamsReader.getAndSetParams(private.with_uid(stage, metadata["uid"]), metadata)
        return stage
