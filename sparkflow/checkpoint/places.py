"""Paths and URIs, with the few file operations that a checkpoint needs."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa

from sparkflow.errors import BadTypeError, BadValueError, SparkflowError, StorageError

Location: TypeAlias = "str | os.PathLike[str]"

DRAFT = ".draft"  # ends the name of a file until it is whole
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|file:/")
_OBJECT_STORES = ("s3", "gcs", "abfs")


@dataclass(frozen=True)
class Place:
    """A file or folder on this machine."""

    path: str
    given: str  # as the user wrote it, less a URI's query
    query: str = ""

    @property
    def text(self) -> str:
        """What `locate` takes to find this place again."""
        return self.given + self.query

    def __str__(self) -> str:
        return _without_secrets(self.given)

    def plus(self, suffix: str) -> Place:
        """The place whose path is longer by `suffix`, which needs no escaping in a URI."""
        return replace(self, path=self.path + suffix, given=self.given + suffix)

    def __truediv__(self, name: str) -> Place:
        return self.plus(f"/{name}")

    @contextlib.contextmanager
    def doing(self, action: str) -> Iterator[None]:
        """Turn the file system's errors into one that names this place."""
        try:
            yield
        except SparkflowError:
            raise
        except (OSError, pa.ArrowException) as error:
            failure = StorageError(f"cannot {action} {self}: {error}")
            failure.errno = getattr(error, "errno", None)
            raise failure from error

    def names(self) -> list[str]:
        """What is in this folder; nothing, if it is not one."""
        with self.doing("list"):
            return self._list(self.path)

    def neighbours(self) -> list[str]:
        """What is in the folder that holds this place."""
        with self.doing("list the folder of"):
            return self._list(os.path.dirname(self.path))

    def _list(self, path: str) -> list[str]:
        try:
            return os.listdir(path)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size(self) -> int | None:
        """The bytes in this file, or None if it is not a regular file."""
        with self.doing("read"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = os.stat(self.path)
            return found.st_size if stat.S_ISREG(found.st_mode) else None
        return None

    def is_link(self) -> bool:
        """Whether it leads somewhere else."""
        return os.path.islink(self.path)

    def read(self) -> Any:
        """The whole file, as a buffer."""
        with self.doing("read"), open(self.path, "rb") as file:
            data = pa.allocate_buffer(os.fstat(file.fileno()).st_size)
            return data.slice(0, file.readinto(memoryview(data)))

    def claim(self) -> bool:
        """Make this folder, unless somebody else has."""
        with self.doing("create"):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            try:
                os.mkdir(self.path)
            except FileExistsError:
                return False
        return True

    @contextlib.contextmanager
    def create(self) -> Iterator[Any]:
        """A new file to write, which is on the disk when the block ends."""
        with self.doing("write"), open(self.path, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def publish(self, data: bytes) -> None:
        """Make this file appear whole, and only after the files that were created beside it."""
        folder = os.path.dirname(self.path)
        with self.plus(DRAFT).create() as file:
            file.write(data)
        with self.doing("write"):
            _sync_folder(folder)
            os.rename(self.path + DRAFT, self.path)
            _sync_folder(folder)
            _sync_folder(os.path.dirname(folder))

    def delete(self) -> None:
        """Delete this file, if it is there."""
        with self.doing("delete"), contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def delete_if_empty(self) -> None:
        """Delete this folder, unless it holds anything."""
        if not self.names():
            with self.doing("delete"), contextlib.suppress(FileNotFoundError):
                os.rmdir(self.path)


def _sync_folder(path: str) -> None:
    try:
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        # Some network and FUSE mounts cannot sync a folder, and a parent may be unreadable.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EACCES):
            raise


@dataclass(frozen=True)
class _Remote(Place):
    """A file or folder of a `pyarrow.fs` file system."""

    system: Any = None

    def _list(self, path: str) -> list[str]:
        from pyarrow.fs import FileSelector

        found = self.system.get_file_info(FileSelector(path, allow_not_found=True))
        return [info.base_name for info in found]

    def size(self) -> int | None:
        with self.doing("read"):
            info = self.system.get_file_info(self.path)
        return int(info.size) if info.is_file else None

    def is_link(self) -> bool:
        return False

    def read(self) -> Any:
        with self.doing("read"), self.system.open_input_file(self.path) as file:
            return file.read_buffer()

    def claim(self) -> bool:
        with self.doing("create"):
            self.system.create_dir(self.path)
        return not self.names()

    @contextlib.contextmanager
    def create(self) -> Iterator[Any]:
        with self.doing("write"), self.system.open_output_stream(self.path, None) as file:
            yield file

    def publish(self, data: bytes) -> None:
        if self.size() is not None:
            raise StorageError(f"cannot write {self}: another process has just saved there")
        renames = self.system.type_name not in _OBJECT_STORES  # an object appears whole anyway
        with (self.plus(DRAFT) if renames else self).create() as file:
            file.write(data)
        if renames:
            with self.doing("write"):
                self.system.move(self.path + DRAFT, self.path)

    def delete(self) -> None:
        with self.doing("delete"), contextlib.suppress(FileNotFoundError):
            self.system.delete_file(self.path)

    def delete_if_empty(self) -> None:
        if not self.names():
            with self.doing("delete"), contextlib.suppress(FileNotFoundError):
                self.system.delete_dir(self.path)


def locate(location: Location, what: str, *, absolute: bool = False) -> Place:
    """The place of a path or URI. It stays the same if the working directory changes."""
    if not isinstance(location, str | bytes | os.PathLike):
        raise BadTypeError(f"{what} is {location!r}; expected a path or a URI")
    text = os.fsdecode(location)
    if not text or "\0" in text:
        raise BadValueError(f"{what} is {text!r}, which is not a path")
    if not _URI.match(text):
        path = os.path.expanduser(text)
        whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        return Place(whole.rstrip("/"), (whole if absolute else path).rstrip("/"))
    from pyarrow.fs import FileSystem  # loads the clients of every object store

    base, mark, query = text.partition("?")
    if "#" in text:
        raise BadValueError(f"{what} {_without_secrets(base)} has a '#'; in a URI, write %23")
    try:
        system, path = FileSystem.from_uri(text)
    except (OSError, ValueError, pa.ArrowException) as error:
        shown = _without_secrets(base)
        cause = str(error).replace(text, shown)
        raise StorageError(f"pyarrow.fs cannot open {what} {shown}: {cause}") from None
    fields = path.rstrip("/"), base.rstrip("/"), mark + query
    return Place(*fields) if system.type_name == "local" else _Remote(*fields, system)


def _without_secrets(uri: str) -> str:
    return re.sub(r"(?<=://)[^/:]*:.*@", "", uri)
