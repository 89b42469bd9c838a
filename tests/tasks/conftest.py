import pytest


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    """In process only: Spark's workers wait as a user's would."""
    monkeypatch.setattr("sparkflow.tasks.functions.call_options.FIRST_WAIT", 1e-5)
