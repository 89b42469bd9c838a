"""`fit`, `load`, and the transform that they give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from sparkflow.errors import BadValueError, CastError, StorageError
from sparkflow.features import learned
from sparkflow.features.learned import Learned
from sparkflow.features.steps import Step, called, checked
from sparkflow.files import manifest
from sparkflow.files.stores.locating import DRAFT, Location, locate
from sparkflow.files.stores.uris import PathOrUri

if TYPE_CHECKING:
    from sparkflow.engines.frame import Source

NAME = "features.json"
FORMAT, VERSION = "sparkflow-features", 1

AnyFrame = TypeVar("AnyFrame")


class Transform:
    """What `fit` learned. It never changes, belongs to no session, and threads may share it."""

    def __init__(self, steps: dict[str, Learned]) -> None:
        self._steps = steps

    def __getstate__(self) -> dict[str, manifest.Fields]:
        """The steps as they are stored, because a checkpoint may hold this pickle."""
        return {output: learned.spell(step) for output, step in self._steps.items()}

    def __setstate__(self, state: dict[str, manifest.Fields]) -> None:
        self._steps = {output: learned.read(step) for output, step in state.items()}

    @overload
    def transform(self, data: Mapping[str, Any]) -> dict[str, Any]: ...
    @overload
    def transform(self, data: AnyFrame) -> AnyFrame: ...
    def transform(self, data: Any) -> Any:
        """A frame, or a dict of one record, plus each step's output. It is one map, lazy on Spark.

        Every step reads the input, and an output that is named like a column replaces it. A record
        gets the values that its row would, as Python's own numbers and lists.
        """
        if not isinstance(data, Mapping):
            from sparkflow.features import frames  # it needs PySpark, which a record does not

            return frames.transform(self._steps, data)
        record = dict(data)
        for output, step in self._steps.items():
            if step.column not in data:
                raise BadValueError(
                    f"{called(output, step.kind)} needs {step.column!r}, but the record has "
                    f"{list(data)}; give None for a value that is missing"
                )
            try:
                record[output] = step.one(data[step.column])
            except CastError as error:
                raise CastError(
                    f"{called(output, step.kind)} cannot take the record's {step.column!r}: {error}"
                ) from None
        return record

    def save(self, path: PathOrUri) -> None:
        """Write it to a folder, as one JSON file. It never replaces a transform that is there.

        The path is local, or a URI that `pyarrow.fs` opens.
        """
        folder, data = locate(path, "the path"), encode(self)
        folder.make_folder()
        if not (folder / NAME).create(data, claimed=True):  # mounts without hard links take it too
            raise StorageError(f"{folder} already holds a transform; delete it, or save elsewhere")
        for name in folder.names():  # what saves that were killed have left
            if name.startswith(NAME) and name.endswith(DRAFT):
                (folder / name).delete()

    def __repr__(self) -> str:
        steps = (f"{name!r}: {step.kind}({step.column!r})" for name, step in self._steps.items())
        return f"<Transform {', '.join(steps)}>"


def fit(steps: Mapping[str, Step], df: Source) -> Transform:
    """Learn `{output: step}` from a frame of any kind. Eager, and one pass however many steps.

    >>> steps = {"id": sf.features.Index("city"), "age": sf.features.Standardize("age")}
    >>> fitted = sf.features.fit(steps, pa.table({"city": ["b", "a", "b"], "age": [10, 20, 30]}))
    >>> fitted.transform({"city": "a", "age": 40})
    {'city': 'a', 'age': 2.0, 'id': 1}
    """
    from sparkflow.features import fitting  # it needs PySpark, which loading does not

    return Transform(fitting.learn(checked(steps), df))


def load(path: PathOrUri) -> Transform:
    """The transform that was saved in a folder. It runs no code from there, and needs no Spark."""
    folder = locate(path, "the path")
    if (folder / NAME).size() is None:
        raise StorageError(f"{folder} is not a saved transform: it is no folder with a {NAME}")
    return decode((folder / NAME).read().to_pybytes(), folder / NAME)


def encode(transform: Transform) -> bytes:
    """A transform in its stored format."""
    steps = [{"output": name} | learned.spell(step) for name, step in transform._steps.items()]
    return manifest.seal({"format": FORMAT, "version": VERSION, "steps": steps})


def decode(data: bytes, place: Location) -> Transform:
    """The transform that `encode` wrote. Errors say that it came from `place`."""
    body = manifest.parse(place, data, FORMAT, VERSION)
    with manifest.blaming(place):
        manifest.require_sealed(data)
        steps = manifest.get(body, "steps", list)
        return Transform({manifest.get(step, "output", str): learned.read(step) for step in steps})
