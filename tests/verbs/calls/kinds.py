"""One function of a row as each kind that `map_rows` takes, and what a map has spent."""

import pytest

import sparkflow as sf

KINDS = ["plain", "threads", "async", "generator", "blocks"]
of_each_kind = pytest.mark.parametrize("kind", KINDS)


def mapped(kind, function, frame, **options):
    """`function(id)` gives the column `y`. A block has one row."""

    async def awaiting(id):
        return function(id)

    def yielding(id):
        yield function(id)

    options.setdefault("schema", "y long")
    if kind == "blocks":
        return sf.map_blocks(lambda id: [function(int(id[0]))], frame, block_size=1, **options)
    if kind in ("threads", "async"):
        options["concurrency"] = 4
    wrapped = {"async": awaiting, "generator": yielding}.get(kind, lambda id: function(id))
    return sf.map_rows(wrapped, frame, **options)


def spent(session, place=-1):
    """A map's calls, rows, retries and failures."""
    row = session.stats()["calls"][place]
    return row["calls"], row["rows"], row["retries"], row["failures"]
