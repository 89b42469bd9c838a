"""One write to an output that is a Delta table."""

from __future__ import annotations

from dataclasses import replace

from sparkflow.errors import BadValueError
from sparkflow.files.delta import schemas
from sparkflow.files.delta.features import NO_ZONE
from sparkflow.files.delta.library import LOG
from sparkflow.files.delta.snapshot import Snapshot, TableFile, is_absolute
from sparkflow.files.outputs import names, placing, table_drift
from sparkflow.files.outputs.base import Base, Drift
from sparkflow.files.outputs.contents import Contents, Dataset
from sparkflow.files.outputs.folder import Commit, OutputFolder
from sparkflow.files.outputs.holdings import Holdings
from sparkflow.files.outputs.output import Output
from sparkflow.files.outputs.runs import Run
from sparkflow.files.outputs.table_change import Change
from sparkflow.files.outputs.table_log import TableCommit, TableFolder, was_tried
from sparkflow.files.stores.locating import Kind, Location

# A commit deletes nothing in the table's folder, where old files are left to a vacuum.
_NOTHING = Holdings({}, {}, set())


class TableOutput(Output):
    """`columns` is the dataset that the write has, with no files."""

    def __init__(
        self, place: Location, quarantine: Location | None, mode: str, columns: Dataset
    ) -> None:
        folder = TableFolder(place, afresh=mode == "overwrite")
        self._place, self._table, self._columns = place, folder.log.table, columns
        schemas.require_storable(columns.schema, columns.partition_by)
        super().__init__(place, quarantine, mode, folder)
        self._drift = Drift()  # at the last look
        self._change: Change | None = None

    def base(self) -> Commit:
        assert isinstance(self._folder, TableFolder)
        self._folder.forget_deleted()
        return super().base()

    def _survey(self, latest: Commit) -> Base:
        assert isinstance(latest, TableCommit)
        if OutputFolder(self._place).log.numbers():
            raise BadValueError(
                f"{self._place} was written as Parquet, and format='delta' does not convert it; "
                f"give another path, or delete {names.HIDDEN} there if it is a Delta table by now"
            )
        if (snapshot := latest.snapshot) is None:
            self._require_unused()
            return self._based(latest, _NOTHING, {})
        self._require_fit(snapshot)
        if self._mode != "append":
            self._require_rows_as_at_first(snapshot)
        dataset, contents = table_drift.dataset_of(self._place, snapshot), latest.contents
        sizes, untouched = {file.path: file.bytes for file in dataset.files}, frozenset[str]()
        if self._mode == "update" and latest.ledger is not None:
            sizes, untouched = table_drift.on_disk(self._place, snapshot)
            self._drift = table_drift.drift_of(self._table, latest, dataset, sizes)
            # Only an overwrite of the whole table changes its columns, or removes such files.
            if snapshot.deleted or not schemas.are_alike(self._columns.schema, dataset.schema):
                sizes, self._drift = {}, Drift(True, self._drift.change)
        elif self._mode == "append":
            self._require_counted(latest, snapshot)
            sizes = sizes if contents or dataset.rows else {}
        if contents is not None or (self._mode == "append" and dataset.rows):
            contents = replace(contents or Contents(dataset), data=dataset)
        base = self._based(replace(latest, contents=contents), _NOTHING, sizes)
        return replace(base, drift=self._drift, untouched=untouched)

    def _require_unused(self) -> None:
        """A first write that was killed may have left files, which are in no version."""
        tried = was_tried(self._place)
        for path, kind in self._place.walk(names.HIDDEN):
            is_left = tried and names.run_of(path.rpartition("/")[2]) is not None
            is_log = path.partition("/")[0] == LOG
            if not (is_left or is_log or kind in (0, Kind.FOLDER) or names.is_marker(path)):
                raise BadValueError(
                    f"{self._place} is not a Delta table, but it holds {path!r}, which a vacuum of "
                    "the table would delete; give another path, or move that away"
                )

    def _require_fit(self, snapshot: Snapshot) -> None:
        """Raise unless a version of the table can take this write."""
        place, own, terms = self._place, self._columns, snapshot.terms
        if self._mode == "error":
            raise self._taken(place)
        for reason in terms.unwritten():
            raise BadValueError(
                f"sparkflow cannot write to the Delta table {place}, because {reason}; write to "
                "another table, or use the format 'delta' of Spark's own writer"
            )
        there = Dataset(terms.schema, terms.partition_by, ())
        if terms.partition_by != own.partition_by:
            raise BadValueError(
                f"the Delta table {place} has partition_by={list(terms.partition_by)}, and this "
                f"write has {list(own.partition_by)}. A table keeps its partition columns, so "
                "pass the same, or write to another path"
            )
        if self._mode == "append":
            there.require_same(own, str(place), with_keys=True)
        elif self._mode == "overwrite":
            self._require_removable(snapshot, snapshot.files)
        has_no_zone = any(kind == "timestamp_ntz" for _, kind, _ in schemas.parts(own.schema))
        if has_no_zone and NO_ZONE not in terms.reader_features:
            raise BadValueError(
                f"this frame has a timestamp without a zone, and the Delta table {place} lacks the "
                f"feature {NO_ZONE}, which older readers refuse; add that feature to the table, or "
                "cast the column to timestamp"
            )

    def _require_removable(self, snapshot: Snapshot, files: list[TableFile]) -> None:
        if files and snapshot.terms.is_append_only:
            raise BadValueError(
                f"this write would remove rows from the Delta table {self._place}, which forbids "
                "that (the feature appendOnly); append to it, or write to another path"
            )
        if stuck := [file.path for file in files if not file.is_removable]:
            raise BadValueError(
                f"deltalake cannot remove {stuck[0]!r} from {self._place}, because another program "
                "has escaped that path in its own way; delete those rows with that program first, "
                "or write to another path"
            )

    def _require_counted(self, latest: TableCommit, snapshot: Snapshot) -> None:
        if (there := latest.contents) is None or not there.is_described:
            return
        if not self._table.has_marked_rows(snapshot, latest.digest):
            what = "state" if there.state else "profile"
            raise BadValueError(
                f"the {what} stored in {self._place} does not describe that Delta table, because "
                f"{table_drift.CHANGED}; restore the version of that write, or write it all "
                'again with mode="overwrite"'
            )

    def _require_rows_as_at_first(self, snapshot: Snapshot) -> None:
        """This write would remove the rows that another program has added while it ran."""
        if isinstance(self._first, TableCommit):
            first = self._first.snapshot
            is_same = self._table.has_rows_of(snapshot, first) if first else not snapshot.files
            if not is_same:
                raise self._rival()

    def _prepared(self, run: Run, base: Base, contents: Contents, id: str) -> Commit:
        assert isinstance(base.commit, TableCommit)
        snapshot, appends = base.commit.snapshot, self._mode == "append"
        data = self._listed(contents.data)
        new = placing.added(self._folder, data.files, run.id, self._saved_for(run.rows))
        staying = {file.path for file in data.files if file not in new}
        if snapshot is not None and not staying <= snapshot.paths.keys():
            raise self._rival()  # which has compacted some of the work that this update keeps
        there = snapshot.terms.schema if snapshot else None
        schema = there if there and (appends or staying) else schemas.replacing(there, data.schema)
        data = replace(data, schema=schema)
        made = super()._prepared(run, base, replace(contents, data=data), id)
        is_blind = appends and not contents.is_described
        change = Change(self._table, snapshot, data, new, keeps=appends, is_blind=is_blind)
        self._change = change
        if snapshot is not None:
            self._require_removable(snapshot, change.removed)
        return TableCommit.of(made, change.digest, change)

    def _listed(self, dataset: Dataset) -> Dataset:
        """With the files that compactions have made of its own. A table needs no empty file."""
        files, merged = [file for file in dataset.files if file.rows], self._drift.merged
        if merged and merged <= {file.name for file in files}:
            files = [*self._drift.into, *(file for file in files if file.name not in merged)]
        return replace(dataset, files=tuple(files))

    def _finish(self, commit: Commit, *, is_own: bool = False) -> None:
        if is_own and self._change is not None:
            self._change.mend()
        super()._finish(commit, is_own=is_own)

    def _place_files(self, commit: Commit) -> bool:
        return True  # they were there before the commit

    def _leave(self, run: Run, absent: list[Location]) -> None:
        self._publisher.resolve()
        is_wanted = self._made or self._publisher.is_unsure or self._mode == "update"
        if self._change is not None and not is_wanted:  # another update may list the same pieces
            self._change.withdraw()
        super()._leave(run, absent)

    def paths(self, contents: Contents) -> list[str]:
        data = self._listed(contents.data)
        found = zip(data.files, super().paths(replace(contents, data=data)), strict=True)
        return [file.path if is_absolute(file.path) else path for file, path in found]
