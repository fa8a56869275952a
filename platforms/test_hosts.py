"""Training on separate hosts, one of which is cut off in silence."""

import logging
import sys
import time

from platforms.hosts import Hosts
from tests.cluster import job
from tests.cluster.store import BUCKET
from tests.support import contents, run

# Lexical ties take a round for each merge, which leaves many moments to strike at.
TRAINING = ("--vocab-size", "900", "--ties", "lexical")


def test_a_worker_is_cut_off_and_returns(expected, tmp_path):
    def step_until(words):
        """Let one round pass at a time, until the command says this."""
        nonlocal hold
        while words not in command.output:
            hold, passing = hosts.store.hold(job.CHECKPOINTING), hold
            passing.release()
            command.reaches(hold)
            time.sleep(0.5)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    alone = ("train", "--words", expected / "words", *TRAINING, "--output", tmp_path / "alone")
    run(sys.executable, "-m", "bpe_spark", *alone)
    words, output = f"s3://{BUCKET}/words", f"s3://{BUCKET}/tokenizer"
    with Hosts(tmp_path) as hosts:
        hosts.store.write(words, contents(expected / "words"))
        hold = hosts.store.hold(job.CHECKPOINTING, skip=5)
        command = hosts.bpe_spark(
            *("train", "--words", words, *TRAINING, "--output", output, *job.EVERY_ROUND),
            *("--workers", 3, "--connect-timeout", 10),
        )
        command.reaches(hold)
        assert "Only" not in command.output
        hosts.cut("two")
        step_until("of 3 slices got a slot")
        hosts.mend("two")
        step_until("There are slots for 3 slices again")
        hold.release()
        assert "was lost" in command.succeeds()
        assert hosts.store.read(output) == contents(tmp_path / "alone")
