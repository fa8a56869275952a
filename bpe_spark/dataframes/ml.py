"""Train and encode as stages of a `pyspark.ml` Pipeline."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from pyspark.errors import AnalysisException
from pyspark.ml import Estimator, Model
from pyspark.sql import Column, DataFrame, functions

from bpe_spark.commands.arguments import TrainArguments
from bpe_spark.commands.train import train_command
from bpe_spark.dataframes.column import ColumnOptions, token_ids
from bpe_spark.dataframes.stored_stage import StoredStage, as_param
from bpe_spark.errors import BpeSparkError, as_keyword
from bpe_spark.options import Options, option
from bpe_spark.spark.private import copy_params
from bpe_spark.spark.runner import Runner
from bpe_spark.spark.runners import runner_of
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.storage.commit import remove_files
from bpe_spark.tokenizer.options import SetupOptions
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.trainers.options import TrainOptions

_PREFIX = "bpe-spark-fit-"


class _TransformOptions(ColumnOptions):
    input_col: str = option("text", "The string or binary column to read.")
    output_col: str = option("input_ids", "The array<int> column to add.")


class _FitOptions(Options):
    train_options: dict = option(None, "Further keyword arguments of bpe_spark.train.")  # type: ignore[type-arg]
    work_dir: os.PathLike = option(None, "A folder that the driver and executors can all write.")  # type: ignore[type-arg]


# The training options that are params. Weights and parity are left out because a column is one
# source, and the setup options because a `TokenizerModel` stores no config.
_TRAINING = {
    name: declared
    for name, declared in TrainOptions.declared.items()
    if declared.recorded
    and not name.startswith(("weights", "temperature", "parity_", "global_"))
    and name not in SetupOptions.declared
}


class _Encoding(StoredStage):
    """The base of both stages, with the params that an estimator passes to its model."""

    options = _TransformOptions.declared

    def _text(self, frame: DataFrame) -> Column:
        """Check the input and output columns' names, and return the input column."""
        name, output = self.getInputCol(), self.getOutputCol()
        if output.lower() in map(str.lower, frame.columns):  # Spark would replace it
            raise BpeSparkError(
                f"The DataFrame already has a column {output!r}. Drop it, or set another outputCol."
            )
        text = functions.col(f"`{name.replace('`', '``')}`" if name in frame.columns else name)
        try:
            kind = frame.select(text).schema[0].dataType
        except AnalysisException:
            raise BpeSparkError(
                f"The DataFrame has no single column {name!r}; it has {', '.join(frame.columns)}. "
                "Name the right one with inputCol."
            ) from None
        if kind.typeName() not in ("string", "binary"):
            raise BpeSparkError(
                f"inputCol {name!r} holds {kind.simpleString()}, not text. Cast it to string."
            )
        return text


class TokenizerModel(_Encoding, Model):
    """A stage that adds a column of token IDs. `tokenizer` is a Tokenizer, a path or a Hub name."""

    def __init__(self, tokenizer: Tokenizer | PathLike, **params: Any) -> None:
        super().__init__(**params)
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = Tokenizer.load(tokenizer)
        self._tokenizer = tokenizer

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def _transform(self, dataset: DataFrame) -> DataFrame:
        text = self._text(dataset)
        with _naming_params():
            ids = token_ids(
                text,
                self.tokenizer,
                allow_special=self.getAllowSpecial(),
                on_error=self.getOnError(),
            )
        return dataset.withColumn(self.getOutputCol(), ids)

    def _state(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer.serialize().decode(), "sha256": self.tokenizer.sha256}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        tokenizer = Tokenizer.deserialize(state["tokenizer"].encode())
        if tokenizer.sha256 != state["sha256"]:
            raise ValueError("its tokenizer does not match its checksum")
        return cls(tokenizer)


class TokenizerEstimator(_Encoding, Estimator[TokenizerModel]):
    """A stage that trains a tokenizer on a text column.

    The params are the keywords of `bpe_spark.train`, in camel case. `storageOptions`, for `workDir`
    and `extend`, may hold secrets, so it is not a param and is never shown or saved.
    """

    options = _Encoding.options | _TRAINING | _FitOptions.declared

    def __init__(self, *, storageOptions: StorageOptions | None = None, **params: Any) -> None:
        super().__init__(**params)
        self.storageOptions = storageOptions

    def _fit(self, dataset: DataFrame) -> TokenizerModel:
        texts = dataset.select(self._text(dataset).alias("text")).dropna()
        given = {name: self.getOrDefault(as_param(name)) for name in (*_TRAINING, "on_error")}
        given |= {"storage_options": self.storageOptions, **(self.getTrainOptions() or {})}
        with _naming_params():  # this scopes the storage options by all paths, before any is used
            arguments = TrainArguments(input=(texts,), output=self.getWorkDir() or ".", **given)
        with (
            runner_of(dataset.sparkSession) as runner,
            self._work_folder(runner, arguments.folder) as folder,
            _naming_params(),
        ):
            train_command(runner, arguments.only(TrainArguments, output=folder.url))
            model = TokenizerModel(Tokenizer.load(folder))
        copy_params(self, model)
        return model

    @contextmanager
    def _work_folder(self, runner: Runner, work_dir: Location) -> Iterator[Location]:
        """Make a folder for one fit, and remove it afterwards, since a fit cannot resume."""
        if self.getWorkDir() is None:
            if not runner.is_local:
                raise BpeSparkError(
                    "On a cluster, fit needs a folder that the driver and all executors can write. "
                    "Set workDir to one, on a shared file system or an object store."
                )
            with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as path:
                yield Location.of(path)
            return
        folder = work_dir / (_PREFIX + uuid.uuid4().hex)
        try:
            yield folder
        finally:
            with suppress(BpeSparkError):  # a failure here must not hide the fit's error
                remove_files(folder, folder.files())
            folder.remove_empty_folders()


@contextmanager
def _naming_params() -> Iterator[None]:
    """Reword errors so that they name the stage's params instead of keywords."""

    def naming(name: str, value: str) -> str:
        name = {"text_field": "input_col", "output": "work_dir"}.get(name, name)
        return (as_param if name in TokenizerEstimator.options else as_keyword)(name, value)

    try:
        yield
    except BpeSparkError as error:
        error.args = (error.message.render(naming),)
        raise
