import pytest

import sparkflow as sf


@pytest.fixture(autouse=True)
def session():
    """A runtime for each test, so that the names which it declares end with it."""
    with sf.Session(local=True) as opened:
        yield opened
