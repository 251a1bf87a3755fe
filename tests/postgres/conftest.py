import pytest

from likelens.service.background import housekeeping


@pytest.fixture
def database(postgres):
    """The URL of an empty database."""
    return postgres.new_database()


@pytest.fixture
def replica(serve, database, monkeypatch):
    """Starts one more server on the test's database. It looks for orphaned jobs often."""
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.2)
    return lambda **overrides: serve(**{"database_url": database, "model": "none"} | overrides)
