"""One Parquet file of an output."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataFile:
    """What a task, a saved piece or a commit says of it."""

    folder: str  # its Hive folders, escaped, such as "day=1/kind=a%2Fb"; empty for none
    name: str
    rows: int
    bytes: int
    crc32: int | None = field(default=None, compare=False)  # only a saved piece knows it

    @property
    def path(self) -> str:
        """Where it is, from the folder of its dataset."""
        return f"{self.folder}/{self.name}" if self.folder else self.name
