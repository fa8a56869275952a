"""How many slices and tasks a job gets, by Spark's properties and the size of its work."""

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.pretokenize.pretokenizer import PreTokenizer
from bpe_spark.spark.capacity import capacity_of, container_bytes, pod_defaults, slots_asked_for
from bpe_spark.spark.runner import task_shares
from bpe_spark.trainers.options import TrainOptions
from bpe_spark.trainers.slicing import count_slices
from bpe_spark.trainers.spec import TrainerSpec

YARN = {
    "master": "yarn",
    "executor.cores": "8",
    "executor.memory": "2g",
    "executor.memoryOverhead": "12g",
}
ELASTIC = YARN | {"dynamicAllocation.enabled": "true"}
DATAPROC = ELASTIC | {"dynamicAllocation.maxExecutors": "10000"}


def slices(properties, table_bytes, **options):
    setting = {f"spark.{name}": value for name, value in properties.items()}.get
    spec = TrainerSpec(TrainOptions(**options), PreTokenizer())
    return count_slices(table_bytes, spec, max(slots_asked_for(setting), 2), *capacity_of(setting))


@pytest.mark.parametrize("properties", [DATAPROC, ELASTIC])
def test_an_elastic_cluster_is_sized_by_the_table(properties):
    assert slices(properties, 1 << 20) == (1, 1)
    assert slices(properties, 1 << 30) == (64, 3)
    assert slices(properties, 10 << 30) == (64, 24)
    assert slices(properties, 20 << 30) == (95, 48)


def test_a_table_that_cannot_fit_is_refused_with_the_numbers():
    small = YARN | {"executor.instances": "2"}
    assert slices(small, 1 << 30).wanted == 16
    with pytest.raises(
        BpeSparkError, match=r"of 10.7 GB needs over 42.9 GB .* 16 tasks of 1.81 GB"
    ):
        slices(small, 10 << 30)
    assert slices(small, 10 << 30, exchange="jobs").wanted == 16


def test_a_large_job_asks_for_more_than_the_executors_that_are_up():
    assert len(task_shares(range(80_000), 10 << 40, 2)) == 10_240


def test_a_slice_of_unknown_memory_is_planned_to_fit_in_a_gigabyte():
    table_bytes = 10 << 30
    wanted = slices({"dynamicAllocation.enabled": "true"}, table_bytes).wanted
    assert 8 * table_bytes / wanted < 0.75e9


@pytest.mark.parametrize(
    ("properties", "options", "least"),
    [({"dynamicAllocation.enabled": "true"}, {}, 59), (ELASTIC, {"min_word_count": 2}, 24)],
)
def test_a_large_table_needs_many_slots_even_if_sizes_are_unknown(properties, options, least):
    assert slices(properties, 10 << 30, **options).least == least


def test_no_more_slots_are_waited_for_than_can_come():
    small = YARN | {"executor.instances": "2"}
    assert slices(small, 10 << 30, min_word_count=2) == (16, 16)
    assert slices(small, 10 << 30, min_word_count=2, workers=99) == (99, 16)


def test_a_task_may_take_a_fraction_of_a_core():
    assert slices(YARN | {"executor.instances": "2", "task.cpus": "0.4"}, 1 << 30).wanted == 40


def test_a_pods_heap_is_not_pythons_and_its_default_overhead_has_room_for_python():
    pod = {
        "spark.master": "k8s://host",
        "spark.executor.cores": "2",
        "spark.executor.memory": "10g",
    }
    assert container_bytes(pod.get) == 11 << 30
    pod["spark.kubernetes.memoryOverheadFactor"] = "0.4"  # as spark-submit sets it
    assert container_bytes(pod.get) == 14 << 30
    assert capacity_of(pod.get).slot_bytes == (4096 - 256) // 2 << 20
    del pod["spark.executor.memory"]
    assert capacity_of((pod | pod_defaults(pod.get)).get).slot_bytes == 1 << 30
