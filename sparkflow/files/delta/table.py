"""A table's log: its versions, what happened between two of them, and making the next."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkflow.errors import StorageError
from sparkflow.files import turns
from sparkflow.files.delta import schemas
from sparkflow.files.delta.library import LOG, Address, deltalake
from sparkflow.files.delta.snapshot import Snapshot
from sparkflow.files.manifest import Fields
from sparkflow.files.stores.locating import Location

_APPLICATION = "sparkflow"  # the id of its transactions, and the key of its notes in the history
_COMPACTIONS = ("OPTIMIZE", "REORG")  # the operations that move rows to other files


@dataclass(frozen=True)
class Actions:
    """What one version does."""

    schema: Fields
    partition_by: tuple[str, ...]
    files: Sequence[Any]  # the package's `AddAction`s and `RemoveAction`s
    replaces: bool  # whether all the old files go, which alone lets the schema change


class Table:
    """One thread's view of a table, which need not exist.

    A *mark* is a number that a commit leaves in the table, as the version of an application's
    transaction. It lasts through checkpoints and other programs' commits, until the next mark.
    """

    def __init__(self, place: Location) -> None:
        self.place, self._package = place, deltalake()
        self._address = Address.of(place)
        self._handle: Any = None  # it has the version of `_snapshot`
        self._snapshot: Snapshot | None = None
        self._proved: set[tuple[str, str]] = set()  # pairs of digests that have the same rows

    def _open(self, version: int | None = None) -> Any:
        address = self._address
        with contextlib.suppress(self._package.exceptions.TableNotFoundError):
            return self._package.DeltaTable(address.uri, version, dict(address.options))
        return None

    def at(self, version: int | None) -> Snapshot | None:
        """One version, by default the latest, or None if there is no table."""
        with self._address.asking("read" if version is None else f"read version {version} of"):
            return None if (handle := self._open(version)) is None else Snapshot.of(handle)

    def refresh(self) -> Snapshot | None:
        """The latest version, with its mark."""
        handle, self._handle = self._handle, None  # so that a failure cannot leave the two apart
        old, self._address = self._address, Address.of(self.place)
        with self._address.asking("read"):
            if handle is None or old != self._address:
                handle = self._open()
            else:
                handle.update_incremental()
            if handle is None:
                self._snapshot = None
            elif self._snapshot is None or self._snapshot.version != handle.version():
                mark = handle.transaction_version(_APPLICATION)
                self._snapshot = replace(Snapshot.of(handle), mark=mark)
        self._handle = handle
        return self._snapshot

    def commit(self, actions: Actions, mark: int) -> None:
        """Make the version after the one that `refresh` gave. It may raise though it has."""
        package, address = self._package, self._address
        given = {
            "schema": schemas.native(actions.schema),
            "partition_by": list(actions.partition_by),
            # With retries the package would commit on top of rows that nobody here has seen.
            "commit_properties": package.CommitProperties(
                {_APPLICATION: str(mark)}, 0, [package.Transaction(_APPLICATION, mark)]
            ),
        }
        files, log = list(actions.files), self.place / LOG
        with address.asking("commit to"):
            if self._snapshot is None:
                package.transaction.create_table_with_add_actions(
                    address.uri, add_actions=files, storage_options=dict(address.options), **given
                )
            else:
                mode = "overwrite" if actions.replaces else "append"
                self._handle.create_write_transaction(files, mode, **given)
        for written in (log / f"{following(self._snapshot):020}.json", log, self.place):
            written.sync()  # which the package does not

    def has_rows_of(self, snapshot: Snapshot, earlier: Snapshot) -> bool:
        """Whether the log shows that a version has the rows of an earlier one."""
        return self._is_compacted(
            snapshot, earlier.digest, lambda commit: commit["version"] <= earlier.version
        )

    def has_marked_rows(self, snapshot: Snapshot, digest: str) -> bool:
        """The same for the version that left its mark, and had this digest."""
        mark = str(snapshot.mark)
        return self._is_compacted(snapshot, digest, lambda commit: commit.get(_APPLICATION) == mark)

    def _is_compacted(
        self, snapshot: Snapshot, digest: str, is_start: Callable[[Fields], bool]
    ) -> bool:
        """Whether only compactions have changed the files, since a commit that left this digest.

        Other commits are judged by the files before and after them, because each program has its
        own names for what it does.
        """
        if snapshot.digest == digest or (snapshot.digest, digest) in self._proved:
            return True
        compactions = {
            commit["version"]
            for commit in self._history(is_start)
            if commit.get("operation") in _COMPACTIONS
            and commit.get("readVersion", -1) < commit["version"] <= snapshot.version
        }
        found = snapshot.digest  # of the earliest version that is known to have the same rows
        for version in sorted(compactions, reverse=True):
            if version + 1 not in compactions and self._digest_at(version) != found:
                return False
            if version - 1 not in compactions:
                found = self._digest_at(version - 1)
                if found in (digest, ""):
                    break
        if found == digest:
            self._proved.add((snapshot.digest, digest))
        return found == digest

    def _history(self, is_start: Callable[[Fields], bool]) -> list[Fields]:
        """What the commits after some one say of themselves."""
        with self._address.asking("read the history of"):
            handle = self._open()
            for _ in range(turns.TRIES):
                version = handle.version()
                commits = list(itertools.takewhile(lambda c: not is_start(c), handle.history()))
                handle.update_incremental()
                if handle.version() == version:  # else the package may have numbered them wrongly
                    break
        return commits

    def _digest_at(self, version: int) -> str:
        """It is empty if the log no longer has that version."""
        try:
            found = self.at(version)
        except StorageError:
            if (self.place / LOG / f"{0:020}.json").size() is not None:
                raise  # nothing was cleaned up, so the store has failed
            return ""
        return found.digest if found else ""


def following(snapshot: Snapshot | None) -> int:
    """The number of the next version."""
    return 0 if snapshot is None else snapshot.version + 1
