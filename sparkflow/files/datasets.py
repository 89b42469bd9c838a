"""Columns as a series of Arrow IPC files, each small enough to check before it is parsed."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.keys import strings
from sparkflow.arrays.keys.keys import Column, Part
from sparkflow.errors import DamagedError
from sparkflow.files import manifest
from sparkflow.files.manifest import Entry, Fields, File, blaming, checksum
from sparkflow.files.stores.locating import Location

FILE_BYTES = 2**24
REQUESTS = 16  # that a store is sent at a time
_THREADS = 4  # checksums, copies and waits for the disk all release the interpreter's lock

T = TypeVar("T")
Form = tuple[Part, tuple[int, ...]]  # the type of a column's elements, and the shape of one row


@dataclass(frozen=True)
class Dataset:
    """Columns to save. `cut(start, stop)` gives those of a range of its `length` positions."""

    forms: dict[str, Form]
    length: int
    bytes: int
    cut: Callable[[int, int], list[Column]]

    @classmethod
    def of_array(cls, array: Array) -> Dataset:
        """The elements of an array that will not change, in row-major order."""
        flat = array.reshape(-1)
        return cls({"value": (flat.dtype, ())}, len(flat), flat.nbytes, lambda a, b: [flat[a:b]])

    def ranges(self) -> list[tuple[int, int]]:
        """A range per file. There is always one, so that the columns' types are on record."""
        step = max(1, self.length * FILE_BYTES // max(self.bytes, 1))
        return [(a, min(a + step, self.length)) for a in range(0, max(self.length, 1), step)]

    def write(self, place: Location, start: int, stop: int) -> File:
        """Save one range."""
        arrays = list(map(to_arrow, self.cut(start, stop)))
        batch = pa.RecordBatch.from_arrays(arrays, schema=schema_of(self.forms))
        with place.writing() as file:
            sink = Summing(file)
            with pa.ipc.new_file(pa.PythonFile(sink, "w"), batch.schema) as writer:
                writer.write_batch(batch)
        return File(place.path.rpartition("/")[2], len(batch), sink.bytes, checksum(sink.crc))


class Summing:
    """A file that counts the bytes which pyarrow writes to it, and takes their CRC-32."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.bytes, self.crc = file, 0, 0

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.bytes += len(data)
        self.crc = zlib.crc32(data, self.crc)


def _arrow_type(form: Form) -> pa.DataType:
    part, shape = form
    element = strings.arrow_type(part) if isinstance(part, type) else pa.from_numpy_dtype(part)
    return pa.list_(element, math.prod(shape)) if shape else element


def schema_of(forms: dict[str, Form]) -> pa.Schema:
    """The columns of a dataset, as they are stored."""
    return pa.schema([(name, _arrow_type(form)) for name, form in forms.items()])


def to_arrow(column: Column) -> pa.Array:
    """A column as it is stored: a row with a shape is a flat list."""
    if not isinstance(column, np.ndarray):
        return column
    flat = pa.array(column.reshape(-1))
    if column.ndim == 1:
        return flat
    kind = pa.list_(flat.type, math.prod(column.shape[1:]))
    return pa.Array.from_buffers(kind, len(column), [None], children=[flat])


def from_arrow(column: pa.Array, shape: tuple[int, ...]) -> Column:
    """A stored column whose rows have this shape."""
    flat = column.flatten() if shape else column
    if column.null_count or flat.null_count:
        raise ValueError("it holds a null")
    if strings.is_text(column.type) or strings.is_bytes(column.type):
        return column
    return np.asarray(flat.to_numpy(zero_copy_only=False)).reshape(len(column), *shape)


@dataclass(frozen=True)
class Saved:
    """One resource of a checkpoint, to be read."""

    folder: Location
    keyword: str
    entry: Entry
    lister: Location | None = field(default=None, kw_only=True)  # if not the folder's manifest

    @property
    def _manifest(self) -> Location:
        return self.lister or self.folder / manifest.NAME

    @property
    def _listed_in(self) -> str:
        return str(self.lister or manifest.NAME)

    def __str__(self) -> str:
        return f"{self.keyword!r} in {self._manifest}"

    @property
    def fields(self) -> Fields:
        """What the manifest says of it."""
        return self.entry.fields

    def blaming(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds code that relies on the manifest's word."""
        return blaming(self._manifest)

    def require_files(self) -> None:
        """Raise unless every file is there, at its full size."""
        files = [file for files in self.entry.data.values() for file in files]
        places = [self.folder / file.name for file in files]
        sizes = list(in_order([place.size for place in places]))
        for file, place, size in zip(files, places, sizes, strict=True):
            if size is None:
                raise DamagedError(f"{place} is missing, though {self._listed_in} lists it")
            if size != file.bytes:
                raise DamagedError(
                    f"{place} is damaged: it was {'truncated' if size < file.bytes else 'altered'}"
                    f", and has {size:,} bytes where {self._listed_in} says {file.bytes:,}"
                )

    def require_intact(self) -> None:
        """Raise unless every file is there, and has its checksum."""
        self.require_files()
        for file in (file for files in self.entry.data.values() for file in files):
            with blaming(place := self.folder / file.name):
                _checked(place, file, self._listed_in)

    def rows(self, name: str, forms: dict[str, Form]) -> int:
        """The length of a dataset. It is safe to allocate for: the files are large enough."""
        files = self.entry.data.get(name)
        if not files:
            raise ValueError(f"{self.keyword!r} has no files for {name!r}")
        bits = sum(math.prod(shape) * _bits(part) for part, shape in forms.values())
        for file in files:
            if file.rows * bits > 8 * file.bytes:
                raise ValueError(f"{file.name} is too small for {file.rows:,} rows")
        return sum(file.rows for file in files)

    def batches(self, name: str, forms: dict[str, Form]) -> Iterator[list[Column]]:
        """The columns of a dataset, a batch at a time. They are read-only."""
        jobs = [
            functools.partial(read_file, self.folder / file.name, file, forms, self._listed_in)
            for file in self.entry.data[name]
        ]
        with contextlib.closing(in_order(jobs)) as files:
            for batches in files:
                yield from batches

    def array(self, name: str, dtype: DType, shape: tuple[int, ...] | None = None) -> Array:
        """What `Dataset.of_array` saved; flat, if no shape is expected."""
        forms: dict[str, Form] = {"value": (dtype, ())}
        flat, start = np.empty(self.rows(name, forms), dtype), 0
        if shape is not None and len(flat) != math.prod(shape):
            raise ValueError(f"{name!r} of {self.keyword!r} has {len(flat):,} rows, not {shape}")
        for (column,) in self.batches(name, forms):
            flat[start : start + len(column)] = column
            start += len(column)
        return flat if shape is None else flat.reshape(shape)


def _checked(place: Location, file: File, lister: str) -> pa.Buffer:
    data = place.read()
    if checksum(zlib.crc32(data)) != file.crc32:
        raise ValueError(f"its checksum is not that in {lister}, so it was altered")
    return data


def read_file(
    place: Location, file: File, forms: dict[str, Form], lister: str
) -> list[list[Column]]:
    """The columns of each batch in a file, which has to be as `lister` says."""
    with blaming(place):
        data = _checked(place, file, lister)
        table, expected = pa.ipc.open_file(data).read_all(), schema_of(forms)
        if not table.schema.equals(expected):
            raise ValueError(f"it has columns {_list(table.schema)}, not {_list(expected)}")
        table.validate(full=True)
        if len(table) != file.rows:
            raise ValueError(f"it has {len(table):,} rows, not {file.rows:,}")
        batches = [batch for batch in table.to_batches() if len(batch)]
        shapes = [shape for _, shape in forms.values()]
        return [list(map(from_arrow, batch.columns, shapes)) for batch in batches]


def _bits(part: Part) -> int:
    return 64 if isinstance(part, type) else 1 if part.kind == "b" else 8 * part.itemsize


def _list(schema: pa.Schema) -> str:
    return ", ".join(f"{column.name}: {column.type}" for column in schema)


def in_order(jobs: Iterable[Callable[[], T]], threads: int = _THREADS) -> Generator[T, None, None]:
    """The results of jobs, a few of which run ahead. None is left running at the end."""
    waiting = collections.deque(jobs)
    running: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(threads, "sparkflow-checkpoint") as pool:
        while waiting or running:
            # An exiting interpreter refuses threads, and `atexit` is a likely place to save.
            with contextlib.suppress(RuntimeError):
                while waiting and len(waiting) + len(running) > 1 and len(running) < threads:
                    running.append(pool.submit(waiting[0]))
                    waiting.popleft()
            yield running.popleft().result() if running else waiting.popleft()()
