"""Making the task of one of an update's jobs."""

from __future__ import annotations

from dataclasses import replace

from sparkflow.commit.scopes.partition.task import SnapshotBinding
from sparkflow.commit.updating.inputs import Pieces
from sparkflow.commit.updating.task import UpdateTask
from sparkflow.commit.writing.chain import Chain
from sparkflow.files.outputs.folder import OutputFolder
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.files.outputs.runs import Run
from sparkflow.state.copies.driver import START
from sparkflow.tasks.functions.fingerprint import fingerprint
from sparkflow.verbs.updating.totals import layouts_of
from sparkflow.verbs.writing.columns import Columns
from sparkflow.verbs.writing.job import task_of
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.state import State


def update_task(
    maps: Maps,
    columns: Columns,
    state: State,
    recipe: Recipe,
    seconds: float,
    output: OutputFolder,
    run: Run,
    done: Pieces,
) -> UpdateTask:
    """The task that does what some pieces leave."""
    steps, own = [replay.task.step for replay in maps.replays], columns.own_errors
    failing = [step for step in steps if step.calling.error_column in own]
    errors = tuple(own[step.calling.error_column or ""] for step in failing)
    # A failed call's writes are dropped, but not those of another map's call on the same row.
    held = set(state.resources.values())
    writing = [replay.task.step for replay in maps.replays if held.intersection(replay.resources)]
    is_clean = not writing or (len(writing) == len(failing) == 1 and writing[0] is failing[0])
    chain, layouts = _from_the_start(maps, state), layouts_of(state, columns.profile)
    if done:  # whose rows have had the random numbers that this job would start with
        chain = chain.salted(fingerprint(sorted(map(_content, done))))
    return UpdateTask(
        write=replace(task_of(maps, columns, run), chain=chain, fatal=errors),
        recipe=recipe,
        seconds=seconds,
        sign=output.sign_of(run.rows.number),
        keywords={resource.spec.id: keyword for keyword, resource in state.resources.items()},
        layouts=maps.source.cluster.shipper.declaration(layouts, "a merge function"),
        refusals={(p.id, id): why for p in maps.phases for id, why in state.refusals(p).items()},
        stretch_errors=errors if is_clean and all(step.same_rows for step in steps) else (),
        hides_successes=columns.hide_successes,
    )


def _content(piece: SavedPiece) -> str:
    """What tells it from other work. Its id is random, and a seeded program has to repeat."""
    sums = sorted(str(file.crc32) for file in (*piece.files, *piece.quarantined))
    return repr((piece.number, piece.rows, piece.hashes, piece.changes, sums))


def _from_the_start(maps: Maps, state: State) -> Chain:
    """The chain, whose functions read the state as it starts, and not as it was committed."""
    shipper, starts = maps.source.cluster.shipper, state.starts()
    snapshots = {
        resource: shipper.ship(starts[keyword].freeze(), resource.spec.what)
        for keyword, resource in state.resources.items()
        if resource.source != START
    }
    links = []
    for link, replay in zip(maps.chain.links, maps.replays, strict=True):
        bindings = [
            SnapshotBinding(binding.spec, snapshots[resource])
            if resource in snapshots and isinstance(binding, SnapshotBinding)
            else binding
            for resource, binding in zip(replay.resources, link.task.bound.bindings, strict=True)
        ]
        links.append(link.rebound(replace(link.task.bound, bindings=bindings)))
    return replace(maps.chain, links=tuple(links))
