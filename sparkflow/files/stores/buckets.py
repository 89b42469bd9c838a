"""Object stores: S3, Google Cloud Storage and Azure Blob Storage."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from sparkflow.errors import StorageError
from sparkflow.files.stores import clients
from sparkflow.files.stores.azure import Azure
from sparkflow.files.stores.clients import Put
from sparkflow.files.stores.location import Kind, Location
from sparkflow.files.stores.remote import Remote, kind_of
from sparkflow.files.stores.uris import resolve

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo

_LONGEST = 1024  # bytes in the name of an object


@dataclass(frozen=True, repr=False)
class InBucket(Remote):
    """An object, or the objects whose names start alike."""

    _MARKER: ClassVar[str] = ""  # the name, within a folder, of the object that claims it

    client: clients.Client = field(compare=False, kw_only=True)

    def make_folder(self) -> None:
        """Do nothing. pyarrow would mark every ancestor, which a role may not be allowed to."""

    def _under(self, folders: list[str]) -> Iterator[tuple[str, int | Kind]]:
        """One listing has them all, where each folder would take a request."""
        if wanted := set(folders):
            for path, kind in self._all():
                if "/" in path and path.partition("/")[0] in wanted:
                    yield path, kind

    def _all(self) -> Iterator[tuple[str, int | Kind]]:
        from pyarrow.fs import FileSelector

        with self.doing("list"):
            found = self.system.get_file_info(FileSelector(self.path, True, recursive=True))
        return ((info.path[len(self.path) + 1 :].rstrip("/"), kind_of(info)) for info in found)

    def make_room(self, names: Collection[str], source: Location) -> None:
        key = f"{self.path}/{max(names, key=len, default='')}".partition("/")[2]
        if len(key.encode()) > _LONGEST:
            raise StorageError(
                f"cannot write to {self}: the name of an object there would have over {_LONGEST} "
                "bytes; use a shorter path, or shorter partition values"
            )

    def _move(self, target: Location) -> None:
        self._copy_once(target)
        with self._asking("delete"):
            self.client.delete(self.path)

    def _copy_once(self, target: Location) -> None:
        if target.size() is None:  # a second copy would look like a change to those who read it
            self._copy(target)

    def _make_parent(self, target: Location) -> None:
        pass

    def drop_folder(self) -> None:
        with contextlib.suppress(StorageError), self._asking("delete"):
            if not self.names():
                self.client.delete(f"{self.path}/")

    def claim(self) -> bool:
        self.make_folder()
        self._require_condition()
        return (self / self._MARKER).create(b"") and not self.names()

    def _create(self, data: bytes, claimed: bool) -> bool:
        self._require_condition()
        # The library repeats a request that gets no answer, and may then meet its own object.
        writer = secrets.token_hex(16)
        try:
            with self._asking("write"):
                if (outcome := self.client.put(self.path, data, writer)) is Put.MADE:
                    return True
        except StorageError:
            with contextlib.suppress(StorageError), self._asking("read"):
                if self.client.writer(self.path) == writer:
                    return True
            raise
        with self._asking("tell who wrote"):
            found = self.client.writer(self.path)
        if found is None and outcome is Put.TAKEN:
            raise StorageError(
                f"cannot tell who wrote {self}: it was there, and another "
                "process has since deleted the file; check whether your change is there"
            )
        return found == writer

    def replace(self, data: bytes) -> None:
        with self._asking("write"):
            self.client.overwrite(self.path, data)

    def _require_condition(self) -> None:
        """Some servers accept the condition and ignore it, so try it on a file of no value."""
        if self.client.is_proven:
            return
        with self._asking("write"):
            self.client.connect()
        with self._draft() as draft:
            with draft.writing():
                pass
            with self._asking("write"):
                if self.client.put(draft.path, b"", "") is Put.MADE:
                    raise clients.NoConditionError("ignores")
        self.client.is_proven = True

    @contextlib.contextmanager
    def _asking(self, action: str) -> Iterator[None]:
        """As `doing`, for a store's own library, whose errors have no base in common."""
        try:
            yield
        except ImportError as error:
            raise StorageError(
                f"cannot {action} {self} safely without the store's own library ({error}); "
                f"run `pip install {self.client.packages}` on the driver"
            ) from error
        except clients.NoConditionError as error:
            raise StorageError(
                f"cannot {action} {self} safely: its server {error} the condition that a file is "
                "made only if it is absent, so two writers could replace each other's commits; "
                "upgrade the server to a version with conditional writes, or use another store"
            ) from None
        except Exception as error:
            self._fail(f"cannot {action} {self}: {error}", error)


@dataclass(frozen=True, repr=False)
class OnS3(InBucket):
    """An object or folder on Amazon S3, or on a server like it."""

    client: clients.S3 = field(compare=False, kw_only=True)

    def size(self) -> int | None:
        try:
            return super().size()
        except StorageError as error:
            # S3 hides that a key is missing from a role that may not list the whole bucket.
            if "ACCESS_DENIED" not in str(error) or self._is_there():
                raise
            return None

    def store_options(self) -> dict[str, str]:
        with self._asking("find the credentials for"):
            return self.client.store_options()

    def make_folder(self) -> None:
        if self.client.settings["allow_bucket_creation"]:
            with self.doing("create"):
                self.system.create_dir(self.path.partition("/")[0])

    def _remove(self, folder: bool) -> None:
        if not folder:
            return super()._remove(folder)
        with self._asking("delete"):  # pyarrow would also delete whatever has just been put in it
            return self.client.delete(f"{self.path}/")


@dataclass(frozen=True, repr=False)
class OnGcs(InBucket):
    """An object or folder on Google Cloud Storage."""

    def entries(self) -> dict[str, int | Kind]:
        """pyarrow's listing of one level leaves out the folders that have no marker."""
        found = ((path.partition("/"), kind) for path, kind in self._all())
        return {name: Kind.FOLDER if deeper else kind for (name, deeper, _), kind in found if name}


@dataclass(frozen=True, repr=False)
class OnAzure(InBucket):
    """A blob or folder on Azure."""

    _MARKER: ClassVar[str] = ".claim"  # with a hierarchical namespace, no blob's name ends in "/"

    client: Azure = field(compare=False, kw_only=True)

    def _remove(self, folder: bool) -> None:
        if folder:  # pyarrow deletes markers in a batch, which can fail under a signature
            with self._asking("delete"):
                self.client.delete_from(self.path, ("", self._MARKER))
        super()._remove(folder)  # a hierarchical namespace has real folders too

    def _copy(self, target: Location) -> None:
        with self._asking("copy"):
            self.client.copy(self.path, target.path)

    _copy_once = _copy  # which also waits for a copy that is under way

    def drop_folder(self) -> None:
        super().drop_folder()
        with contextlib.suppress(StorageError), self._asking("delete"):
            if self.size() is None and not self.names():
                self.client.delete(self.path)  # a real folder, which Azure keeps unless it is empty

    def _entries(self, path: str) -> list[FileInfo]:
        return [info for info in super()._entries(path) if info.base_name != self._MARKER]

    def __reduce__(self) -> tuple[Callable[..., OnAzure], tuple[Any, ...]]:
        """pyarrow's own pickle forgets the kind of credential that the URI chose."""
        return _on_azure, (self.path, self.given, self.query)


def _on_azure(path: str, given: str, query: str) -> OnAzure:
    system = resolve(given + query, "the path").system
    return OnAzure(path, given, query, system, client=Azure(system, query))
