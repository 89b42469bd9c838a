import shutil

import pyarrow.parquet
import pytest

from tests.examples.test_text_examples import load


@pytest.fixture
def example(monkeypatch):
    return load("streaming_counts", monkeypatch)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in [1]").mkdir()
    return tmp_path / "in [1]"


@pytest.fixture
def count(spark, example, folder, tmp_path):
    def count():
        with example.spark_session("tests") as session:
            return example.count_words(session, folder, tmp_path / "out", follow=False)

    return count


@pytest.mark.once
def test_files_however_they_were_saved(example, folder, count):
    (folder / "a.txt").write_bytes("Café cafe\u0301\r\n\r\n".encode("utf-8-sig"))
    assert count() == {"café": 2}
    (folder / "b.txt").write_bytes("café\n".encode("cp1252"))
    with pytest.raises(example.InputError, match="b.txt at 'caf.': this is not UTF-8"):
        count()
    (folder / "b.txt").write_bytes("café\n".encode())
    assert count() == {"café": 3}


@pytest.mark.once
def test_each_line_and_word_counts_once_through_restarts(example, folder, count, tmp_path, caplog):
    output, expected = tmp_path / "out", {"to": 2, "be": 1}
    assert count() == {}
    (folder / "a.txt").write_text("to be\nto\n")
    assert count() == expected
    assert count() == expected  # with no new file
    for name in ("0", ".0.crc"):  # as if it had stopped before Spark noted the batch as done
        (output / "offsets/commits" / name).unlink()
    assert count() == expected
    assert "skipping batch 0" in caplog.text
    rows = pyarrow.parquet.read_table(output / "lines").to_pydict()
    assert rows == {"line": ["to be", "to"], "words": [2, 1]}

    shutil.rmtree(output / "lines")
    with pytest.raises(example.InputError, match="their words would be missed; use another"):
        count()
