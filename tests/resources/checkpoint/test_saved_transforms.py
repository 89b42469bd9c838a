"""A fitted transform in a `Mergeable`. Each sample holds what `fitted` gives, once it was used."""

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.tasks.functions.signature import signature
from tests.resources.checkpoint.samples import GOLDEN
from tests.resources.checkpoint.test_saved_handles import loaded, modules_in, saved

RECORD = {"city": "a", "age": 40}


def fitted(age=30):
    steps = {
        "id": sf.features.Index("city"),
        "z": sf.features.Standardize("age"),
        "bin": sf.features.Bucketize("age", 2),
        "mean": sf.features.TargetMean("city", "age"),
    }
    return sf.features.fit(steps, pa.table({"city": ["b", "a", "b"], "age": [10, 20, age]}))


@pytest.mark.parametrize("sample", ["handles-transform", "format5-transform"])
def test_a_sample_opens_and_saves_again(sample, tmp_path):
    old = loaded(GOLDEN.parent / sample)
    path = saved(old, tmp_path)
    assert not modules_in(path)
    for each in (old, loaded(path)):
        assert type(each) is sf.features.Transform
        assert each.transform(RECORD) == RECORD | {"id": 1, "z": 2, "bin": 1, "mean": 20}


def test_its_digest_is_that_of_what_it_learned():
    used = fitted()
    used.transform(RECORD)
    digests = [signature(each.transform).values() for each in (used, fitted(), fitted(31))]
    assert digests[0] == digests[1] != digests[2]
