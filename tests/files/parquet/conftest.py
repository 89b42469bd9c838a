import pytest

from tests.files.parquet.outputs import Output


@pytest.fixture
def output(tmp_path):
    return Output(tmp_path)


@pytest.fixture
def small(monkeypatch):
    """Limits that a few thousand rows reach."""
    monkeypatch.setattr("sparkflow.files.parquet.writer.GROUP_BYTES", 2**14)
    monkeypatch.setattr("sparkflow.files.parquet.runs.CHUNK_BYTES", 2**11)
    monkeypatch.setattr("sparkflow.files.parquet.runs.FAN_IN", 3)
