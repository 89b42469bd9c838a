"""`write`."""

from __future__ import annotations

from collections.abc import Mapping

from sparkflow.commit.writing.task import PROFILE
from sparkflow.engines.frame import Source
from sparkflow.engines.ownership import frame_of
from sparkflow.errors import BadTypeError, BadValueError, WriteError
from sparkflow.files.outputs.output import Output
from sparkflow.files.outputs.table_output import TableOutput
from sparkflow.files.stores.locating import locate
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.handle import Handle, check_batch_name
from sparkflow.state import context
from sparkflow.verbs.updating.arguments import Choices, require_mapped
from sparkflow.verbs.updating.update import Update
from sparkflow.verbs.writing.batch import Batch
from sparkflow.verbs.writing.columns import Columns, Names
from sparkflow.verbs.writing.job import Job
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.publishing import Check, Publication
from sparkflow.verbs.writing.result import Written
from sparkflow.verbs.writing.state import State

_MODES = ("error", "overwrite", "append", "update")


def write(
    df: Source,
    path: PathOrUri,
    state: Mapping[str, Handle] | None = None,
    *,
    mode: str = "error",
    format: str = "parquet",
    columns: Names | None = None,
    partition_by: Names | None = None,
    quarantine: PathOrUri | None = None,
    profile: bool = False,
    check: Check | None = None,
    batch_id: int | str | None = None,
    compression: str = "snappy",
    version: object = None,
    changed: str = "raise",
    gone: str = "raise",
    allow_pickle: bool = False,
) -> Written:
    """Write a frame as Parquet, and commit its rows together with the state that its maps wrote.

    Eager. The Python workers write the files, and run the maps that returned `df` in the same
    task. The state is that of the very calls that made the rows, even if a function is random.

    `state` is `{keyword: resource}`. The output stores each resource's starting value merged with
    the writes of all its rows, and the resource then holds just that. `sf.load(path)` reads it.

    `mode="error"` raises if the folder has data, `"overwrite"` replaces the rows and the state,
    and `"append"` adds to both. An append whose `batch_id` the output has had is skipped, with no
    call. To go on from a stored `Mergeable` needs `allow_pickle`.

    `mode="update"` makes the output what `"overwrite"` would, and does no work twice: it resumes a
    killed job, and takes in only new input. `df` has to be what `map_rows` or `map_blocks` returned
    on Spark. If the code, what it reads or your label `version` differs from that of the work
    that is there, `changed` says whether to `"raise"`, `"redo"` that work or `"keep"` it. If input
    that was processed is no longer there, `gone` says whether to `"raise"`, `"drop"` its rows and
    its share of the state, or `"keep"` them.

    With `format="delta"` the output is a Delta Lake table, and the commit is one version of it.
    That needs the `delta` extra on the driver, and no JAR.

    `columns` chooses and orders the columns, and `partition_by` makes Hive folders. `quarantine`
    is a second folder, for the rows that have an error. `check(written)` runs before the commit.
    If it raises or returns False, or if every row failed, this raises and nothing changes.

    With `profile=True` the same pass profiles the rows, and the output stores the profile of them
    all, which `sf.Profile.load(path)` reads. The result has it as `profile`, with `added_profile`
    for this write's rows and `earlier_profile` for those that were there before.

    The result has `rows` and `failed_rows` (of the whole output), `computed_rows` and
    `reused_rows` (of the input), `state` (as `sf.reduce` gives it), `files` and `skipped`.

    >>> import tempfile
    >>> total = sf.Variable(0, merge="sum")
    >>> mapped = sf.map_rows(lambda x: total.accumulate(x), pa.table({"x": [1, 2, 3]}))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     written = sf.write(mapped, folder, {"total": total})
    ...     written.rows, int(written.state["total"]), int(sf.load(folder)["total"].value)
    (3, 6, 6)
    """
    _check_options(mode, format, check, batch_id)
    if not isinstance(profile, bool):
        raise BadTypeError(f"profile is a {type(profile).__name__}; expected True or False")
    choices = Choices.of(mode, version, changed, gone, bool(allow_pickle))
    batch_id = None if batch_id is None else check_batch_name(batch_id)
    frame = frame_of(df)
    if frame.streaming:
        raise BadValueError(
            "a streaming frame never ends; in foreachBatch, write each batch with mode='append' "
            "and batch_id=..."
        )
    if choices is not None:
        require_mapped(frame)
    place = locate(path, "the path")
    aside = None if quarantine is None else locate(quarantine, "quarantine")
    held = State(state, df, place)
    if PROFILE in held.resources and profile:
        raise BadValueError(f"the keyword {PROFILE!r} in state is the profile's; use another")
    chosen = Columns(
        frame,
        columns,
        partition_by,
        compression,
        quarantine=bool(aside),
        delta=format == "delta",
        profile=profile,
    )
    maps = Maps(frame, chosen.needed, skips=choices is not None)
    folders = [place, aside] if aside else [place]
    if chosen.delta:
        output: Output = TableOutput(place, aside, mode, chosen.rows.format.dataset([]))
    else:
        output = Output(place, aside, mode)
    job: Job | Update
    if choices is None:
        job = Job(maps, chosen, held, place, may_skip=batch_id is not None)
    else:
        job = Update(maps, chosen, held, output, choices)
    if mode in ("overwrite", "update"):
        maps.refuse_overlap(folders)
    batch = None if batch_id is None else Batch(batch_id, place, maps)
    publication = Publication(
        place, output, mode == "append", chosen, held, batch, check, bool(allow_pickle)
    )
    if not publication.begin():
        return publication.skip()
    with output.run() as run:
        written = publication.publish(run, job.run(run))
    for folder in folders[chosen.delta :]:  # a frame of a Delta table keeps its version
        if not folder.is_remote:
            frame.refresh(folder.path)
    return written


def _check_options(mode: str, format: str, check: Check | None, batch_id: object) -> None:
    if context.current_task() is not None:
        raise WriteError("a task cannot call sf.write; call it on the driver")
    if mode not in _MODES:
        raise BadValueError(f"mode={mode!r}; expected one of {_MODES}")
    if format not in ("parquet", "delta"):
        raise BadValueError(f"format={format!r}; expected 'parquet' or 'delta'")
    if not (check is None or callable(check)):
        raise BadTypeError(f"check={check!r}; expected a function that takes what was written")
    if batch_id is not None and mode != "append":
        raise BadValueError(f"batch_id={batch_id!r} needs mode='append', not {mode!r}")
