"""The Runner protocol, as classic Spark keeps it."""

import operator

import pytest

from bpe_spark.errors import BpeSparkError, as_flag, refusal
from bpe_spark.spark.failures import JobError


@pytest.mark.parametrize("nbytes", [0, 1])
def test_map_keeps_the_order_however_items_are_dealt(runner, nbytes):
    factor = runner.share(3)
    assert runner.map("map", lambda item: item * factor.value, range(5), nbytes) == [0, 3, 6, 9, 12]


def test_shuffle_gives_each_partition_its_messages(runner):
    def send(items):
        return ((item % 3, item) for item in items)

    def receive(partition, messages):
        return partition, sorted(message for _, message in messages)

    assert runner.shuffle("shuffle", send, range(5), 1, receive, 3) == [
        (0, [0, 3]),
        (1, [1, 4]),
        (2, [2]),
    ]
    assert runner.shuffle("sum", send, range(5), 1, receive, 1, operator.add) == [(0, [2, 3, 5])]


def test_a_tasks_error_reaches_the_driver_as_data(runner):
    text = 'é"\n\n\tat {output} SQLSTATE: bpe_spark.errors.BpeSparkError: --seed'

    def fail(item):
        raise refusal("{}. Use {on_error:skip}.", text)

    with pytest.raises(BpeSparkError) as caught:
        runner.map("map", fail, [0])
    shown = text.replace("\n", r"\n").replace("\t", r"\t")
    assert str(caught.value) == f'{shown}. Use on_error="skip".'
    assert caught.value.message.render(as_flag) == f"{shown}. Use --on-error skip."
    with pytest.raises(JobError, match="ZeroDivisionError"):
        runner.map("map", lambda item: 1 / item, [0])
