import gc
import weakref
from concurrent.futures import CancelledError, Future

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.common.futures import create_completed_future, flatten_future, gather_futures, map_future


@given(st.integers(0, 6).flatmap(lambda count: st.permutations(range(count))))
def test_gather_keeps_the_input_order_for_any_completion_order(completion_order):
    sources = [Future() for _ in completion_order]
    gathered = gather_futures(sources)
    for index in completion_order:
        assert not gathered.done()
        sources[index].set_result(index)
    assert gathered.result(timeout=0) == sorted(completion_order)


@pytest.mark.parametrize("failing_step", ["outer", "inner", "transform", "cancellation"])
def test_a_failure_of_any_step_reaches_the_final_future(failing_step):
    outer, inner = Future(), Future()
    final = gather_futures([create_completed_future(1), map_future(flatten_future(outer), lambda value: 1 / value)])
    if failing_step == "cancellation":
        outer.cancel()
    elif failing_step == "outer":
        outer.set_exception(ZeroDivisionError())
    else:
        outer.set_result(inner)
        assert not final.done()
        if failing_step == "inner":
            inner.set_exception(ZeroDivisionError())
        else:
            inner.set_result(0)
    with pytest.raises(CancelledError if failing_step == "cancellation" else ZeroDivisionError):
        final.result(timeout=0)


def test_results_are_freed_without_the_garbage_collector():
    gc.disable()
    try:
        source, vector = Future(), np.ones(3)
        final = flatten_future(create_completed_future(map_future(gather_futures([source]), list)))
        source.set_result(vector)
        assert final.result(timeout=0)[0] is vector
        reference = weakref.ref(vector)
        del source, vector, final
        assert reference() is None
    finally:
        gc.enable()
