"""The socket exchange and its restarts, with threads in place of Spark's tasks."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from pyspark import cloudpickle

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.commands.arguments import CountArguments, TrainArguments
from bpe_spark.commands.count import count_command
from bpe_spark.commands.train import train_command
from bpe_spark.spark.failures import JobError, UnreachableError
from bpe_spark.spark.inline import InlineRunner
from bpe_spark.spark.runner import Capacity
from bpe_spark.trainers import slicing
from bpe_spark.trainers.exchange import leaders, sockets
from bpe_spark.trainers.messages import Ask, Request
from tests.support import make_texts, write_jsonl

pytestmark = pytest.mark.kernel


class ThreadJob:
    """Runs a few tasks at a time, and retries each as Spark does."""

    def __init__(self, task, items, slots, attempts):
        def retried(item):
            for _ in range(attempts - 1):
                with suppress(Exception):
                    return cloudpickle.loads(pickled)(item)
            return cloudpickle.loads(pickled)(item)

        pickled, pool = cloudpickle.dumps(task), ThreadPoolExecutor(slots)
        self._futures = [pool.submit(retried, item) for item in items]

    def _errors(self):
        return [task.exception() for task in self._futures if task.done() and task.exception()]

    def wait(self, seconds):
        return not wait(self._futures, seconds).not_done or bool(self._errors())

    def results(self):
        for error in self._errors():
            raise error if isinstance(error, BpeSparkError) else JobError(repr(error))
        return [task.result() for task in self._futures]

    def cancel(self):
        for task in self._futures:
            task.cancel()


class ThreadRunner(InlineRunner):
    is_local, capacity = False, Capacity()

    def __init__(self, leader, slots=3, attempts=2):
        self.slots, self._attempts, self.jobs = slots, attempts, 0
        self.driver_address = ("127.0.0.1", "127.0.0.1") if leader == "driver" else None

    def start(self, label, task, items):
        self.jobs += 1
        return ThreadJob(task, items, self.slots, self._attempts)


@pytest.fixture(params=["driver", "first task"])
def leader(request, monkeypatch):
    monkeypatch.setattr(leaders, "_PAUSE_SECONDS", 0.05)
    return request.param


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exchange")
    corpus = write_jsonl(folder / "a.jsonl", make_texts(100))
    count_command(InlineRunner(), CountArguments(input=corpus, output=folder / "words"))
    return folder / "words"


@pytest.fixture
def train(words, tmp_path):
    """Return a function that trains on three slices, and expects the tokenizer of one."""

    def trained(runner, name, **options):
        output = tmp_path / name
        train_command(runner, TrainArguments(words=words, output=output, vocab_size=700, **options))
        return Tokenizer.load(output).model

    def check(runner, model="byte-bpe", **options):
        assert trained(runner, model, model=model, workers=3, **options) == expected[model]

    expected = {
        model: trained(InlineRunner(), f"one-{model}", model=model)
        for model in ("byte-bpe", "unigram")
    }
    return check


def strike(monkeypatch, fault, at):
    """Call `fault` in task 1 at the requests with these numbers. Return its list of requests."""
    answer, connect = sockets.SliceServer.answer, sockets.connect
    task, requests = threading.local(), []

    def numbered(address, number):
        task.number = number
        return connect(address, number)

    def faulty(server, message):
        if getattr(task, "number", None) == 1:
            requests.append(Request.from_bytes(message)[0])
            if len(requests) in at:
                fault()
        return answer(server, message)

    monkeypatch.setattr(sockets, "connect", numbered)
    monkeypatch.setattr(sockets.SliceServer, "answer", faulty)
    return requests


def crash():
    raise RuntimeError("The task has crashed.")


def test_a_lost_slice_is_loaded_again_in_the_same_job(train, leader, monkeypatch, caplog):
    runner, requests = ThreadRunner(leader), strike(monkeypatch, crash, at=[9])
    train(runner)
    assert "A slice was lost" in caplog.text and runner.jobs == 1
    assert requests[9].ask == Ask.LOAD and requests[10] == requests[8]


@pytest.mark.parametrize("model", ["byte-bpe", "unigram"])
def test_failed_jobs_that_made_progress_are_no_failures_in_a_row(train, leader, monkeypatch, model):
    runner = ThreadRunner(leader, attempts=1)
    strike(monkeypatch, crash, at=range(6, 31, 6))
    # The driver saves the merges so far when its job fails. A leading task is killed with its job.
    train(runner, model, checkpoint_seconds=60 if leader == "driver" else 0)
    assert runner.jobs > leaders._MOST_FAILURES_IN_A_ROW


def test_the_fourth_failure_in_a_row_ends_the_run(train, leader, monkeypatch):
    runner = ThreadRunner(leader)
    strike(monkeypatch, crash, at=range(1000))
    with pytest.raises(JobError, match="has crashed"):
        train(runner)
    assert runner.jobs == 4


def test_a_stalled_slice_gets_a_new_job(train, leader, monkeypatch, caplog):
    runner, ended = ThreadRunner(leader), threading.Event()
    strike(monkeypatch, ended.wait, at=[9])
    try:
        train(runner, slice_timeout=3)
    finally:
        ended.set()
    assert "A slice gave no answer in 3 s" in caplog.text and runner.jobs == 2


def test_too_few_slots_share_the_words(train, leader, caplog):
    train(ThreadRunner(leader, slots=2), connect_timeout=2)
    assert "Only 2 of 3 slices got a slot" in caplog.text


def test_too_few_slots_for_the_table_are_not_taken(train, leader, monkeypatch, caplog):
    """The table is small, so a slot of unknown memory is taken to be smaller yet."""
    monkeypatch.setattr(slicing, "_ASSUMED_SLOT_BYTES", 1000)
    with pytest.raises(BpeSparkError, match=r"ran 2 training tasks in 2 s, .* needs 3 to fit"):
        train(ThreadRunner(leader, slots=2), connect_timeout=1, slice_timeout=2)
    assert "needs 3 to fit in memory. Waiting up to 2 s" in caplog.text
    assert "Going on" not in caplog.text


def test_a_task_that_comes_late_gets_a_slice(train, leader, monkeypatch, caplog):
    connect, may_come, has_come = sockets.connect, threading.Event(), threading.Event()

    def late(address, task):
        if task != 2:
            return connect(address, task)
        may_come.wait()
        connection = connect(address, task)
        has_come.set()
        return connection

    monkeypatch.setattr(sockets, "connect", late)
    strike(monkeypatch, lambda: (may_come.set(), has_come.wait()), at=[5])
    train(ThreadRunner(leader), connect_timeout=2)
    assert "There are slots for 3 slices again" in caplog.text


def test_tasks_that_cannot_connect(train, leader, monkeypatch, caplog):
    def refuse(address, task):
        raise UnreachableError("Tasks cannot reach the leader.")

    monkeypatch.setattr(sockets, "connect", refuse)
    train(ThreadRunner(leader), connect_timeout=1)
    assert ("which is slower" if leader == "driver" else "Only 1 of 3") in caplog.text
