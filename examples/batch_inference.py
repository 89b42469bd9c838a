"""Embed each line of some text with a model that each Python worker loads once.

The same pass counts the lines that failed, and makes a histogram of line lengths. After Ctrl-C or a
kill, the same command carries on from the work that was saved. If lines were added, it embeds only
those. By default it embeds the start of the language reference that comes with Python, with
all-MiniLM-L6-v2 by Sentence Transformers (Apache-2.0), in Xenova's ONNX export.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import json
import logging
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import InputError, python_manual, read_text, spark_session
from pyspark.sql import DataFrame

import sparkflow as sf

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # what the default model is meant for; longer lines are cut
EDGES = np.array([8, 16, 32, 64, 128, MAX_TOKENS])  # the most tokens in each bin but the last
BLOCK, BATCH = 128, 16  # lines. Work is saved only between blocks, so those are short


def model_files(model: str) -> tuple[Path, Path]:
    """The tokenizer and the weights, from a folder or the Hugging Face Hub."""
    if Path(model).is_dir():
        words, weights = Path(model, "tokenizer.json"), Path(model, "onnx/model.onnx")
        weights = weights if weights.exists() else Path(model, "model.onnx")
        if not (words.exists() and weights.exists()):
            raise FileNotFoundError("expected tokenizer.json, and model.onnx or onnx/model.onnx")
    else:
        from huggingface_hub import hf_hub_download

        words, weights = (hf_hub_download(model, f) for f in ("tokenizer.json", "onnx/model.onnx"))
    return Path(words), Path(weights)


def model_version(model: str) -> str:
    """An update sees the model's name, but not what its files hold. This digest stands for that."""
    digest = hashlib.sha256()
    for path in model_files(model):
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
    return digest.hexdigest()


@sf.cached
def load_model(model: str):
    """A tokenizer, a network, and the ids that are no word."""
    import onnxruntime
    import tokenizers

    words, weights = model_files(model)
    spec = json.loads(words.read_text("utf-8")) | {"padding": None, "truncation": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    if hasattr(tokenizer, "compile"):  # since tokenizers 1.0
        tokenizer = tokenizer.compile()
    unknown = {t["id"] for t in spec["added_tokens"] if t["content"] in ("[UNK]", "<unk>")}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Spark already runs a task on each core
    network = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])
    return tokenizer, network, unknown | set(tokenizer.encode("").ids)


def mean_pooled(network, batch: list[list[int]]) -> np.ndarray:
    """A unit vector for each list of token ids. Padding does not count."""
    lengths = np.array([len(ids) for ids in batch])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(batch)
    feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
    feed["token_type_ids"] = np.zeros_like(ids)
    states = network.run(None, {put.name: feed[put.name] for put in network.get_inputs()})[0]
    total = (states * mask[:, :, None]).sum(axis=1)  # the mean, once it is normalised
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def embed_lines(lines: DataFrame, model: str, output: Path):
    """Write the lines with unit vectors, and with them the number of errors and the histogram."""
    errors = sf.Variable(0, merge="sum")
    histogram = sf.Variable(np.zeros(len(EDGES) + 1, np.int64), merge="sum")

    def embed(text):
        tokenizer, network, no_word = load_model(model)
        encoded = [tokenizer.encode(line).ids for line in text]
        lengths = np.array([len(ids) for ids in encoded])
        histogram.scatter_add(np.searchsorted(EDGES, lengths), 1)
        encoded = [[*ids[:-1][: MAX_TOKENS - 1], *ids[-1:]] for ids in encoded]  # keeps [SEP]
        # A line of which the model knows no token, such as one of emoji, has no meaning to it.
        known = [not no_word.issuperset(ids) for ids in encoded]
        errors.assign_add(known.count(False))
        vectors = [None] * len(text)
        rows = [row for row in np.argsort(lengths) if known[row]]  # like lengths pad the least
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            pooled = mean_pooled(network, [encoded[row] for row in batch])
            for row, vector in zip(batch, pooled, strict=True):
                vectors[row] = vector
        return {"embedding": pa.array(vectors, pa.list_(pa.float32()))}

    embedded = sf.map_blocks(embed, lines, schema="embedding array<float>", block_size=BLOCK)
    return sf.write(
        embedded,
        output,
        {"errors": errors, "histogram": histogram},
        mode="update",
        version=model_version(model),
        changed="redo",  # with another model or edited code, every line is embedded again
        gone="drop",  # the output has just the lines that the input has now
    )


def check_model(model: str) -> None:
    """Load it here first, so that a wrong name is one message and not a failure in every task."""
    needed = ["onnxruntime", "tokenizers"] + ["huggingface_hub"] * (not Path(model).is_dir())
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise InputError(f"this example needs the inference extra: pip install {' '.join(missing)}")
    try:
        load_model(model)
    except sf.FunctionError as error:
        cause = str(error.__cause__).strip().partition("\n")[0]
        raise InputError(
            f"cannot load the model {model}: {cause}\n--model takes a folder or a name on the Hub"
        ) from None


def report(errors: int, histogram: np.ndarray) -> None:
    print("Lines by length in tokens:")
    labels = [f"up to {edge}" for edge in EDGES] + ["longer, cut"]
    for label, count in zip(labels, histogram, strict=True):
        print(f"  {label:<12}{count:9,}  {'#' * round(40 * count / max(histogram.max(), 1))}")
    print(f"{histogram.sum() - errors:,} lines embedded")
    print(f"{errors:,} errors: lines with no token that the model knows, whose embedding is null")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="text files, folders or URIs")
    parser.add_argument("--output", type=Path, default=Path("out/batch_inference"))
    parser.add_argument(
        "--model", default=MODEL, help="a name on the Hub, or a folder that every worker has"
    )
    parser.add_argument(
        "--save-seconds", type=float, default=10, help="how often each task saves its work"
    )
    arguments = parser.parse_args(argv)
    folder = Path(arguments.model).expanduser()
    model = str(folder.resolve()) if folder.is_dir() else arguments.model
    check_model(model)
    rows = arguments.output / "embeddings.parquet"

    with spark_session("batch_inference") as spark:
        spark.conf.set("spark.sparkflow.write.saveSeconds", str(arguments.save_seconds))
        if arguments.paths:
            lines = read_text(spark, arguments.paths)
        else:
            lines = spark.createDataFrame([(t,) for t in python_manual()[:500]], "text string")
        written = embed_lines(lines, model, rows)
    report(int(written.state["errors"]), written.state["histogram"])
    print(f"Wrote {rows}: computed {written.computed_rows:,} lines, reused {written.reused_rows:,}")


if __name__ == "__main__":
    # Py4J would log a traceback for Ctrl-C, which is no fault here.
    logging.getLogger().addFilter(lambda record: "KeyboardInterrupt" not in record.getMessage())
    try:
        main()
    except (InputError, sf.SparkflowError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to carry on.", file=sys.stderr)
        sys.exit(130)
