"""Softmax regression on scikit-learn's 1,797 handwritten digits, trained in three ways.

sum      Tasks add up the gradient, and the driver takes one step an epoch. Exact.
average  Each task steps its own replica after every block, and reduce averages the replicas.
async    Each task takes a few steps locally, then pushes them to the parameter server and pulls.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
from common import InputError, spark_session
from pyspark.sql import DataFrame, SparkSession

import sparkflow as sf

CLASSES, FEATURES, BLOCK = 10, 65, 32
WEIGHTS = {
    "sum": {"optimizer": sf.optim.Adam(0.3)},
    "average": {"optimizer": sf.optim.Adagrad(0.3), "merge": "replica_mean"},
    "async": {"optimizer": sf.optim.Adagrad(0.3), "scope": "global", "staleness": 2},
}

Digits = tuple[np.ndarray, np.ndarray]


def load_digits() -> tuple[Digits, Digits]:
    """Features and labels for training, and a fifth held out. The last feature is always 1."""
    try:
        from sklearn import datasets
    except ImportError:
        raise InputError("this example needs scikit-learn: pip install scikit-learn") from None
    pixels, labels = datasets.load_digits(return_X_y=True)
    held, kept = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    x = np.column_stack([(pixels - pixels[kept].mean(axis=0)) / 16, np.ones(len(pixels))])
    return (x[kept], labels[kept]), (x[held], labels[held])


def to_frame(spark: SparkSession, digits: Digits, partitions: int) -> DataFrame:
    rows = list(zip(digits[0].tolist(), digits[1].tolist(), strict=True))
    frame = spark.createDataFrame(rows, "x array<double>, y long")
    return frame.repartition(partitions).cache()


def losses_and_gradient(w: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """The cross-entropy of each row, and the gradient of their sum."""
    scores = x @ w
    scores -= scores.max(axis=1, keepdims=True)
    logs = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return -logs[np.arange(len(y)), y], x.T @ (np.exp(logs) - np.eye(CLASSES)[y])


def accuracy(w: np.ndarray, digits: Digits) -> float:
    return float(np.mean((digits[0] @ w).argmax(axis=1) == digits[1]))


def summed_epoch(w: sf.Variable, frame: DataFrame) -> float:
    """One step on the gradient of all the rows. Gives their mean loss."""
    loss, rows = sf.Variable(0.0, merge="mean"), sf.Variable(0, merge="sum")
    total = sf.Variable(np.zeros(w.shape), merge="sum")

    def add(x, y) -> None:
        losses, gradient = losses_and_gradient(w.value, x, y)
        loss.accumulate(losses)
        rows.assign_add(len(y))
        total.assign_add(gradient)

    sf.reduce([loss, rows, total], sf.map_blocks(add, frame))
    w.apply_gradient(total.value / rows.value)
    return float(loss.value)


def stepped_epoch(w: sf.Variable, frame: DataFrame) -> float:
    """A step for each block. How `w` was declared decides who sees it, and when."""
    loss = sf.Variable(0.0, merge="mean")

    def step(x, y) -> None:
        losses, gradient = losses_and_gradient(w.value, x, y)
        loss.accumulate(losses)
        w.apply_gradient(gradient / len(y))

    sf.reduce([loss, w], sf.map_blocks(step, frame, block_size=BLOCK))
    return float(loss.value)


def train(
    frame: DataFrame, mode: str, epochs: int, checkpoints: Path | None = None
) -> tuple[np.ndarray, list[float]]:
    """The weights after `epochs` in all, and the loss of each epoch."""
    with sf.Session():
        w = sf.Variable(np.zeros((FEATURES, CLASSES)), **WEIGHTS[mode])
        curve = sf.MutableHashTable(int, float, np.nan)  # the loss by epoch
        manager = None
        if checkpoints is not None:
            manager = sf.CheckpointManager(sf.Checkpoint(w=w, curve=curve), checkpoints / mode)
            if path := manager.restore_latest():
                print(f"{mode}: resuming after epoch {len(curve)}, from {path}")
        for epoch in range(len(curve), epochs):
            curve.insert(epoch, (summed_epoch if mode == "sum" else stepped_epoch)(w, frame))
            if manager is not None:
                manager.save()
        return w.value, curve.lookup(np.arange(len(curve))).tolist()


def draw(curves: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for mode, losses in curves.items():
        axes.plot(range(1, len(losses) + 1), losses, marker=".", label=mode)
    axes.set(title="Softmax regression on digits", xlabel="Epoch", ylabel="Mean training loss")
    axes.set_ylim(bottom=0)
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--mode", choices=list(WEIGHTS), help="by default, all three")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--partitions", type=int, default=2)
    parser.add_argument("--checkpoints", type=Path, help="a folder to save to and resume from")
    parser.add_argument("--output", type=Path, default=Path("out/train_digits"))
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.partitions) < 1:
        parser.error("--epochs and --partitions have to be at least 1")

    training, held_out = load_digits()
    arguments.output.mkdir(parents=True, exist_ok=True)
    curves, chart = {}, arguments.output / "loss.png"
    with spark_session("train_digits") as spark:
        frame = to_frame(spark, training, arguments.partitions)
        for mode in [arguments.mode] if arguments.mode else WEIGHTS:
            w, curve = train(frame, mode, arguments.epochs, arguments.checkpoints)
            curves[mode], losses = curve, f"loss {curve[0]:.3f} to {curve[-1]:.3f}"
            score = f"held-out accuracy {accuracy(w, held_out):.1%}"
            print(f"{mode}: {losses} in {len(curve)} epochs, {score}", flush=True)
    draw(curves, chart)
    print(f"Wrote {chart}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError, sf.SparkflowError) as error:
        sys.exit(f"error: {error}")
