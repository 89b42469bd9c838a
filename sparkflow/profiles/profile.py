"""`Profile`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sparkflow.errors import BadKeyError, BadTypeError, NothingSavedError, StorageError
from sparkflow.files.outputs.finding import find
from sparkflow.files.stores.locating import Location, locate
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.profiles import outputs, report, stored_form
from sparkflow.profiles.distances import distance
from sparkflow.profiles.summaries import Summaries, Summary
from sparkflow.resources.checkpoint.outputs import reading

if TYPE_CHECKING:
    import pandas as pd

_QUARTILES = {"25%": 0.25, "50%": 0.5, "75%": 0.75}
_TABLE = ("type", "count", "nulls", "nans", "distinct", "mean", "std", "min", *_QUARTILES, "max")


class Profile:
    """What is in each column of some rows. `sf.profile` makes one, and it never changes.

    It holds frequent values, so it is as private as the data.

    >>> monday = sf.profile(pa.table({"x": [1, 2, 3, 4]}))
    >>> tuesday = sf.profile(pa.table({"x": [3, 4, 5, None]}))
    >>> monday.merge(tuesday)["x"]["max"]
    5
    >>> tuesday.compare(monday).to_dict("index")
    {'x': {'change': None, 'null_change': 0.25, 'distance': 0.5}}
    """

    def __init__(self, summaries: Summaries) -> None:
        if not isinstance(summaries, Summaries):
            raise BadTypeError("a Profile comes from sf.profile(df), or from sf.Profile.load(path)")
        self._summaries = summaries

    def __getstate__(self) -> bytes:
        """As it is saved, because a checkpoint may hold this pickle."""
        return stored_form.encode(self._summaries)

    def __setstate__(self, state: bytes) -> None:
        self._summaries = stored_form.decode(state, Location("", "a pickled profile"))

    @property
    def rows(self) -> int:
        """How many rows it describes."""
        return self._summaries.rows

    @property
    def columns(self) -> list[str]:
        """The names of its columns. A struct is followed by its fields, such as `"a.b"`."""
        return list(self._summaries.columns)

    def __iter__(self) -> Iterator[str]:
        return iter(self._summaries.columns)

    def __getitem__(self, column: str) -> dict[str, Any]:
        """The figures of a column. One that too few values leave unknown is None."""
        if not (isinstance(column, str) and column in self._summaries.columns):
            raise BadKeyError(f"the profile has no column {column!r}; it has {self.columns}")
        return self._summaries.columns[column].figures(self._summaries.top)

    def merge(self, other: Profile) -> Profile:
        """The profile of the rows of both, which have to have the same columns."""
        return Profile(self._summaries.merged(_checked(other, "merge")))

    def compare(self, earlier: Profile) -> pd.DataFrame:
        """How each column differs from that of an earlier profile, in a frame indexed by column.

        `change` is `"added"`, `"removed"`, `"type"` or None. `null_change` is how much the share of
        nulls and NaN has grown. `distance` is from 0 to 1: Kolmogorov-Smirnov for numbers and
        times, and total variation for other values. A figure that does not apply is NaN.
        """
        import pandas as pd

        now, then = self._summaries.columns, _checked(earlier, "compare").columns
        rows = {name: _drift(now.get(name), then.get(name)) for name in {**now, **then}}
        names = pd.Index(list(rows), name="column")
        kinds = {"change": object, "null_change": float, "distance": float}
        return pd.DataFrame(list(rows.values()), names, list(kinds), object).astype(kinds)

    def to_pandas(self) -> pd.DataFrame:
        """The main figures, in a frame indexed by column."""
        import pandas as pd

        rows = []
        for name, summary in self._summaries.columns.items():
            found = self[name]
            found["type"] = summary.type
            found |= {label: found.get("quantiles", {}).get(p) for label, p in _QUARTILES.items()}
            rows.append([found.get(figure) for figure in (*_TABLE, "top")])
        frame = pd.DataFrame(rows, pd.Index(self.columns, name="column"), [*_TABLE, "top"], object)
        counts = {"count": "int64", "nulls": "int64", "nans": "Int64", "distinct": "Int64"}
        return frame.astype(counts | {"mean": float, "std": float})

    def to_html(self, path: PathOrUri) -> None:
        """Write a report with histograms, as one file that has no script and fetches nothing."""
        _write(locate(path, "the path"), report.page(self._summaries).encode(errors="replace"))

    def _repr_html_(self) -> str:
        return report.table(self._summaries)

    def __repr__(self) -> str:
        return report.text(self._summaries)

    def save(self, path: PathOrUri) -> None:
        """Write it as one file, with no pickle. It replaces a profile there, and nothing else."""
        place = locate(path, "the path")
        if place.size() and not _is_profile(place):
            raise StorageError(
                f"{place} is no saved profile; delete it, or save under another name"
            )
        _write(place, stored_form.encode(self._summaries))

    @staticmethod
    def load(path: PathOrUri) -> Profile:
        """A saved profile, or that of an output which `sf.write` made with `profile=True`."""
        place = locate(path, "the path")
        if place.size() is not None:
            if not _is_profile(place):
                raise StorageError(f"{place} is not a file that Profile.save wrote")
            return Profile(stored_form.decode(place.read().to_pybytes(), place))
        if (commit := find(place)) is None:
            raise NothingSavedError(f"{place} is neither a saved profile nor an output of sf.write")
        if (found := reading(place, commit, outputs.stored)) is None:
            raise NothingSavedError(f"{place} was written without profile=True, so it has none")
        return Profile(found)


def _checked(other: Profile, method: str) -> Summaries:
    if not isinstance(other, Profile):
        raise BadTypeError(
            f"{method} needs a Profile, not a {type(other).__name__}; get one from sf.profile"
        )
    return other._summaries


def _drift(now: Summary | None, then: Summary | None) -> tuple[str | None, float, float]:
    if now is None or then is None:
        return "removed" if now is None else "added", math.nan, math.nan
    change = None if now.type == then.type else "type"
    rows = [each.count + each.nulls + each.nans for each in (now, then)]
    if not all(rows):
        return change, math.nan, math.nan
    missing = (now.nulls + now.nans) / rows[0] - (then.nulls + then.nans) / rows[1]
    return change, missing, distance(now, then)


def _is_profile(place: Location) -> bool:
    return stored_form.starts_profile(place.read(0, stored_form.HEAD_BYTES).to_pybytes())


def _write(place: Location, data: bytes) -> None:
    if place.names():
        raise StorageError(f"{place} is a folder; name a file, such as one inside it")
    if (folder := next(place.parents(), None)) is not None and not folder.exists():
        folder.make_folder()
    place.replace(data)
