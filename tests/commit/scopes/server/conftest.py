import pytest

from tests.commit.scopes.server.servers import Servers


@pytest.fixture
def servers():
    """Real servers on loopback, and the tasks' copies that reach them."""
    with Servers() as started:
        yield started
