from functools import cache
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from likelens.store.embedded import indexes, list_index
from likelens.store.embedded.index_types import new_index
from tests.support import clustered

COUNT = 3000


@cache
def filled(kind):
    vectors = clustered(COUNT)[0]
    index = new_index(kind, 16, COUNT, lambda size: vectors)
    index.add(vectors)
    return index


@given(
    kind=st.sampled_from(["ivf", "ivfpq"]),
    seed=st.integers(1, 99),
    share=st.sampled_from([0.02, 0.5, 1]),
    effort=st.integers(2, 80),
    threads=st.integers(2, 5),
)
def test_threads_find_what_one_thread_finds(kind, seed, share, effort, threads):
    query, allowed = (
        clustered(1, seed=seed)[0][0],
        indexes.Allowed.of(np.random.default_rng(seed).random(COUNT) < share),
    )
    scores, positions = filled(kind).top(query, allowed, 50, effort)
    with patch.multiple(list_index, BYTES_WORTH_A_THREAD=1, available_cores=lambda: threads):
        shared_scores, shared_positions = filled(kind).top(query, allowed, 50, effort)
    assert allowed.mask[shared_positions].all()
    assert len(set(shared_positions)) == len(positions)
    assert set(positions[:25]) <= set(shared_positions)
    np.testing.assert_allclose(shared_scores, scores, atol=0.01)
