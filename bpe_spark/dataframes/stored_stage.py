"""What our `pyspark.ml` stages share: accessors for their params, and a stored form.

A stage is stored as Spark's usual line of JSON in `metadata/`, with one more key for our version
and the stage's state. Spark writes and reads it, so a path means what it does for any other stage.
"""

from collections.abc import Callable
from functools import partialmethod
from typing import TYPE_CHECKING, Any, Self

from pyspark.ml.param import Param, Params
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)

from bpe_spark.errors import BpeSparkError, printable

VERSION = 1
_KEY = "bpeSpark"


def param(name: str, doc: str, convert: Callable[[Any], Any]) -> Param[Any]:
    """A param that takes None too, for "not given", and can be saved with it."""
    return Param(
        Params._dummy(), name, doc, lambda value: None if value is None else convert(value)
    )


class StoredStage(Params, MLWritable, MLReadable[Any]):
    """Each param `x` of a subclass gets the `getX` and `setX` that users of Spark expect."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in cls.own_params():
            title = name[0].upper() + name[1:]
            setattr(cls, f"get{title}", partialmethod(Params.getOrDefault, name))
            setattr(cls, f"set{title}", partialmethod(cls._set_one, name))

    if TYPE_CHECKING:

        def __getattr__(self, accessor: str) -> Any: ...

    @classmethod
    def own_params(cls) -> list[str]:
        return [name for name, value in vars(cls).items() if isinstance(value, Param)]

    def setParams(self, **params: Any) -> Self:
        """None puts a param back to its default."""
        for name, value in params.items():
            if not self.hasParam(name):
                raise TypeError(f"{type(self).__name__} has no param {name!r}")
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    def _set_one(self, name: str, value: Any) -> Self:
        return self.setParams(**{name: value})

    def _state(self) -> dict[str, Any]:
        """What there is to store besides the params, as JSON."""
        return {}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls()


def _stored_name(stage: type[StoredStage]) -> str:
    """A Pipeline imports this. For our own classes it is the public name, which will not move."""
    is_ours = stage.__module__.startswith("bpe_spark.")
    return f"{'bpe_spark' if is_ours else stage.__module__}.{stage.__name__}"


class _Writer(MLWriter):
    def __init__(self, stage: StoredStage) -> None:
        super().__init__()
        self._stage = stage

    def saveImpl(self, path: str) -> None:
        stage = self._stage
        extra = {"class": _stored_name(type(stage)), _KEY: {"version": VERSION, **stage._state()}}
        DefaultParamsWriter.saveMetadata(stage, path, self.sparkSession, extra)


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[StoredStage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> StoredStage:
        try:
            return self._restore(path, DefaultParamsReader.loadMetadata(path, self.sparkSession))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
            raise BpeSparkError(
                printable(f"The stage saved in {path} is damaged: {cause}. Save or copy it again.")
            ) from error

    def _restore(self, path: str, metadata: dict[str, Any]) -> StoredStage:
        if metadata["class"] != _stored_name(self._kind):
            raise BpeSparkError(
                printable(
                    f"{path} holds a {metadata['class']}, not a {self._kind.__name__}. "
                    "Load it with that class."
                )
            )
        if (version := metadata[_KEY]["version"]) > VERSION:
            raise BpeSparkError(
                f"The stage saved in {path} has version {version}, and this release reads up to "
                f"{VERSION}. Upgrade bpe-spark."
            )
        stage = self._kind._from_state(metadata[_KEY])
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage
