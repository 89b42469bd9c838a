"""One pass on a cluster, Spark ML, and the example."""

from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel, feature
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

import sparkflow as sf
from sparkflow.features import Bucketize, Index, Standardize, TargetMean
from tests import LONG
from tests.examples.test_text_examples import load
from tests.features import test_keys
from tests.support import engines

GOLDEN = Path(__file__).parent / "golden"
long_form = pytest.mark.skipif(not LONG, reason="the long form only")
STEPS = {
    "id": Index("city", top_k=np.int64(3)),
    "z": Standardize("x", fill="mean"),
    "bin": Bucketize("x", 4),
    "mean": TargetMean("city", "label", smoothing=1),
}


def trips(spark):
    columns = "concat('c', cast(sqrt(id % 16) as int)) city", "cast(id * id as double) x"
    return spark.range(0, 64, 1, 2).selectExpr(*columns, "3 * x + 1 label")


@pytest.mark.once
@pytest.mark.parametrize("count", [8, pytest.param(300, marks=long_form)])
def test_all_the_steps_take_one_pass(count, spark, trace):
    def widen(id):
        trace.add(len(id))
        return {f"c{n}": id % (n + 2) for n in range(count)}

    schema = ", ".join(f"c{n} long" for n in range(count))
    wide = sf.map_blocks(widen, spark.range(0, 1000, 1, 2), schema=schema, trim=True)
    kinds = Index, Standardize, lambda c: Bucketize(c, 2), lambda c: TargetMean(c, "c0")
    fitted = sf.features.fit({f"c{n}": kinds[n % 4](f"c{n}") for n in range(count)}, wide)
    assert sum(int(line[0]) for line in trace.lines()) == 1000
    found = fitted.transform(wide).first().asDict()
    assert found == fitted.transform(dict.fromkeys(found, 0))
    assert (found["c4"], found["c6"], found["c3"]) == (0, 0, 0.5)
    assert found["c1"] == pytest.approx(-0.999 / np.std(np.arange(1000) % 3, ddof=1))


@pytest.fixture(
    params=[
        pytest.param("spark", marks=pytest.mark.spark),
        pytest.param("connect", marks=[engines.CONNECT, long_form]),
    ]
)
def any_spark(request):
    return request.getfixturevalue(request.param)


@long_form
def test_a_pipeline_agrees_with_mllib_and_is_saved_and_loaded(any_spark, tmp_path):
    frame, path = trips(any_spark), str(tmp_path / "model")
    theirs = [
        feature.StringIndexer(inputCol="city", outputCol="their_id"),
        feature.VectorAssembler(inputCols=["x"], outputCol="vector"),
        feature.StandardScaler(withMean=True, inputCol="vector", outputCol="their_z"),
    ]
    Pipeline(stages=[sf.ml.Features(STEPS), *theirs]).fit(frame).save(path)
    model = PipelineModel.load(path)
    rows = model.transform(frame).collect()
    assert [row.id for row in rows] == [row.their_id for row in rows]
    assert [row.z for row in rows] == pytest.approx([row.their_z[0] for row in rows])
    for row in rows:
        assert model.stages[0].fitted.transform(row.asDict()) == row.asDict()
    assert [row.bin for row in rows] == [n // 16 for n in range(64)]


@pytest.mark.once
@pytest.mark.slow
def test_cross_validation_chooses_a_pipeline_s_steps_and_is_saved(any_spark, tmp_path):
    features, path = sf.ml.Features(), str(tmp_path / "tuned")
    choices = [{"prediction": STEPS["z"]}, {"prediction": STEPS["mean"]}]
    CrossValidator(
        estimator=Pipeline(stages=[features]),
        estimatorParamMaps=ParamGridBuilder().addGrid(features.steps, choices).build(),
        evaluator=RegressionEvaluator(),
        numFolds=2,
        parallelism=2,
        seed=0,
    ).fit(trips(any_spark).coalesce(1)).save(path)
    tuned = CrossValidatorModel.load(path)
    assert tuned.avgMetrics[1] < tuned.avgMetrics[0]
    loaded = tuned.getEstimator().getStages()[0]
    assert [loaded.copy(grid).getSteps() for grid in tuned.getEstimatorParamMaps()] == choices
    prior = 3 * np.mean(np.arange(64) ** 2) + 1
    assert tuned.bestModel.stages[0].fitted.transform({"city": "?"})["prediction"] == prior


@pytest.mark.once
def test_stages_that_an_earlier_release_saved(spark):
    assert sf.ml.Features.load(str(GOLDEN / "estimator1")).getSteps() == STEPS
    assert sf.ml.Features.load(str(GOLDEN / "estimator2")).getSteps() == test_keys.STEPS
    model = sf.ml.FeaturesModel.load(str(GOLDEN / "model1"))
    found = model.fitted.transform({"city": "c0", "x": 256})
    assert (found["id"], found["bin"]) == (3, 1)


def test_stages_that_are_not_ready():
    for use in sf.ml.Features().getSteps, lambda: sf.ml.FeaturesModel().fitted:
        with pytest.raises(sf.SparkflowError):
            use()
    with pytest.raises(sf.SparkflowError, match="expected an output's name"):
        sf.ml.Features({"id": "city"})


@pytest.mark.once
@pytest.mark.slow
def test_the_example(spark, monkeypatch, tmp_path, capsys):
    load("flight_features", monkeypatch).main(["--every", "20", "--output", str(tmp_path)])
    *_, held_out, served = capsys.readouterr().out.splitlines()
    assert 0.62 < float(held_out.split()[-1]) < 0.75
    on_spark, alone = (float(word) for word in served.split() if word.startswith("0."))
    assert on_spark == pytest.approx(alone, abs=1e-6)
