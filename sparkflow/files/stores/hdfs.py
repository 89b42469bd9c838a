"""HDFS, where pyarrow reports every failure to look a path up as "not found"."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sparkflow.errors import StorageError
from sparkflow.files.stores.location import DRAFT
from sparkflow.files.stores.remote import Remote

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo


@dataclass(frozen=True, repr=False)
class OnHdfs(Remote):
    """A file or folder on HDFS. A draft is a folder here, but it is timed and deleted as a file."""

    def _entries(self, path: str) -> list[FileInfo]:
        from pyarrow.fs import FileSelector

        try:  # without `allow_not_found`, the error tells a missing folder from an outage
            return list(self.system.get_file_info(FileSelector(path or "/")))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:
            if self.system.get_file_info(path).is_file:
                return []
            raise

    def _info(self) -> FileInfo | None:
        """What is here. It is None only if the name node has said that nothing is."""
        from pyarrow.fs import FileSelector, FileType

        failure = OSError("the name node does not answer")
        for _ in range(3):  # again, in case the file was made between the two questions
            if (info := self.system.get_file_info(self.path)).type != FileType.NotFound:
                return info
            try:
                self.system.get_file_info(FileSelector(self.path))
            except (FileNotFoundError, NotADirectoryError):
                return None
            except OSError as error:
                failure = error
        raise failure

    def size(self) -> int | None:
        with self.doing("read"):
            info = self._info()
        return int(info.size) if info is not None and info.is_file else None

    def _is_there(self) -> bool:
        return self._info() is not None

    def _is_file(self, info: FileInfo) -> bool:
        return bool(info.is_file or info.base_name.endswith(DRAFT))

    def make_folder(self) -> None:
        with self.doing("create"):
            self.system.create_dir(self.path)

    def claim(self) -> bool:
        with self._draft() as draft:
            (draft / self._name).make_folder()
            return self._move_from(draft)

    def _create(self, data: bytes, claimed: bool) -> bool:
        with self._draft() as draft:
            draft.make_folder()
            with (draft / self._name).writing() as file:
                file.write(data)
            return self._move_from(draft)

    def replace(self, data: bytes) -> None:
        if not self.create(data):
            raise StorageError(
                f"cannot replace {self} safely: pyarrow cannot rename over a file on HDFS in one "
                "step; save under another name, or delete that file first"
            )

    def _move_from(self, draft: OnHdfs) -> bool:
        """Move this place's namesake out of a draft, unless this place is taken.

        HDFS never renames over anything, but pyarrow then deletes a target that is a file and
        tries again. So the target is the folder, into which HDFS moves the source.
        """
        source = draft / self._name
        with self.doing("write"):
            try:
                self.system.move(source.path, posixpath.dirname(self.path))
            except OSError:
                if not self._is_there():
                    raise
                # If the source alone has gone, it was moved, and only the answer was lost.
                return not source._is_there() and draft._is_there()
        return True

    def _remove(self, folder: bool) -> None:
        info = self._info()
        if info is not None:
            super()._remove(folder or (self.path.endswith(DRAFT) and not info.is_file))
