"""Format 3 is read for ever. The files under golden/ are never written again."""

import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.arrays.keys import xxhash
from tests.resources.checkpoint.samples import forge, read_manifest

GOLDEN = Path(__file__).parent / "golden"
DAY = datetime.date(2024, 2, 29)
KINDS_OF_VALUE = [
    [7, -0.0, 2.5, np.inf],
    ["naïve", "x" * 40],
    b"\xff",
    decimal.Decimal("-100.50"),
    DAY,
    datetime.datetime(2024, 2, 29, 12),
    datetime.timedelta(seconds=3),
]
SAMPLES = {
    "moments": (sf.Moments, [[2**62, None, 2**62 + 2]]),
    "vectors": (lambda: sf.Moments((1, 2)), [[[[1, np.nan]], [[2, 5]], [[6, 7]]]]),
    "quantiles": (lambda: sf.Quantiles([0, 0.5, 1], 0.05), [np.arange(1001) / 4]),
    "few": (sf.Distinct, KINDS_OF_VALUE),
    "many": (lambda: sf.Distinct(0.1), [np.arange(5000)]),
    "words": (lambda: sf.TopK(2, 3), [list("aaaaabbbcde")]),
    "days": (lambda: sf.TopK(1), [DAY]),
    "flags": (lambda: sf.TopK(2), [[True, False, True]]),
    "blobs": (lambda: sf.TopK(1), [b"\x00"]),
    "floats": (lambda: sf.TopK(1), [0.5]),
    "empty": (sf.Moments, []),
}


def declared():
    return {keyword: make() for keyword, (make, _) in SAMPLES.items()}


def filled(statistics):
    for keyword, (_, blocks) in SAMPLES.items():
        for block in blocks:
            statistics[keyword].accumulate(block)
    return statistics


@pytest.mark.parametrize("way", ["load", "restore", "save again"])
def test_saved_statistics_give_their_values_and_go_on(way, tmp_path):
    found = sf.load(GOLDEN / "format3") if way == "load" else filled(declared())
    if way == "restore":
        sf.Checkpoint(**found).restore(GOLDEN / "format3")
    elif way == "save again":
        path = Path(sf.Checkpoint(**found).save(tmp_path / "ckpt"))
        assert read_manifest(path)["version"] == 6
        found = sf.load(path)
    values = {keyword: statistic.value for keyword, statistic in found.items()}
    assert list(values["moments"].values()) == [2, 1, 2.0**62, 2, 2**62, 2**62 + 2]
    assert values["vectors"]["variance"].tolist() == [[7, 2]]
    assert values["quantiles"].tolist() == [0, pytest.approx(125, abs=12.5), 250]
    assert (values["few"], values["many"]) == (11, pytest.approx(5000, rel=0.2))
    assert (values["words"], found["words"].error) == ([("a", 5), ("b", 3)], 1)
    assert [values[name][0] for name in ("days", "flags", "blobs", "floats")] == [
        (DAY, 1),
        (True, 2),
        (b"\x00", 1),
        (0.5, 1),
    ]
    assert values["empty"]["count"] == 0
    filled(found)  # values that it has had before hash as they did then
    assert (found["few"].value, found["many"].value) == (11, values["many"])
    assert (found["moments"].value["count"], found["days"].value) == (4, [(DAY, 2)])


def test_the_hashes_are_those_that_the_manual_gives():
    manifest = json.loads((GOLDEN / "format3" / "manifest.json").read_bytes())
    (file,) = manifest["resources"]["few"]["data"]["entries"]
    stored = pa.ipc.open_file(GOLDEN / "format3" / file["name"]).read_all()["hash"].to_numpy()
    bits = np.array([2.5, np.inf]).view(np.int64).tolist()
    texts = ["naïve".encode(), b"x" * 40, b"\xff", b"-100.5"]
    keys = [7, 0, *bits, *texts, 19_782, 1_709_208_000 * 10**6, 3 * 10**6]
    assert set(stored.view(np.uint64).tolist()) == set(map(xxhash.of_one, keys))


def test_a_restore_needs_the_settings_that_shape_the_state():
    median, other = sf.Quantiles([1], 0.05), sf.Distinct(0.2)
    sf.Checkpoint(quantiles=median).restore(GOLDEN / "format3", partial=True)
    assert median.value.tolist() == [250]
    with pytest.raises(sf.SparkflowError, match=r"saved with error 0\.1, but .* has 0\.2"):
        sf.Checkpoint(many=other).restore(GOLDEN / "format3", partial=True)


@pytest.mark.parametrize(
    "change", [{"type": "str"}, {"type": "int64"}, {"shape": [3]}, {"shape": 2}]
)
def test_a_manifest_that_does_not_describe_its_files(change, tmp_path):
    moments = sf.Moments()
    moments.accumulate(0.5)
    path = Path(sf.Checkpoint(it=moments).save(tmp_path / "ckpt"))
    manifest = read_manifest(path)
    manifest["resources"]["it"] |= change
    forge(path, manifest)
    with pytest.raises(sf.SparkflowError, match="is damaged"):
        sf.load(path)
