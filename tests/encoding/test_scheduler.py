import threading
from contextlib import closing

import numpy as np
import pytest

from likelens.common.cores import available_cores
from likelens.encoding.scheduler import MAX_CONSECUTIVE_URGENT_BATCHES, Priority, Scheduler
from tests.support import eventually

URGENT, BULK = Priority.URGENT, Priority.BULK


class Recorder:
    """Gives back its input, once it is let go."""

    def __init__(self, batch_size):
        self.batch_size, self.batches = batch_size, []
        self.started, self.go = threading.Event(), threading.Event()

    def run(self, batch, alone):
        self.last_call = threading.current_thread(), alone
        self.started.set()
        self.go.wait()
        self.batches.append(batch[:, 0].tolist())
        if batch.min() < 0:
            raise ValueError("negative")
        return batch


def run_behind_a_first_task(runner, tasks):
    with closing(Scheduler(stream_count=1)) as scheduler:
        scheduler.submit(runner, np.array([0]))
        runner.started.wait()
        futures = [scheduler.submit(runner, np.array([value]), priority) for value, priority in tasks]
        runner.go.set()
    return futures


def test_searches_go_ahead_of_ingest_and_waiting_inputs_share_a_batch():
    runner = Recorder(batch_size=2)
    futures = run_behind_a_first_task(runner, [(1, BULK), (2, BULK), (3, BULK), (8, URGENT), (9, URGENT)])
    assert runner.batches == [[0], [8, 9], [1, 2], [3]]
    assert [future.result()[0] for future in futures] == [1, 2, 3, 8, 9]


def test_a_flood_of_searches_does_not_starve_ingest():
    runner = Recorder(batch_size=1)
    run_behind_a_first_task(runner, [(1, BULK)] + [(9, URGENT)] * 50)
    assert runner.batches.index([1]) == MAX_CONSECUTIVE_URGENT_BATCHES + 1


def test_a_failed_batch_fails_only_itself():
    bad, good = run_behind_a_first_task(Recorder(batch_size=1), [(-1, BULK), (1, BULK)])
    with pytest.raises(ValueError, match="negative"):
        bad.result()
    assert good.result()[0] == 1


@pytest.mark.parametrize(
    "files", [{"cpu.max": "50000 100000"}, {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}]
)
def test_threads_follow_a_container_s_cpu_limit(tmp_path, files):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert available_cores(tmp_path) == 1


def test_checks_go_ahead_of_ingest_and_behind_searches():
    runner = Recorder(batch_size=1)
    with closing(Scheduler(stream_count=1)) as scheduler:
        scheduler.submit(runner, np.array([0]))
        runner.started.wait()
        scheduler.submit(runner, np.array([1]))
        for value in (5, 6):
            scheduler.submit(runner, np.array([value]), Priority.VALIDATION)
        scheduler.submit(runner, np.array([9]), URGENT)
        runner.go.set()
    assert runner.batches == [[0], [9], [5], [6], [1]]


def test_a_reserved_stream_takes_searches_and_no_bulk_work():
    bulk, search = Recorder(batch_size=1), Recorder(batch_size=1)
    search.go.set()
    with closing(Scheduler(stream_count=2)) as scheduler:
        try:
            with scheduler.reserve_stream():
                for value in (1, 2):
                    scheduler.submit(bulk, np.array([value]), Priority.VALIDATION)
                bulk.started.wait()
                assert scheduler.submit(search, np.array([9]), URGENT).result(timeout=60)[0] == 9
                assert scheduler.queue_depth == 1
            eventually(lambda: scheduler.queue_depth == 0)
        finally:
            bulk.go.set()


def test_an_inline_input_runs_in_the_calling_thread_unless_another_search_is_running():
    first, second = Recorder(batch_size=1), Recorder(batch_size=1)
    second.go.set()
    with closing(Scheduler(stream_count=1)) as scheduler:
        caller = threading.Thread(target=scheduler.submit, args=(first, np.array([1]), Priority.INLINE))
        caller.start()
        try:
            first.started.wait()
            assert scheduler.submit(second, np.array([2]), Priority.INLINE).result(timeout=0)[0] == 2
        finally:
            first.go.set()
            caller.join()
    assert first.last_call == (caller, True)
    assert (second.last_call[0].name, second.last_call[1]) == ("encode", False)
