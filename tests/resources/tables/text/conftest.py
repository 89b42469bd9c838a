import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="a [1].csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def write_list(write):
    """A file whose name gives no separator."""
    return lambda content, ending="": write(content, f"a [1].txt{ending}")
