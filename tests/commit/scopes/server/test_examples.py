"""The two training examples."""

import importlib

import numpy as np
import pyarrow as pa
import pytest
from pyspark import cloudpickle

from tests.support.clusters import ROOT

EPOCHS = 15


@pytest.fixture
def load(monkeypatch, request):
    """Imports an example, so that tasks get its code as they do when it is the main program."""
    monkeypatch.syspath_prepend(ROOT / "examples")

    def load(name):
        module = importlib.import_module(name)
        cloudpickle.register_pickle_by_value(module)
        request.addfinalizer(lambda: cloudpickle.unregister_pickle_by_value(module))
        return module

    return load


def serial_run(x, y, rate):
    """Full-batch Adam in plain NumPy, sharing no code with the library or the example."""
    w, m, v = np.zeros((3, x.shape[1], 10))
    losses = []
    for t in range(1, EPOCHS + 1):
        p = np.exp(x @ w)
        p /= p.sum(axis=1, keepdims=True)
        losses.append(-np.log(p[np.arange(len(y)), y]).mean())
        g = x.T @ (p - np.eye(10)[y]) / len(y)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w - rate * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return w, losses


def test_a_local_step_is_private_and_a_global_step_is_seen_at_once(spark, load, session):
    rows = load("local_then_global").run(spark)
    session.drop("a")
    session.drop("g/a")
    start, stepped = np.float32(-1.07584226), np.float32(-0.97584224)
    assert [np.float32(row.a) for row in rows] == list(np.float32([0, 0, 0.1, 0, 0.1, 0]))
    assert [np.float32(row.g) for row in rows] == [start] * 4 + [stepped] * 2
    assert {row.g_device for row in rows} == {"server"}
    devices = [row.a_device for row in rows]
    assert devices == devices[:2] * 3 and devices[0] != devices[1]
    assert all(device.startswith("executor:") for device in devices)


@pytest.mark.once
def test_three_ways_to_train(spark, load):
    example = load("train_digits")
    training, held_out = example.load_digits()
    frame = example.to_frame(spark, training, 2)
    w, losses = example.train(frame, "sum", EPOCHS)
    serial, serial_losses = serial_run(*training, example.WEIGHTS["sum"]["optimizer"].rate)
    np.testing.assert_allclose(w, serial, rtol=0, atol=1e-9)
    np.testing.assert_allclose(losses, serial_losses, rtol=1e-10)
    target = example.accuracy(w, held_out)
    assert target > 0.9
    for mode in ("average", "async"):
        w, losses = example.train(frame, mode, 4)
        assert example.accuracy(w, held_out) == pytest.approx(target, abs=0.02), mode
        assert losses[-1] < losses[0] / 2
    frame.unpersist()


@pytest.mark.parametrize("mode", ["sum", "average", "async"])
def test_resuming_gives_the_same_weights_as_never_stopping(load, tmp_path, mode, capsys):
    example, random = load("train_digits"), np.random.default_rng(0)
    frame = pa.table({"x": list(random.normal(size=(200, 65))), "y": random.integers(0, 10, 200)})
    expected, curve = example.train(frame, mode, 4)
    example.train(frame, mode, 2, tmp_path)
    w, resumed = example.train(frame, mode, 4, tmp_path)
    np.testing.assert_array_equal(w, expected)
    assert resumed == curve and "resuming after epoch 2" in capsys.readouterr().out
