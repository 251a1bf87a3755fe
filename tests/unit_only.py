"""The pytest plugin of `make test-fast`. A unit test uses no model, training run, dataset, subprocess or socket."""

import os
import sys
import threading

import pytest

INTEGRATION_FIXTURES = {"live_server", "tiny_clip", "data", "postgres", "s3", "playwright"}
INTEGRATION_AUDIT_EVENTS = {"subprocess.Popen", "os.fork", "socket.bind", "socket.connect", "socket.getaddrinfo"}


def pytest_ignore_collect(collection_path, config):
    """The tests in `tests/training` run whole fine-tunes."""
    return collection_path == config.rootpath / "tests/training" or None


def pytest_collection_modifyitems(config, items):
    """Deselect the tests that use an integration fixture, directly or through another fixture."""
    config.hook.pytest_deselected(items=[item for item in items if INTEGRATION_FIXTURES & {*item.fixturenames}])
    items[:] = [item for item in items if not INTEGRATION_FIXTURES & {*item.fixturenames}]


def skip_integration_test(event, _arguments):
    """Skip a test that starts a subprocess or uses a socket without such a fixture, at its first attempt."""
    is_test_running = event in INTEGRATION_AUDIT_EVENTS and "PYTEST_CURRENT_TEST" in os.environ
    if is_test_running and threading.current_thread() is threading.main_thread():
        pytest.skip(f"not a unit test: it calls {event}")


sys.addaudithook(skip_integration_test)
