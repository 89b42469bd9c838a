import pytest

from tests.examples.test_text_examples import load


@pytest.mark.once
def test_files_however_they_were_saved(spark, tmp_path, monkeypatch):
    example = load("streaming_counts", monkeypatch)
    folder = tmp_path / "in [1]"
    folder.mkdir()

    def count():
        with example.spark_session("tests") as session:
            return example.count_words(session, folder, tmp_path / "out", follow=False)

    (folder / "a.txt").write_bytes("Café cafe\u0301\r\n\r\n".encode("utf-8-sig"))
    assert count() == {"café": 2}
    (folder / "b.txt").write_bytes("café\n".encode("cp1252"))
    with pytest.raises(example.InputError, match="b.txt at 'caf.': this is not UTF-8"):
        count()
    (folder / "b.txt").write_bytes("café\n".encode())
    assert count() == {"café": 3}
