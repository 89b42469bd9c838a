import gc
import importlib

import hypothesis
import pyspark
import pytest

import sparkflow as sf
from tests.support import engines
from tests.support.clusters import Sparks, Trace, wait_for_executors

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")
hypothesis.settings.register_profile("thorough", max_examples=40)  # CI has time for these


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """No JVM first, then the shared cluster, then the tests that each start their own."""
    items[:] = [item for item in items if _engine(item) != "connect" or _is(item, "contract")]
    for item in items:
        if _engine(item) == "spark" and not _is(item, "contract", "classic"):
            item.add_marker("once")
        names = getattr(item, "fixturenames", ())
        if "own_spark" in names:
            item.add_marker("own_spark")
        if "spark" in names or item.get_closest_marker("own_spark"):
            item.add_marker("spark")
    items.sort(key=_turn)


def pytest_collection_finish():
    """Spare every later collection of garbage a walk through all the libraries and tests."""
    gc.collect()
    gc.freeze()


def _engine(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


def _is(item, *markers):
    return any(map(item.get_closest_marker, markers))


def _turn(item):
    """`own_spark("name")` groups the tests that ask for the same Spark.

    Spark Connect comes last, because PySpark starts no classic Spark in a process that has used it.
    """
    own = list(item.iter_markers("own_spark"))
    return (
        bool(item.get_closest_marker("spark")),
        bool(own),
        engines.CONNECT.mark in own,
        [mark.args for mark in own if mark.args],
    )


@pytest.fixture(scope="session")
def sparks(tmp_path_factory):
    started = Sparks(tmp_path_factory.mktemp("spark"))
    yield started
    started.stop()


@pytest.fixture
def spark(sparks):
    """The shared cluster, with both its executors."""
    cluster = sparks.get()
    wait_for_executors(cluster)
    return cluster


@pytest.fixture
def own_spark(sparks):
    """Call it with a master and settings. Consecutive tests that ask for the same share it."""
    return sparks.get


@pytest.fixture
def no_spark(sparks):
    """For a test that starts Spark in another process. Mark it `own_spark`."""
    sparks.stop()


@pytest.fixture
def connect(sparks):
    """A Spark Connect session. Mark the test with `CONNECT`."""
    if int(pyspark.__version__.split(".")[0]) < 4:
        pytest.skip("sparkflow supports Spark Connect from Spark 4")
    return sparks.connect()


@pytest.fixture(
    params=[
        pytest.param("spark", marks=pytest.mark.spark),
        pytest.param("connect", marks=engines.CONNECT),
    ]
)
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(
    params=[
        "arrow",
        "pandas",
        pytest.param("spark", marks=pytest.mark.spark),
        pytest.param("connect", marks=engines.CONNECT),
    ]
)
def engine(request):
    """Arrow, pandas and Spark. A `contract` test runs on Spark Connect too.

    CI runs the Spark case on PySpark 3.5 only if the test is marked `contract` or `classic`.
    """
    if request.param == "connect":
        return engines.ConnectEngine(request.getfixturevalue("connect"))
    if request.param == "spark":
        return engines.SparkEngine(request.getfixturevalue("spark"))
    return {"arrow": engines.ArrowEngine, "pandas": engines.PandasEngine}[request.param]()


@pytest.fixture
def local():
    """The in-process engine, for what does not depend on the engine."""
    return engines.ArrowEngine()


@pytest.fixture(autouse=True)
def session():
    with sf.Session() as opened:
        yield opened


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path / "trace")


@pytest.fixture(scope="module", params=["numpy", "numba"])
def kernels(request):
    """Runs a module's tests with and without the fast extra."""
    compiled = None
    if request.param == "numba":
        pytest.importorskip("numba")
        compiled = importlib.import_module("sparkflow.arrays.keys.kernels")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkflow.arrays.keys.fast.kernels", lambda keys: compiled)
        patch.setattr("sparkflow.arrays.keys.index._FEW", 0 if compiled else 12)
        yield
