import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.arrays import offsets_of
from bpe_spark.shards.framing import frame
from bpe_spark.shards.layout import Layout

pytestmark = pytest.mark.kernel


@given(st.data(), st.sampled_from([("uint16", 2**16), ("uint32", 2**31)]), st.booleans())
def test_framing_equals_joining_lists(data, width, separator_first):
    token = st.integers(0, width[1] - 1)
    documents = data.draw(st.lists(st.lists(token, max_size=70), max_size=5))
    bos, eos = data.draw(st.none() | token), data.draw(st.none() | token)
    layout = Layout("llmc" if separator_first else "npy", *width, bos, eos)
    ids = np.array([t for document in documents for t in document], np.uint32)

    tokens, offsets = frame(ids, offsets_of([len(document) for document in documents]), layout)

    framed = [[eos, bos, *d] if separator_first else [bos, *d, eos] for d in documents]
    expected = [[t for t in document if t is not None] for document in framed]
    assert tokens.dtype == width[0]
    assert tokens.tolist() == [t for document in expected for t in document]
    assert np.diff(offsets).tolist() == [len(document) for document in expected]
