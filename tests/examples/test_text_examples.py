import importlib
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
from pyspark import cloudpickle

import sparkflow as sf
from tests.support import clusters
from tests.support.clusters import ROOT


def load(name, monkeypatch):
    """An example whose functions travel by value, as those of a script do."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    module = importlib.import_module(name)
    cloudpickle.register_pickle_by_value(module)
    return module


@pytest.fixture
def vocabulary(monkeypatch):
    return load("vocabulary", monkeypatch)


@pytest.fixture
def inference(monkeypatch):
    return load("batch_inference", monkeypatch)


@pytest.fixture
def model(inference):
    for name in ("onnxruntime", "tokenizers", "huggingface_hub"):
        pytest.importorskip(name)
    return inference.load_model(inference.MODEL)


def written(path):
    return dict(zip(*pyarrow.parquet.read_table(path).to_pydict().values(), strict=True))


def test_vocabulary_of_files_however_they_were_saved(spark, vocabulary, tmp_path, capsys):
    files = {
        "one [1].txt": "b a\r\n\r\n".encode("utf-8-sig"),
        "two.txt": "A, ç! \n".encode(),
        "three.txt": "c\u0327 d".encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    out = tmp_path / "out"
    vocabulary.main([*(str(tmp_path / name) for name in files), "--output", str(out), "--top-k=3"])

    assert sf.Vocabulary.from_file(out / "vocabulary.txt").tokens.tolist() == ["a", "ç", "b"]
    expected = {"b a": [2, 0], "A, ç!": [0, 1], "c\u0327 d": [1, -1]}
    assert written(out / "encoded.parquet") == expected
    report = "6 tokens, 4 of them distinct\n3 in the vocabulary, which leaves 1 tokens unknown"
    assert report in capsys.readouterr().out


@pytest.mark.once
def test_vocabulary_of_the_default_text(spark, vocabulary, tmp_path):
    vocabulary.main(["--output", str(tmp_path)])
    tokens = sf.Vocabulary.from_file(tmp_path / "vocabulary.txt").tokens
    assert tokens[0] == "the" and "lambda" in tokens
    assert len(written(tmp_path / "encoded.parquet")) == len(vocabulary.python_manual())


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"tea\ncaf\xe9\n", "a.txt at 'caf.': this is not UTF-8"),
        ("a.txt", "tea".encode("utf-16-le"), "this is not UTF-8"),
        ("a.txt", "tea".encode("utf-16"), "this is not UTF-8"),
        ("a.gz", b"\x1f\x8b\x08 cut short", "error while reading .*a.gz"),
        ("a.txt", b" \n", "is empty"),
        ("_a.txt", b"tea", "a name that Spark skips"),
        ("absent.txt", None, "does not exist"),
    ],
)
def test_bad_text_is_refused(spark, vocabulary, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(vocabulary.InputError, match=message):
        vocabulary.main([str(tmp_path / name), "--output", str(tmp_path / "out")])


@pytest.mark.once
def test_embeddings_with_errors_and_a_histogram(spark, inference, model, tmp_path, capsys):
    lines = ["A man is eating food.", "A man eats a piece of bread.", "Stocks fell on Monday."]
    lines += ["word " * 299 + "word", "🙂🙂"]
    (tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    spark.range(3).write.parquet(str(tmp_path / "embeddings.parquet"))  # which it replaces
    try:
        inference.main([str(tmp_path / "a.txt"), "--output", str(tmp_path)])
    finally:
        spark.conf.unset("spark.sparkflow.write.saveSeconds")

    rows = written(tmp_path / "embeddings.parquet")
    assert rows[lines[-1]] is None
    vectors = np.array([rows[line] for line in lines[:-1]])
    assert vectors[0] @ vectors[1] > 0.6 > 0.2 > vectors[0] @ vectors[2]
    tokenizer, network, _ = model
    for line, vector in zip(lines, vectors, strict=False):
        cut = " ".join(line.split()[: inference.MAX_TOKENS - 2])
        ids = np.array([tokenizer.encode(cut).ids])  # alone, so there is no padding to mask
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = network.run(None, feed)[0][0].mean(axis=0)
        np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)
    report = " ".join(capsys.readouterr().out.replace("#", "").split())
    for figure in ("up to 8 3 up to 16 1 ", "longer, cut 1 ", "4 lines embedded 1 errors"):
        assert figure in report


@pytest.mark.once
@pytest.mark.own_spark
def test_after_ctrl_c_the_same_command_carries_on(no_spark, inference, model, tmp_path):
    lines = [f"Parcel {number} came late." for number in range(980)] + ["🙂🙂"] * 20
    (tmp_path / "a.txt").write_text("\n".join(lines[::2] + lines[1::2]), "utf-8")
    output = tmp_path / "embeddings.parquet"
    command = [sys.executable, inference.__file__, tmp_path / "a.txt", "--output", tmp_path]
    command += ["--save-seconds", "0"]
    clusters.prepare_environment()
    environment = os.environ | {
        "PYSPARK_SUBMIT_ARGS": "--master local[1] --conf spark.ui.enabled=false pyspark-shell",
        "SPARK_SUBMIT_OPTS": clusters.QUICK_JVM,
    }
    options = {"env": environment, "text": True, "cwd": tmp_path}

    with subprocess.Popen(
        command, stderr=subprocess.PIPE, start_new_session=True, **options
    ) as run:
        try:
            clusters.wait_until(
                lambda: run.poll() is not None or any(output.glob("_sparkflow/_pieces/*.record")),
                "a saved piece",
            )
            os.killpg(run.pid, signal.SIGINT)  # as a terminal does
            said = run.communicate(timeout=60)[1]
        finally:
            clusters.kill_family(run)
    assert run.returncode == 130 and "Run the same command" in said, said
    assert not any(output.glob("*.parquet"))

    report = subprocess.check_output(command, **options).replace(",", "")
    computed, reused = map(int, re.search(r"computed (\d+) lines reused (\d+)", report).groups())
    assert computed > 0 and reused > 0 and computed + reused == len(lines)
    assert "980 lines embedded\n20 errors" in report
    assert sorted(pyarrow.parquet.read_table(output)["text"].to_pylist()) == sorted(lines)
    tokenizer, network, _ = model
    lengths = [len(tokenizer.encode(line).ids) for line in lines]
    histogram = np.bincount(np.searchsorted(inference.EDGES, lengths), minlength=7)
    assert sf.load(output)["histogram"].value.tolist() == histogram.tolist()
    rows, some = written(output), lines[:980:49]
    vectors = inference.mean_pooled(network, [tokenizer.encode(line).ids for line in some])
    np.testing.assert_allclose([rows[line] for line in some], vectors, atol=1e-5)


def test_a_model_from_a_folder(inference, model, tmp_path):
    from huggingface_hub import hf_hub_download

    with pytest.raises(inference.InputError, match="expected tokenizer.json"):
        inference.check_model(str(tmp_path))
    for name in ("tokenizer.json", "onnx/model.onnx"):
        source = hf_hub_download(inference.MODEL, name, local_files_only=True)
        (tmp_path / name.removeprefix("onnx/")).symlink_to(source)
    _, network, _ = inference.load_model(str(tmp_path))
    ids = [model[0].encode("tea").ids]
    assert (inference.mean_pooled(network, ids) == inference.mean_pooled(model[1], ids)).all()

    version = inference.model_version(inference.MODEL)
    assert inference.model_version(str(tmp_path)) == version
    (tmp_path / "model.onnx").unlink()
    (tmp_path / "model.onnx").write_bytes(b"other weights")
    assert inference.model_version(str(tmp_path)) != version


def test_without_the_extra_it_says_what_to_install(inference, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(inference.InputError, match="pip install onnxruntime"):
        inference.main([])
