"""The job that wrote the stored sample. `python -m` with a folder writes a new one."""

import sys
from pathlib import Path

import pyarrow as pa

import sparkflow as sf


def append(folder, words, batch_id):
    state = {
        "letters": sf.Variable(100, merge="sum"),
        "counts": sf.MutableHashTable(str, int, 0, merge="sum"),
        "lengths": sf.Moments(),
    }

    def measure(word):
        initial = word[0]
        state["letters"].accumulate(len(word))
        state["counts"].accumulate(word, 1)
        state["lengths"].accumulate(len(word))
        return {"initial": initial}

    rows = pa.table({"word": words})
    return sf.write(
        sf.map_rows(measure, rows, schema="initial string", on_error="column"),
        folder / "rows",
        state,
        mode="append",
        columns=["word", "initial"],
        partition_by="initial",
        quarantine=folder / "bad",
        batch_id=batch_id,
    )


if __name__ == "__main__":
    append(Path(sys.argv[1]), ["ant", "bee", "", "ant"], 7)
    append(Path(sys.argv[1]), ["/word", "", "bee"], "second")
