"""A file or folder, with the few operations that stored state needs."""

from __future__ import annotations

import contextlib
import enum
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, ClassVar, NoReturn, TypeVar

import pyarrow as pa

from sparkflow.errors import SparkflowError, StorageError
from sparkflow.files.stores.redaction import without_secrets

DRAFT = ".draft"  # ends the name of whatever a killed `create` leaves behind
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)
_MOVES = 4

L = TypeVar("L", bound="Location")


class Kind(enum.Enum):
    """What a folder may hold besides regular files."""

    FOLDER = enum.auto()
    OTHER = enum.auto()  # such as a symbolic link, which is never followed


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder on this machine. Its subclasses are those of other file systems."""

    is_remote: ClassVar[bool] = False

    path: str
    given: str  # as the user wrote it, less a URI's query
    query: str = ""

    @property
    def text(self) -> str:
        """What `locate` takes to find this place again. It may hold secrets; `str` does not."""
        return self.given + self.query

    def __str__(self) -> str:
        return without_secrets(self.given)

    def __repr__(self) -> str:
        return f"<Location {self}>"

    def plus(self: L, suffix: str) -> L:
        """The place whose path is longer by `suffix`, which needs no escaping in a URI."""
        return replace(self, path=self.path + suffix, given=self.given + suffix)

    def __truediv__(self: L, name: str) -> L:
        return self.plus(f"/{name}")

    @contextlib.contextmanager
    def doing(self, action: str) -> Iterator[None]:
        """Turn the file system's errors into one that names this place."""
        try:
            yield
        except SparkflowError:
            raise
        except (OSError, pa.ArrowException) as error:
            self._fail(f"cannot {action} {self}: {error}", error)

    def _fail(self, message: str, cause: Exception) -> NoReturn:
        failure = StorageError(message)
        failure.errno = getattr(cause, "errno", None)
        raise failure from cause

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

    def read(self, start: int = 0, size: int | None = None) -> pa.Buffer:
        """The whole file, or a part of it."""
        with self.opened() as file:
            if start:
                file.seek(start)
            return file.read_buffer(size)

    @contextlib.contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """This file, to read at any offset."""
        with self.doing("read"), self._open() as file:
            yield file

    def times(self) -> dict[str, float]:
        """When each regular file in this folder was last written, in seconds since the epoch."""
        found = {}
        with self.doing("list"):
            for name in self._list(self.path):
                with contextlib.suppress(FileNotFoundError):
                    if stat.S_ISREG((info := os.lstat(f"{self.path}/{name}")).st_mode):
                        found[name] = info.st_mtime
        return found

    def entries(self) -> dict[str, int | Kind]:
        """What is in this folder, with the size of each regular file."""
        found: dict[str, int | Kind] = {}
        with self.doing("list"):
            for name in self._list(self.path):
                with contextlib.suppress(FileNotFoundError):
                    info = os.lstat(f"{self.path}/{name}")
                    kind = Kind.FOLDER if stat.S_ISDIR(info.st_mode) else Kind.OTHER
                    found[name] = info.st_size if stat.S_ISREG(info.st_mode) else kind
        return found

    def walk(self, skipped: str) -> Iterator[tuple[str, int | Kind]]:
        """The `entries` at any depth, by their paths from here, except under one of its own."""
        top = self.entries()
        yield from top.items()
        inner = [name for name, kind in top.items() if kind is Kind.FOLDER and name != skipped]
        yield from self._under(inner)

    def _under(self, folders: list[str]) -> Iterator[tuple[str, int | Kind]]:
        for folder in folders:
            yield from ((f"{folder}/{path}", kind) for path, kind in (self / folder).walk(""))

    def real(self: L) -> L:
        """The same place, by a path without links or dots."""
        path = os.path.realpath(self.path or "/").rstrip("/")
        return replace(self, path=path, given=path, query="")

    def parents(self: L) -> Iterator[L]:
        """The folders above a `real` place, from the nearest."""
        place = self
        while "/" in place.path:
            path, given = place.path.rpartition("/")[0], place.given.rpartition("/")[0]
            yield (place := replace(place, path=path, given=given))

    @property
    def store(self) -> str:
        """What tells its file system from others. It has no secret."""
        return ""

    def exists(self) -> bool:
        """Whether anything has this name. On a store, a folder counts if it holds anything."""
        return os.path.lexists(self.path or "/")

    def make_room(self, names: Collection[str], source: Location) -> None:
        """Make this folder, and raise unless files of these names could move here from another."""
        # Another writer may delete a folder while it is empty, and `move` then makes it again.
        with self.doing("write to"), contextlib.suppress(FileNotFoundError):
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.path)
            allowed, found = os.access(self.path, os.W_OK | os.X_OK), os.stat(self.path)
            if not stat.S_ISDIR(found.st_mode):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
            if found.st_dev != os.stat(source.path).st_dev:
                raise OSError(errno.EXDEV, "it is on another file system than the rest")
            if not (allowed or os.access(self.path, os.W_OK | os.X_OK)):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            os.lstat(f"{self.path}/{max(names, key=len, default='')}")  # a path may be too long

    def move(self, target: Location) -> bool:
        """Give this file a name that no other file gets, and tell whether it now has that name.

        It may be repeated, and by several processes at once. It makes the folders that it needs.
        """
        with target.doing("move a file to"):
            for _ in range(_MOVES):  # another writer may delete a folder while it is empty
                try:
                    self._move(target)
                except OSError as error:
                    if self.size() is None:
                        return target.size() is not None
                    failure = error
                    with contextlib.suppress(FileNotFoundError, FileExistsError):
                        self._make_parent(target)
                else:
                    return True
            raise failure

    def _move(self, target: Location) -> None:
        os.rename(self.path, target.path)

    def _make_parent(self, target: Location) -> None:
        os.makedirs(os.path.dirname(target.path), exist_ok=True)

    def copy(self, target: Location, milliseconds: int) -> None:
        """Give this file's bytes a second name, with this time or on a store the present."""
        with self._draft() as draft, target.doing("copy a file to"):
            try:
                os.link(self.path, draft.path)
                os.utime(draft.path, ns=(milliseconds * 10**6,) * 2)
            except PermissionError:  # the executors run as another user
                draft.delete()
                with draft.writing() as file, open(self.path, "rb") as source:
                    shutil.copyfileobj(source, file)
                os.utime(draft.path, ns=(milliseconds * 10**6,) * 2)
            if not draft.move(target):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))

    def store_options(self) -> dict[str, str]:
        """How the `deltalake` package reaches its store. They may hold secrets."""
        return {}

    def mark(self) -> None:
        """Make this empty file, unless it is there."""
        with self.doing("write"), contextlib.suppress(FileExistsError), open(self.path, "xb"):
            pass

    def drop_folder(self) -> None:
        """Delete this folder if it is empty, in a way that cannot take a file that arrives."""
        with contextlib.suppress(OSError):
            os.rmdir(self.path)

    def make_folder(self) -> None:
        """Make this folder, if it is not there."""
        with self.doing("create"):
            os.makedirs(self.path, exist_ok=True)
            _sync_folder(os.path.dirname(os.path.dirname(self.path)))

    def sync(self) -> None:
        """Put the names of the files in this folder on the disk."""
        with self.doing("write"):
            _sync_folder(self.path or "/")

    def _open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self.path))

    def claim(self) -> bool:
        """Make this folder, unless somebody else has."""
        with self.doing("create"):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            try:
                os.mkdir(self.path)
            except FileExistsError:
                return False
        return True

    def create(self, data: bytes, *, claimed: bool = False) -> bool:
        """Make this file unless it is there, and tell whether this call made it.

        Of several callers on any machines, one gets True. The file appears whole, and only after
        the files that were written beside it. If this raises, the file may still have been made.

        A caller that has `claimed` the folder has no rivals, so it needs no hard links of a mount.
        """
        return self._create(data, claimed)

    def replace(self, data: bytes) -> None:
        """Make or rewrite this file. A reader or a crash finds the old contents, or the new."""
        with self._draft() as draft:
            with draft.writing() as file:
                file.write(data)
            with self.doing("write"):
                os.replace(draft.path, self.path)
                _sync_folder(os.path.dirname(self.path))

    def _create(self, data: bytes, claimed: bool) -> bool:
        folder = os.path.dirname(self.path)
        with self._draft() as draft:
            with draft.writing() as file:
                file.write(data)
            with self.doing("write"):
                _sync_folder(folder)
                if made := self._link(draft.path, claimed):
                    _sync_folder(folder)
                    _sync_folder(os.path.dirname(folder))
        return made

    def _link(self, draft: str, claimed: bool) -> bool:
        try:
            os.link(draft, self.path)
        except FileExistsError:
            # NFS also says so when it repeats a request whose first answer was lost.
            with contextlib.suppress(FileNotFoundError):
                return os.path.samestat(os.stat(draft), os.lstat(self.path))
            return False
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            if not claimed:
                raise StorageError(
                    f"cannot write {self} safely: its file system has no hard links "
                    f"({error.strerror}), so two writers could replace each other's commits; use "
                    "a local disk or NFS, or the URI of the store behind the mount"
                ) from error
            if os.path.lexists(self.path):
                return False
            os.rename(draft, self.path)
        return True

    @contextlib.contextmanager
    def _draft(self: L) -> Iterator[L]:
        """A place beside this one that no other call uses. It is deleted afterwards."""
        draft = self.plus(f".{secrets.token_hex(8)}{DRAFT}")
        try:
            yield draft
        finally:
            with contextlib.suppress(StorageError):  # readers ignore a draft
                draft.delete()

    @contextlib.contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[BinaryIO]:
        """A file with a name of its own to write. Readers may see a part of it.

        If it is `durable`, it is on the disk when the block ends.
        """
        with self.doing("write"), open(self.path, "xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())

    def delete(self) -> None:
        """Delete this file, if it is there."""
        with self.doing("delete"), contextlib.suppress(FileNotFoundError):
            self._remove(folder=False)

    def delete_if_empty(self) -> None:
        """Delete this folder, unless it holds anything."""
        if not self.names():
            with self.doing("delete"), contextlib.suppress(FileNotFoundError):
                self._remove(folder=True)

    def _remove(self, folder: bool) -> None:
        (os.rmdir if folder else os.unlink)(self.path)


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
