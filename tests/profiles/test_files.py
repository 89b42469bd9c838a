"""Saved profiles and reports. The files under golden/ are never written again."""

import html.parser
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.files.manifest import seal
from tests.profiles.test_columns import DDL, ROWS, assert_all_types

GOLDEN = Path(__file__).parent / "golden"


def test_a_saved_profile_gives_its_figures_and_goes_on(local):
    loaded, fresh = sf.Profile.load(GOLDEN / "format1"), sf.profile(local.frame(DDL, ROWS))
    assert_all_types(loaded)
    assert_all_types(pickle.loads(pickle.dumps(loaded)))
    merged = loaded.merge(fresh)
    assert all(merged[name].get("distinct") == fresh[name].get("distinct") for name in fresh)
    assert fresh.compare(loaded).distance.max() == 0


def test_a_saved_output_gives_its_profile_and_goes_on(tmp_path):
    path = shutil.copytree(GOLDEN / "output", tmp_path / "out")
    assert sf.Profile.load(path)["id"]["top"] == [(2, 2), (1, 1)]
    written = sf.write(pa.table({"id": [1]}), path, mode="append", profile=True)
    assert written.profile["id"]["top"] == [(1, 2), (2, 2)]


def test_saving_replaces_only_a_profile(tmp_path):
    first, second = (sf.profile(pa.table({"x": values})) for values in ([1], [2, 3]))
    for profile in first, second:
        profile.save(tmp_path / "a/b")
        assert sf.Profile.load(f"file://{tmp_path}/a/b")["x"] == profile["x"]
    (notes := tmp_path / "notes").write_text("mine")
    for mistake, message in [
        (lambda: first.save(notes), "no saved profile"),
        (lambda: first.save(tmp_path / "a"), "is a folder"),
        (lambda: first.to_html(tmp_path), "is a folder"),
        (lambda: sf.Profile.load(notes), "not a file that Profile.save wrote"),
        (lambda: sf.Profile.load(tmp_path / "a"), "neither"),
        (lambda: sf.Profile(pa.table({"x": [1]})), "comes from sf.profile"),
    ]:
        with pytest.raises(sf.SparkflowError, match=message):
            mistake()
    assert notes.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "notes"]


def test_a_damaged_file_is_refused_or_gives_the_same(tmp_path):
    profile, path = sf.profile(pa.table({"x": [1, 2], "s": ["a", None]})), tmp_path / "p"
    profile.save(path)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    damaged = [whole[:length] for length in (0, 60, len(whole) // 2, len(whole) - 1)]
    for place in [*random.integers(len(whole), size=100), *range(len(whole) - 200, len(whole))]:
        damaged.append(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
    refused = 0
    for data in damaged:
        path.write_bytes(data)
        try:
            found = sf.Profile.load(path)
        except sf.SparkflowError:
            refused += 1
        else:
            assert [found[name] for name in found] == [profile["x"], profile["s"]]
    assert refused > 150


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade sparkflow"),
        ({"rows": 5}, "does not have 5 rows"),
        ({"columns": [{"name": "x", "kind": "?"}]}, "not a kind"),
        ({"columns": [{"kind": "float", "count": 4, "nulls": 0, "nans": 0, "name": ""}]}, "sketch"),
    ],
)
def test_a_manifest_that_does_not_describe_its_file(change, message, tmp_path):
    with zipfile.ZipFile(GOLDEN / "format1") as old, zipfile.ZipFile(tmp_path / "p", "w") as new:
        first, *others = old.namelist()
        body = json.load(io.BytesIO(old.read(first)))
        del body["crc32"]
        new.writestr(first, seal(body | change))
        for name in others:
            new.writestr(name, old.read(name))
    with pytest.raises(sf.SparkflowError, match=message):
        sf.Profile.load(tmp_path / "p")


class _Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_names_and_values_stay_text_and_nothing_is_fetched(tmp_path):
    odd = ['"><script>f()</script>', "<img src=x onerror=f()>", "{table}&lt;"]
    columns = dict.fromkeys(odd, odd) | {"n": [[{"<b>": 1}]] * 3, "x": [-1e308, 0, 1e308]}
    profile = sf.profile(pa.table(columns))
    profile.to_html(tmp_path / "report.html")
    for text in (tmp_path / "report.html").read_text("utf-8"), profile._repr_html_():
        page = _Page(text)
        assert all(page.texts.count(value) == 4 for value in odd)
        assert "array<struct<<b>:bigint>>" in page.texts and "svg" in page.tags
        assert not page.tags & {"script", "img", "link", "iframe", "a", "b"}
        assert not page.attributes & {"src", "href", "onerror"}
        assert "url(" not in text and "@import" not in text
