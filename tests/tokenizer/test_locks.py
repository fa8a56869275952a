"""A fork waits for other threads to finish encoding."""

import os
import signal
import threading

import pytest

from bpe_spark import Tokenizer
from tests.support import ROOT, make_texts


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_encodes_though_another_thread_was_encoding():
    tokenizer = Tokenizer.load(ROOT / "tests/stored/v1/tokenizers/byte-bpe")
    texts = make_texts(2000)
    expected, ended = tokenizer.encode(texts[0]), threading.Event()

    def keep_encoding():
        while not ended.is_set():
            tokenizer.encode("".join(texts), dropout=0.1)

    thread = threading.Thread(target=keep_encoding)
    thread.start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                os._exit(tokenizer.encode(texts[0]) != expected)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        ended.set()
        thread.join()
