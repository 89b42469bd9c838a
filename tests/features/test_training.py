"""What a model is trained on: `fit_transform`, and the later stages of a `Pipeline`."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Estimator, Pipeline, PipelineModel, feature
from pyspark.ml.regression import DecisionTreeRegressor

import sparkflow as sf
from sparkflow.features import Bucketize, Index, TargetMean, fit, fit_transform, folds
from tests.features.test_spark import any_spark  # noqa: F401


def test_the_folds_agree_with_scikit_learn():
    from sklearn.preprocessing import TargetEncoder

    random = np.random.default_rng(0)
    frame = pd.DataFrame({"key": random.zipf(1.5, 2000) % 300}, index=np.arange(2000)[::-1])
    frame["y"] = frame.key % 3 + random.normal(size=2000)
    steps = {"mean": TargetMean("key", "y", smoothing=3), "id": Index("key")}
    fitted, found = fit_transform(steps, frame)
    plain = fit(steps, frame).transform(frame)
    pd.testing.assert_frame_equal(fitted.transform(frame), plain)
    pd.testing.assert_frame_equal(found.drop(columns="mean"), plain.drop(columns="mean"))
    dealt = folds.with_folds(sf.features.frames.frame_of(frame), ["key", "y"], "")[folds.FOLD]
    assert dealt.value_counts().between(330, 470).tolist() == [True] * 5
    for fold in range(5):
        others, encoder = frame[dealt != fold], TargetEncoder(smooth=3, target_type="continuous")
        theirs = encoder.fit(others[["key"]], others.y).transform(frame[dealt == fold][["key"]])
        np.testing.assert_allclose(found["mean"][dealt == fold], theirs[:, 0])


@pytest.mark.contract
def test_no_row_sees_its_own_target_and_equal_rows_keep_their_signal(engine):
    targets = np.random.default_rng(0).integers(2, size=600).tolist()
    rows = [(n, n % 2, y, int(n % 2 == (n % 10 > 1))) for n, y in enumerate(targets)]
    frame = engine.frame("id long, k long, y long, z long", [*rows, (None, None, None, None)])
    steps = {"unique": TargetMean("id", "y"), "k": TargetMean("k", "z")}
    fitted, result = fit_transform(steps, frame)
    assert engine.names(result) == ["id", "k", "y", "z", "unique"]
    found = pd.DataFrame(engine.rows(result), columns=engine.names(result)).set_index("id")
    assert found[found.index.isna()].isna().all(axis=None)
    found = found.dropna().sort_index()
    assert found.unique.nunique() <= 5 and abs(found.unique.corr(found.y)) < 0.15
    assert [fitted["unique"].means[n] for n in range(600)] == targets
    frame = engine.frame("k long, z long", [(k, z) for _, k, _, z in rows])
    _, result = fit_transform({"mean": steps["k"]}, frame)
    assert all(abs(mean - (0.2, 0.8)[k]) < 0.06 for k, _, mean in engine.rows(result))
    _, alone = fit_transform({"mean": steps["k"]}, engine.frame("k long, z long", [(1, 1)]))
    assert pd.isna(engine.rows(alone)[0][2])


@pytest.mark.contract
def test_keys_that_repeat_tell_nothing_of_a_random_target(engine):
    rows = enumerate(np.random.default_rng(0).integers(2, size=6000).tolist())
    frame = engine.frame("k long, y long", [(n // 5, y) for n, y in rows])
    _, result = fit_transform({"mean": TargetMean("k", "y")}, frame)
    found = pd.DataFrame(engine.rows(result), columns=engine.names(result))
    assert abs(found["mean"].corr(found.y)) < 0.06


class Spy(Estimator):
    """Keeps the rows that it is trained on."""

    def _fit(self, dataset):
        self.seen = dataset.toPandas()
        return PipelineModel([])


@pytest.mark.classic
def test_a_pipeline_trains_its_later_stages_out_of_fold(any_spark):  # noqa: F811
    frame = any_spark.range(0, 300, 1, 2).selectExpr("id", "cast(pmod(hash(id), 2) as double) y")
    features, spy = sf.ml.Features({"mean": TargetMean("id", "y")}), Spy()
    model = Pipeline(stages=[Pipeline(stages=[features]), spy]).fit(frame)
    assert list(spy.seen) == ["id", "y", "mean"] and abs(spy.seen["mean"].corr(spy.seen.y)) < 0.2
    assert all(row.mean == row.y for row in model.transform(frame).collect())
    Pipeline(stages=[model.stages[0], spy]).fit(frame)  # which takes it as fitted elsewhere
    assert (spy.seen["mean"] == spy.seen.y).all()


@pytest.mark.classic
def test_mllib_takes_ids_and_buckets_for_categories(any_spark):  # noqa: F811
    columns = (
        "concat('c', cast(sqrt(id % 16) as int)) city",
        "id x",
        "cast(city = 'c2' as int) label",
    )
    frame = any_spark.range(0, 64, 1, 1).selectExpr(*columns)
    stages = [
        sf.ml.Features({"id": Index("city"), "bin": Bucketize("x", 2)}),
        feature.StringIndexer(inputCol="city", outputCol="their_id", handleInvalid="keep"),
        feature.Bucketizer(splits=[-np.inf, 32, np.inf], inputCol="x", outputCol="their_bin"),
        feature.OneHotEncoder(inputCols=["id", "their_id"], outputCols=["hot", "their_hot"]),
        feature.IndexToString(inputCol="id", outputCol="name"),
        feature.VectorAssembler(inputCols=["id"], outputCol="features"),
        DecisionTreeRegressor(maxDepth=1),
    ]
    model = Pipeline(stages=stages).fit(frame)
    result = model.transform(any_spark.sql("values ('c2', 0L), ('?', 99L)").toDF("city", "x"))
    for name in "id", "bin":
        ours, theirs = (result.schema[n].metadata["ml_attr"] for n in (name, f"their_{name}"))
        assert ours == theirs | {"name": name}
    known, unseen = result.collect()
    assert (known.name, known.prediction, unseen.name) == ("c2", 1, "__unknown")
    assert all(row.hot == row.their_hot and row.bin == row.their_bin for row in (known, unseen))
