"""The steps of `sf.features` as a stage of a Spark ML `Pipeline`.

Each stage keeps all that it has in one parameter, as JSON text. So MLlib's own writer and reader
save and load it, on any path that Spark can reach, and in a parameter grid too.
"""

from __future__ import annotations

import functools
import json
import traceback
import typing
import weakref
from collections.abc import Mapping

from pyspark.ml import Estimator, Model, Pipeline
from pyspark.ml.param import Param
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from sparkflow.engines.private.members import no_parent
from sparkflow.errors import BadValueError
from sparkflow.features import fitting, frames
from sparkflow.features.steps import Step, checked
from sparkflow.features.transform import Transform, decode, encode
from sparkflow.files import manifest
from sparkflow.files.stores.locating import Location

__all__ = ["Features", "FeaturesModel"]

_FORMAT, _VERSION = "sparkflow-steps", 2
_KINDS = {kind.__name__: kind for kind in typing.get_args(Step)}


def _as_text(steps: Mapping[str, Step] | str) -> str:
    if isinstance(steps, str):
        return steps
    listed = [
        {"output": output, "kind": type(step).__name__, **vars(step)}
        for output, step in checked(steps).items()
    ]
    return json.dumps({"format": _FORMAT, "version": _VERSION, "steps": listed})


class FeaturesModel(Model, DefaultParamsReadable["FeaturesModel"], DefaultParamsWritable):
    """What `Features` learned. Its `transform` is one map."""

    learned: Param[str] = Param(no_parent(), "learned", "the transform, as it is saved")

    @property
    def fitted(self) -> Transform:
        """The same transform, to apply to records or to save for serving without Spark."""
        if not self.isSet(self.learned):
            raise BadValueError(f"{self.uid} has not been fitted; get one from Features.fit")
        return _decoded(self.getOrDefault(self.learned))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        pipeline, folded = _training.get(self, (None, None))
        is_training = pipeline is not None and pipeline() in _fitting_pipelines()
        steps, folded = self.fitted._steps, folded if is_training else None
        return typing.cast(DataFrame, frames.transform(steps, dataset, folded, for_mllib=True))


# What a model gives its own training rows, for as long as the pipeline that fitted it is at work.
_training: weakref.WeakKeyDictionary[
    FeaturesModel, tuple[weakref.ref[Pipeline], dict[str, frames.Folded]]
] = weakref.WeakKeyDictionary()


def _fitting_pipelines() -> list[Pipeline]:
    """Those whose `fit` this thread is in, the outermost last. MLlib has no `fit_transform`."""
    calls = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "fit")
    return [each for frame in calls if isinstance(each := frame.f_locals.get("self"), Pipeline)]


@functools.lru_cache(maxsize=4)
def _decoded(text: str) -> Transform:
    return decode(text.encode(), Location("", "the parameter 'learned' of a FeaturesModel"))


class Features(Estimator[FeaturesModel], DefaultParamsReadable["Features"], DefaultParamsWritable):
    """An `Estimator` that fits `{output: step}` in one pass, as `sf.features.fit` does.

    `steps` is a parameter, so a grid can hold several such dicts. A `Pipeline` fits its later
    stages on what `sf.features.fit_transform` gives.
    """

    steps: Param[str] = Param(no_parent(), "steps", "{output: step}, as JSON", _as_text)

    def __init__(self, steps: Mapping[str, Step] | None = None) -> None:
        super().__init__()
        if steps is not None:
            self.setSteps(steps)

    def setSteps(self, steps: Mapping[str, Step]) -> Features:  # noqa: N802
        """Set the steps, and give this same estimator."""
        self.set(self.steps, _as_text(steps))
        return self

    def getSteps(self) -> dict[str, Step]:  # noqa: N802
        """The steps."""
        if not self.isSet(self.steps):
            raise BadValueError(f"{self.uid} has no steps; pass them to Features or to setSteps")
        text, steps = _as_text(self.getOrDefault(self.steps)), {}
        place = Location("", f"the parameter 'steps' of {self.uid}")
        body = manifest.parse(place, text.encode(), _FORMAT, _VERSION)
        with manifest.blaming(place):
            for saved in manifest.get(body, "steps", list):
                if (kind := manifest.get(saved, "kind", str)) not in _KINDS:
                    raise ValueError(f"{kind!r} is not a kind of step")
                settings = {name: saved[name] for name in saved.keys() - {"output", "kind"}}
                steps[manifest.get(saved, "output", str)] = _KINDS[kind](**settings)
        return steps

    def _fit(self, dataset: DataFrame) -> FeaturesModel:
        model, pipelines = FeaturesModel(), _fitting_pipelines()
        found = fitting.learn(self.getSteps(), dataset, in_folds=bool(pipelines))
        model.set(model.learned, encode(Transform(found.steps)).decode())
        if found.folded:
            _training[model] = weakref.ref(pipelines[-1]), found.folded
        return model
