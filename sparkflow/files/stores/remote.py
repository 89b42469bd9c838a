"""What the file systems of `pyarrow.fs` have in common."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NoReturn

import pyarrow as pa

from sparkflow.errors import BadValueError, StorageError
from sparkflow.files.stores.location import Kind, L, Location
from sparkflow.files.stores.redaction import fail, without_secrets

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem


@dataclass(frozen=True, repr=False)
class Remote(Location):
    """A file or folder behind a URI. Only the subclasses know a safe way to commit."""

    is_remote: ClassVar[bool] = True

    system: FileSystem = field(default=None, hash=False)

    @property
    def _name(self) -> str:
        return self.path.rpartition("/")[2]

    def _fail(self, message: str, cause: Exception) -> NoReturn:
        fail(StorageError, message, self.text, getattr(cause, "errno", None))

    def _entries(self, path: str) -> list[FileInfo]:
        from pyarrow.fs import FileSelector

        return list(self.system.get_file_info(FileSelector(path, allow_not_found=True)))

    def _list(self, path: str) -> list[str]:
        return [info.base_name for info in self._entries(path)]

    def size(self) -> int | None:
        with self.doing("read"):
            info = self.system.get_file_info(self.path)
        return int(info.size) if info.is_file else None

    def is_link(self) -> bool:
        return False

    def _open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def times(self) -> dict[str, float]:
        with self.doing("list"):
            found = self._entries(self.path)
        return {info.base_name: info.mtime.timestamp() for info in found if self._is_file(info)}

    def _is_file(self, info: FileInfo) -> bool:
        return bool(info.is_file)

    def entries(self) -> dict[str, int | Kind]:
        with self.doing("list"):
            return {info.base_name: kind_of(info) for info in self._entries(self.path)}

    def real(self: L) -> L:
        return self

    @property
    def store(self) -> str:
        host = without_secrets(self.given).partition("//")[2].partition("/")[0].rpartition("@")[2]
        return f"{self.system.type_name}://{host}"

    def exists(self) -> bool:
        return bool(self.entries())

    def make_room(self, names: Collection[str], source: Location) -> None:
        self.make_folder()

    def _move(self, target: Location) -> None:
        self.system.move(self.path, target.path)

    def _make_parent(self, target: Location) -> None:
        self.system.create_dir(posixpath.dirname(target.path))

    def copy(self, target: Location, milliseconds: int) -> None:
        with target.doing("copy a file to"):
            self._make_parent(target)
            self._copy(target)

    def _copy(self, target: Location) -> None:
        self.system.copy_file(self.path, target.path)

    def store_options(self) -> dict[str, str]:
        if self.text != str(self):
            raise BadValueError(
                f"the URI of the Delta table {self} has a login or options, which only one of S3 "
                "may have; leave them out, and set the store's environment variables instead"
            )
        return {}

    def mark(self) -> None:
        if self.size() is None:
            with self.doing("write"):
                self.system.open_output_stream(self.path, None).close()

    def drop_folder(self) -> None:
        """Do nothing, since pyarrow deletes a folder with all that is in it by then."""

    def make_folder(self) -> None:
        self._refuse()

    def sync(self) -> None:
        pass

    def claim(self) -> bool:
        self._refuse()

    def _create(self, data: bytes, claimed: bool) -> bool:
        self._refuse()

    def replace(self, data: bytes) -> None:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise StorageError(
            f"cannot write {self} safely: its file system cannot make a file only if it is absent; "
            "use a local path, or a URI that starts with s3://, gs://, abfs:// or hdfs://"
        )

    @contextlib.contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[BinaryIO]:
        try:
            with self.doing("write"), self.system.open_output_stream(self.path, None) as file:
                yield file
        except BaseException:
            with contextlib.suppress(StorageError):
                self.delete()  # pyarrow stores the part that it was given
            raise

    def _remove(self, folder: bool) -> None:
        try:
            (self.system.delete_dir if folder else self.system.delete_file)(self.path)
        except OSError:
            # The stores have no common error for what is already gone.
            if self._is_there():
                raise

    def _is_there(self) -> bool:
        return self._name in self.neighbours()


def kind_of(info: FileInfo) -> int | Kind:
    """A file's size, or what else it is."""
    return int(info.size) if info.is_file else Kind.FOLDER
