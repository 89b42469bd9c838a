"""`fit`, `fit_transform`, `load`, and the transform that they give."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, overload

from sparkflow.errors import BadKeyError, BadTypeError, BadValueError, CastError, StorageError
from sparkflow.features import learned
from sparkflow.features.learned import Learned
from sparkflow.features.steps import Step, called, checked
from sparkflow.files import manifest
from sparkflow.files.stores.locating import DRAFT, Location, locate
from sparkflow.files.stores.uris import PathOrUri

if TYPE_CHECKING:
    from sparkflow.engines.frame import Source

NAME = "features.json"
FORMAT, VERSION = "sparkflow-features", 2

AnyFrame = TypeVar("AnyFrame")
Record = Mapping[str, Any] | tuple[Any, ...]  # a `Row` is a tuple


class Transform:
    """What `fit` learned. It never changes, belongs to no session, and threads may share it."""

    def __init__(self, steps: dict[str, Learned]) -> None:
        self._steps = steps

    def __getstate__(self) -> dict[str, manifest.Fields]:
        """The steps as they are stored, because a checkpoint may hold this pickle."""
        return {output: step.spell() for output, step in self._steps.items()}

    def __setstate__(self, state: dict[str, manifest.Fields]) -> None:
        self._steps = {output: learned.read(step) for output, step in state.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __getitem__(self, output: str) -> SimpleNamespace:
        """What the step of an output learned. To change that does not change the transform.

        An `Index` has `tokens` and `num_ids`, a `Standardize` has `mean` and `std`, a `Bucketize`
        has `boundaries`, and a `TargetMean` has `means`, by key, and `prior`.
        """
        if not (isinstance(output, str) and output in self._steps):
            raise BadKeyError(f"the transform has no output {output!r}; it has {list(self)}")
        if output not in self._shown:
            self._shown[output] = SimpleNamespace(**self._steps[output].shown())
        return self._shown[output]

    @functools.cached_property
    def _shown(self) -> dict[str, SimpleNamespace]:
        return {}

    @overload
    def transform(self, data: Record) -> dict[str, Any]: ...
    @overload
    def transform(self, data: list[Any]) -> list[dict[str, Any]]: ...
    @overload
    def transform(self, data: AnyFrame) -> AnyFrame: ...
    def transform(self, data: Any) -> Any:
        """A frame plus each step's output, by one map that is lazy on Spark.

        Every step reads the input, and an output that is named like a column replaces it. A record,
        which is a dict or a `Row`, gives a dict with the values that its row would get, as
        Python's own numbers and lists. A list of records gives a list.
        """
        if isinstance(data, Mapping | tuple):
            return self._of_record(data)
        if isinstance(data, list):
            return list(map(self._of_record, data))
        from sparkflow.features import frames  # it needs PySpark, which a record does not

        return frames.transform(self._steps, data)

    def _of_record(self, given: Any) -> dict[str, Any]:
        data = given.asDict() if hasattr(given, "__fields__") else given
        if not isinstance(data, Mapping):
            raise BadTypeError(f"a record is a dict or a Row with names, not {reprlib.repr(given)}")
        record = dict(data)
        for output, step in self._steps.items():
            for name in step.columns:
                if name not in data:
                    raise BadValueError(
                        f"{called(output, step.kind)} needs {name!r}, but the record has "
                        f"{list(data)}; give None for a value that is missing"
                    )
            names = step.column
            try:
                value = data[names] if isinstance(names, str) else [data[name] for name in names]
                record[output] = step.one(value)
            except CastError as error:
                raise CastError(
                    f"{called(output, step.kind)} cannot take the record's {names!r}: {error}"
                ) from None
        return record

    def save(self, path: PathOrUri, overwrite: bool = False) -> None:
        """Write it to a folder, as one JSON file. The path is local, or a URI.

        It raises if a transform is there. With `overwrite` it replaces that one, all or nothing.
        """
        folder, data = locate(path, "the path"), encode(self)
        folder.make_folder()
        if overwrite:
            (folder / NAME).replace(data)
            return
        if not (folder / NAME).create(data, claimed=True):  # mounts without hard links take it too
            raise StorageError(f"{folder} already holds a transform; pass overwrite=True")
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

    return Transform(fitting.learn(checked(steps), df).steps)


def fit_transform(steps: Mapping[str, Step], df: AnyFrame) -> tuple[Transform, AnyFrame]:
    """What `fit` gives, and the frame with each step's output, to train a model on.

    In that frame, `TargetMean` leaves out each row's own fold of five, so no row sees its own
    target. On Spark the folds take a shuffle, so the rows may come in another order.

    >>> rows = pa.table({"key": ["a"] * 5, "y": [0, 0, 0, 0, 1]})
    >>> fitted, frame = sf.features.fit_transform({"m": sf.features.TargetMean("key", "y")}, rows)
    >>> fitted["m"].means, frame["m"][4].as_py()
    ({'a': 0.2}, 0.0)
    """
    from sparkflow.features import fitting, frames

    found = fitting.learn(checked(steps), df, in_folds=True)
    return Transform(found.steps), frames.transform(found.steps, df, found.folded)  # type: ignore[return-value]


def load(path: PathOrUri) -> Transform:
    """The transform that was saved in a folder. It runs no code from there, and needs no Spark."""
    folder = locate(path, "the path")
    if (folder / NAME).size() is None:
        raise StorageError(f"{folder} is not a saved transform: it is no folder with a {NAME}")
    return decode((folder / NAME).read().to_pybytes(), folder / NAME)


def encode(transform: Transform) -> bytes:
    """A transform in its stored format."""
    steps = [{"output": name} | step.spell() for name, step in transform._steps.items()]
    return manifest.seal({"format": FORMAT, "version": VERSION, "steps": steps})


def decode(data: bytes, place: Location) -> Transform:
    """The transform that `encode` wrote. Errors say that it came from `place`."""
    body = manifest.parse(place, data, FORMAT, VERSION)
    with manifest.blaming(place):
        manifest.require_sealed(data)
        steps = manifest.get(body, "steps", list)
        return Transform({manifest.get(step, "output", str): learned.read(step) for step in steps})
