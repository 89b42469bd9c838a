"""Which of many overlapping pieces count, as the JVM chooses and as a loop in Python does.

Cases that share no row do not affect each other, so hundreds are decided by the same few jobs.
"""

import contextlib
import random
import zlib
from collections import Counter

import numpy as np
import pytest

from sparkflow.commit.updating.inputs import Done
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.spark.row_hash import lasting_hashes
from sparkflow.engines.spark.updating.rows import RowInput
from sparkflow.files.outputs import names
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.files.stores.locating import locate
from tests import LONG

CASES, IDS = 150, 5  # of each case
CHAIN = range(CASES * IDS, CASES * IDS + 30)


@pytest.mark.parametrize("seed", range(10 if LONG else 1))
def test_the_choice_among_overlapping_pieces(spark, seed, tmp_path):
    chance, has, counted, candidates = random.Random(seed), Counter(CHAIN), [], []
    for first in range(0, CHAIN.start, IDS):
        ids = range(first, first + IDS)
        has.update(chance.choices(ids, k=chance.randint(0, 14)))
        for pieces, most in ((counted, 1), (candidates, 7)):
            sizes = (chance.randint(1, 4) for _ in range(chance.randint(0, most)))
            pieces += [chance.choices(ids, k=size) for size in sizes]
    chance.shuffle(candidates)
    # Each of these decides whether the next one counts, which takes more rounds than there are.
    candidates += [[id, id + 1] for id in CHAIN[:-1]]

    every = spark.range(CHAIN.stop)
    halves = np.array(every.select(*lasting_hashes(every.schema.fields)).collect(), "<i8")
    held = {}

    def saved(ids):
        id, data = f"{len(held):016x}", halves[ids].tobytes()
        crc, held[id] = zlib.crc32(data), Counter(ids)
        piece = SavedPiece(1, id, Recipe({}, {}), len(ids), 0, None, (), (), (), crc, None)
        (tmp_path / piece.name(names.HASHES)).write_bytes(data)
        return piece

    counted, candidates = list(map(saved, counted)), list(map(saved, candidates))
    left, fitting = has - sum((held[piece.id] for piece in counted), Counter()), []
    for piece in candidates:
        if held[piece.id] <= left:
            left -= held[piece.id]
            fitting.append(piece)
    assert 100 < len(fitting) < len(candidates) - 100

    frame = spark.sql(f"select explode(array{tuple(has.elements())}) id")
    frame = frame.selectExpr("bigint(id) id").repartition(3)
    with contextlib.closing(
        RowInput(frame_of(frame), [0], locate(tmp_path, "it"), "test", None)
    ) as rows:
        unfit = rows.unfit(counted, candidates)
        chosen = [piece for piece in candidates if piece.id not in unfit]
        # Only the end of the chain may be given up, and its rows are then done again.
        assert chosen == fitting[: len(chosen)]
        assert min(held[chosen[-1].id]) in CHAIN
        left = sum((held[piece.id] for piece in fitting[len(chosen) :]), left)
        rest = rows.remainder(counted + chosen)
        assert (rest.done_rows, rest.rows) == (has.total() - left.total(), left.total())
        done = rest.run(_read)
    assert done.exact and sorted(done.pieces) == sorted(left.elements())


def _read(rows, site):
    """The work of a task, whose pieces are the ids that it was given."""
    return Done([id for batch in rows.batches() for id in batch.column(0).to_pylist()], exact=True)
