"""Training and encoding as stages of a `pyspark.ml` Pipeline."""

import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from pyspark.errors import AnalysisException
from pyspark.ml import Estimator, Model
from pyspark.ml.param import TypeConverters as To
from pyspark.sql import Column, DataFrame, functions

from bpe_spark.dataframes.column import require_arrow_functions, token_ids
from bpe_spark.dataframes.stored_stage import StoredStage, param
from bpe_spark.errors import BpeSparkError
from bpe_spark.spark.classic import Cluster
from bpe_spark.stages.run import Stages
from bpe_spark.storage import Location, PathLike, StorageOptions
from bpe_spark.tokenizer.models.kinds import KINDS
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.training.options import TrainOptions

_PREFIX = "bpe-spark-fit-"
_STAGED_FILE = re.compile(r"^.*/dataframe/rows-0*(\d+)\.parquet")


class _Encoding(StoredStage):
    """The params that an estimator hands on to its model."""

    inputCol = param("inputCol", "the string or binary column to read", To.toString)
    outputCol = param("outputCol", "the array<int> column to add", To.toString)
    allowSpecial = param("allowSpecial", "whether text may spell a special token", To.toBoolean)
    onError = param("onError", "for invalid UTF-8: stop, or skip the row", To.toString)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(inputCol="text", outputCol="input_ids", allowSpecial=False, onError="stop")

    def _text(self, frame: DataFrame) -> Column:
        """The input column, once both columns' names are known to be right."""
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
    """Adds a column of token IDs. `tokenizer` is a Tokenizer, a path or a Hub name."""

    def __init__(self, tokenizer: Tokenizer | PathLike, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = Tokenizer.load(tokenizer)
        self._tokenizer = tokenizer

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def _transform(self, dataset: DataFrame) -> DataFrame:
        text = self._text(dataset)
        with _naming_params(self):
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
    """Trains a tokenizer on a text column. The params are `bpe_spark.train`'s, in camel case.

    `storageOptions`, for `workDir` and `extend`, may hold secrets. So it is no param: it is never
    shown or saved.
    """

    vocabSize = param("vocabSize", "how many tokens, special ones included", To.toInt)
    model = param("model", f"one of {', '.join(KINDS)}", To.toString)
    pattern = param("pattern", "what cuts text into words: a name or a regex", To.toString)
    normalize = param("normalize", "the normalizers to apply, in order", To.toListString)
    digits = param("digits", "how numbers are cut", To.toString)
    specialTokens = param("specialTokens", "the special tokens", To.toListString)
    reservedTokens = param("reservedTokens", "how many spare special tokens to add", To.toInt)
    initialAlphabet = param("initialAlphabet", "characters that must be tokens", To.toString)
    minFrequency = param("minFrequency", "the lowest count of a pair to merge", To.toInt)
    minWordCount = param("minWordCount", "the lowest count of a word to train on", To.toInt)
    maxTokenLength = param("maxTokenLength", "the most bytes in a token", To.toInt)
    byteFallback = param("byteFallback", "whether unknown characters become bytes", To.toBoolean)
    characterCoverage = param("characterCoverage", "the share of text in the alphabet", To.toFloat)
    extend = param("extend", "the path or Hub name of a tokenizer to add tokens to", To.toString)
    trainOptions = param("trainOptions", "further keyword arguments of bpe_spark.train", dict)
    workDir = param("workDir", "a folder that the driver and executors can all write", str)

    def __init__(self, *, storageOptions: StorageOptions | None = None, **params: Any) -> None:
        super().__init__()
        self.storageOptions = storageOptions
        self._setDefault(workDir=None, trainOptions=None)
        self._setDefault(**{n: getattr(TrainOptions, o, None) for n, o in _TRAINING.items()})
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> TokenizerModel:
        require_arrow_functions()  # now, and not when the model is first used
        texts = dataset.select(self._text(dataset).alias("text")).dropna()
        if not hasattr(dataset.sparkSession, "sparkContext"):
            raise BpeSparkError("Training needs a classic SparkSession, not Spark Connect.")
        cluster = Cluster(lambda: dataset.sparkSession.sparkContext)
        options = {option: self.getOrDefault(name) for name, option in _TRAINING.items()}
        with self._work_folder(cluster) as folder, _naming_params(self):
            Stages(cluster, storage_options=self.storageOptions).train(
                texts,
                None,
                folder.url,
                on_error=self.getOnError(),
                **{name: value for name, value in options.items() if value is not None},
                **(self.getTrainOptions() or {}),
            )
            model = TokenizerModel(Tokenizer.load(folder))
        self._copyValues(model)
        return model

    @contextmanager
    def _work_folder(self, cluster: Cluster) -> Iterator[Location]:
        """A folder for this fit alone. A fit on a DataFrame cannot resume, so nothing is kept."""
        if self.getWorkDir() is None:
            if not cluster.is_local:
                raise BpeSparkError(
                    "On a cluster, fit needs a folder that the driver and all executors can write. "
                    "Set workDir to one, on a shared file system or an object store."
                )
            with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as path:
                yield Location.of(path)
            return
        folder = Location.of(self.getWorkDir(), self.storageOptions) / (_PREFIX + uuid.uuid4().hex)
        try:
            yield folder
        finally:
            with suppress(BpeSparkError):  # a failure here must not hide the fit's own
                for name in folder.files():
                    (folder / name).remove()
            folder.remove_empty_folders()


_TRAINING = {
    name: re.sub("[A-Z]", r"_\g<0>", name).lower()
    for name in TokenizerEstimator.own_params()
    if name not in ("trainOptions", "workDir")
}


@contextmanager
def _naming_params(stage: StoredStage) -> Iterator[None]:
    """The stages' messages name flags and work files. This reader has params and a DataFrame."""

    def rename(flag: re.Match[str]) -> str:
        name = re.sub(r"[-_](\w)", lambda letter: letter[1].upper(), flag[0].removeprefix("--"))
        name = "inputCol" if name == "textField" else name
        return next(filter(stage.hasParam, (name, f"{name}s")), flag[0])

    try:
        yield
    except BpeSparkError as error:
        message = _STAGED_FILE.sub(r"Partition \1 of the DataFrame", str(error))
        error.args = (re.sub(r"(?<!\S)(--[a-z-]+|on_error)", rename, message),)
        raise
