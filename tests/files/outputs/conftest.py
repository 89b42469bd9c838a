import os

import pytest

from tests.files.stores.conftest import azure, bucket, gcs, hdfs, s3, store  # noqa: F401


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def bad(tmp_path):
    return tmp_path / "bad"
